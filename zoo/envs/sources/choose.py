"""From whatever a user gives as an environment to its source. Nothing else asks what kind of thing it was."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from zoo.base.digest import are_alike
from zoo.envs.objects import is_made, is_vector_env, own_wrappers
from zoo.envs.probe import run_probe
from zoo.envs.sources.base import Source
from zoo.envs.sources.families import family_of
from zoo.envs.sources.modules import import_named
from zoo.envs.sources.pettingzoo import PETTINGZOO, PettingZooModule
from zoo.envs.sources.python import Factory, Instance
from zoo.envs.sources.registered import OldGymId, Registered, full_id, unknown_id
from zoo.envs.wrappers.old_gym import old_gym_ids
from zoo.errors import UsageError, quoted, suggestion


def source_of(env: Any, args: Mapping[str, Any]) -> Source:
    """Nothing is built here, except to compare a library's instance with its id."""
    if isinstance(env, str):
        return _named(env.strip(), args)
    if not is_made(env) and callable(env):
        return Factory(env, args, _importable_name(env))
    if args:
        raise UsageError("This environment is already made, so it cannot take env_args. Give its class or id.")
    return _already_made(env)


def _named(given: str, args: Mapping[str, Any]) -> Source:
    if given.startswith(PETTINGZOO):
        return PettingZooModule(given.removeprefix(PETTINGZOO), args)
    if given.endswith(".py"):
        raise UsageError(f"Also name the class or function in the file, as in {given}:MyEnv.")
    module, _, name = given.rpartition(":")
    family = family_of(name)
    family.register(name)
    module = import_named(module) if module and module not in family.modules else ""
    if env_id := full_id(name):
        if _is_shadowed(env_id, module, name):
            return _attribute(module, name, args)
        return Registered(module, env_id, args)
    if name in old_gym_ids():
        return OldGymId(module, name, args)
    if module and name.isidentifier():
        return _attribute(module, name, args)
    raise unknown_id(name)


def _is_shadowed(env_id: str, module: str, name: str) -> bool:
    """Whether `module:Name` means the user's own class, although a library has an id called Name too."""
    return bool(module) and Registered("", env_id, {}).is_library and callable(vars(sys.modules[module]).get(name))


def _attribute(module: str, name: str, args: Mapping[str, Any]) -> Source:
    contents = vars(sys.modules[module])
    if is_made(contents.get(name)) and not args:
        instance = Instance(contents[name])
        instance.reference = f"{module}:{name}"
        return instance
    if not callable(contents.get(name)):
        raise UsageError(f"{module} has no class or function {quoted(name)}.{suggestion(name, contents)}")
    source = Factory(contents[name], args, f"{module}:{name}")
    source.is_found_by_name = True
    return source


def _importable_name(factory: Any) -> str | None:
    """`module:Class`, if that finds this very class again."""
    if not isinstance(factory, type) or factory.__module__ == "__main__":
        return None
    module = factory.__module__
    name = factory.__name__
    if getattr(sys.modules.get(module), name, None) is not factory:
        return None
    env_id = full_id(name)
    return f"{module}:{name}" if not env_id or _is_shadowed(env_id, module, name) else None


def _already_made(env: Any) -> Source:
    """What `gymnasium.make` gave for a library's id, untouched, is as good as the id, and that can be copied."""
    spec = getattr(env.unwrapped, "spec", None) if isinstance(env, gymnasium.Env) else None
    if spec is None or spec.id not in gymnasium.registry or is_vector_env(env):
        return Instance(env)
    registered = gymnasium.registry[spec.id]
    args = {
        key: value
        for key, value in spec.kwargs.items()
        if key != "render_mode" and not are_alike(value, registered.kwargs.get(key, ...))
    }
    if env.spec and env.spec.max_episode_steps != registered.max_episode_steps:
        args["max_episode_steps"] = env.spec.max_episode_steps or -1
    source = Registered("", spec.id, args)
    if source.is_library and not own_wrappers(env):
        with closing(source.build()) as fresh:
            if _behave_alike(env, fresh):
                return source
    return Instance(env)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return bool(value) and all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | np.generic | np.ndarray)


def _behave_alike(env: Any, fresh: Any) -> bool:
    """The user may have changed it since making it, as in `env.unwrapped.gravity = 3`."""

    def plain_attributes(one: Any) -> dict[str, Any]:
        attributes = vars(one.unwrapped).items()
        plain = {name: value for name, value in attributes if _is_plain(value) and name != "render_mode"}
        return plain | {name: "a patched method" for name, value in attributes if inspect.isroutine(value)}

    if env.action_space != fresh.action_space or env.observation_space != fresh.observation_space:
        return False
    if not run_probe(env).is_like(run_probe(fresh)):
        return False
    return are_alike(plain_attributes(env), plain_attributes(fresh))
