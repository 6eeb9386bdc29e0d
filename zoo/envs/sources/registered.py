"""An id in Gymnasium's registry, and what to tell a user whose id does not work."""

import inspect
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version, get_env_id, load_env_creator, parse_env_id
from gymnasium.wrappers import TimeLimit

from zoo.base.digest import are_alike
from zoo.envs.objects import accepts
from zoo.envs.rendering import call_with_render_mode, choose_opengl
from zoo.envs.sources.base import Source, cannot_make
from zoo.envs.sources.families import LIBRARY_PACKAGES, extra_for, family_of, missing_package, quieten_mujoco
from zoo.envs.sources.pristine import has_shipped_registration, patched_module, registration
from zoo.envs.wrappers.old_gym import OldGymAdapter
from zoo.errors import UsageError, ZooError, quoted, suggestion


def full_id(name: str) -> str | None:
    """A registered id with its version, which may be left out. None if there is no such id."""
    newest = _newest(name)
    if name in gymnasium.registry:
        return name
    return newest if newest and re.sub(r"-v\d+$", "", newest) == name else None


def _newest(name: str) -> str | None:
    try:
        namespace, stem, _ = parse_env_id(name)
    except gymnasium.error.Error:
        return None
    version = find_highest_version(namespace, stem)
    return None if version is None else get_env_id(namespace, stem, version)


def unknown_id(name: str) -> UsageError:
    try:
        parse_env_id(name)
    except gymnasium.error.Error:
        hint = " To train from pictures, add --pixels and perhaps --set distractor=video." if "+" in name else ""
        return UsageError(f"{quoted(name)} is not an environment id; they look like LunarLander-v3.{hint}")
    hint = f" Use {newest}." if (newest := _newest(name)) else suggestion(name, gymnasium.registry)
    hint = hint or " For one of your own, write file.py:Class, or --import the module that registers it."
    return UsageError(f"There is no environment {quoted(name)}.{hint}")


def _creator(spec: Any) -> Any:
    """The class or function behind an id."""
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


class Registered(Source):
    def __init__(self, module: str, env_id: str, args: Mapping[str, Any]) -> None:
        """`module` is the one that registers the id, or empty."""
        super().__init__(args)
        self.spec = gymnasium.registry[env_id]
        self.reference = f"{module}:{env_id}" if module else env_id
        entry_point = self.spec.entry_point
        home = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
        self._package = re.split(r"[.:]", home)[0]
        self.is_library = self._package in LIBRARY_PACKAGES and not env_id.startswith("GymV2")
        self.is_found_by_name = self.is_library or bool(module)

    def by_value(self) -> Any:
        return self.reference if self.is_found_by_name else replace(self.spec, entry_point=_creator(self.spec))

    @property
    def definition(self) -> Any:
        return self.spec.id, registration(self.spec), self._loaded_creator()

    @property
    def packages(self) -> list[str]:
        if not self.is_library:
            return [self._package]
        return [module] if (module := patched_module(self.spec)) else []

    @property
    def is_standard(self) -> bool:
        usual = self._usual_arguments() if self.args else {}
        has_usual_arguments = all(key in usual and are_alike(value, usual[key]) for key, value in self.args.items())
        return has_usual_arguments and has_shipped_registration(self.spec) and not patched_module(self.spec)

    def _loaded_creator(self) -> Any:
        """None if it cannot be imported, which making the environment will explain."""
        if extra_for(self.spec.id) == "mujoco":
            choose_opengl()
        with suppress(ImportError, AttributeError, gymnasium.error.Error):
            return _creator(self.spec)

    def _usual_arguments(self) -> dict[str, Any]:
        creator = self._loaded_creator()
        parameters = inspect.signature(creator).parameters.values() if creator else ()
        defaults = {parameter.name: parameter.default for parameter in parameters}
        return defaults | self.spec.kwargs | {"max_episode_steps": self.spec.max_episode_steps}

    @property
    def modules(self) -> list[str]:
        is_named = self.is_library or self.reference != self.spec.id
        return [] if is_named or self._package in ("", "__main__", "functools") else [self._package]

    def _create(self, render_mode: str | None) -> Any:
        if extra_for(self.spec.id) == "mujoco":
            choose_opengl()
            quieten_mujoco()
        try:
            creator = _creator(self.spec)
            make = partial(family_of(self.spec.id).make, self.spec.id, **self.args)
            return call_with_render_mode(make, render_mode, takes_it=accepts(creator, "render_mode"))
        except ZooError:
            raise
        except Exception as error:
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> UsageError:
        if isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled):
            if (newest := _newest(self.spec.id)) and newest != self.spec.id:
                return UsageError(f"{self.name} cannot be made here. Use {newest}.")
            if missing := missing_package(self.spec.id, self.name):
                return missing
        return cannot_make(self, error)


class OldGymId(Source):
    """An id that only the old `gym` package's registry knows."""

    def __init__(self, module: str, env_id: str, args: Mapping[str, Any]) -> None:
        super().__init__(args)
        self.gym = sys.modules["gym"]
        self.spec = self.gym.spec(env_id)
        self.reference = f"{module}:{env_id}" if module else env_id

    @property
    def definition(self) -> Any:
        return self.spec.id, self.spec.kwargs, self.spec.max_episode_steps, _creator(self.spec)

    def _create(self, render_mode: str | None) -> Any:
        """Gym's own `make` would add wrappers that refuse the older of its two APIs."""
        creator = _creator(self.spec)
        make = partial(creator, **{**self.spec.kwargs, **self.args})
        try:
            env = OldGymAdapter(call_with_render_mode(make, render_mode, accepts(creator, "render_mode")))
        except ZooError:
            raise
        except Exception as error:
            raise cannot_make(self, error) from error
        return TimeLimit(env, self.spec.max_episode_steps) if self.spec.max_episode_steps else env
