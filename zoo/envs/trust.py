"""What a saved model may say about its environment. A file never causes an import, a call or a file access."""

import inspect
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import Any

import gymnasium

from zoo.envs.sources.ids import PETTINGZOO
from zoo.envs.task import Task
from zoo.errors import UsageError, first_line, quoted

_PLAIN_TEXT = re.compile(r"[A-Za-z0-9_ +-]{0,200}")
_NAMES_A_RESOURCE = re.compile(r"file|path|dir(ectory)?$|folder|url|module|entry_point|env_id|render_mode", re.I)
_MODULE_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_OUR_EXTRAS_GAMES = re.compile(r"(mpe2|pettingzoo\.[a-z]+)\.[a-z][a-z0-9_]*_v\d+")


def is_inert(key: str, value: Any) -> bool:
    """Whether an argument is surely just data. Any other is not saved, and the user gives it again."""
    if isinstance(value, str):
        return bool(_PLAIN_TEXT.fullmatch(value)) and not _NAMES_A_RESOURCE.search(key)
    if isinstance(value, list | tuple):
        return all(is_inert(key, item) for item in value)
    if isinstance(value, dict):
        return all(isinstance(name, str) and is_inert(f"{key} {name}", item) for name, item in value.items())
    if isinstance(value, float):
        return abs(value) < float("inf")
    return value is None or (isinstance(value, int) and not re.search(r"file|path|folder", key, re.I))


def modules_named(env_id: str | None, wrappers: Sequence[str]) -> list[str]:
    """The modules that the user must allow before this environment can be made."""
    modules = [wrapper.rpartition(":")[0] or wrapper.rpartition(".")[0] for wrapper in wrappers]
    if env_id and env_id.startswith(PETTINGZOO):
        if not _OUR_EXTRAS_GAMES.fullmatch(game := env_id.removeprefix(PETTINGZOO)):
            modules.append(game)
    elif env_id and ":" in env_id:
        modules.append(env_id.rpartition(":")[0])
    return list(dict.fromkeys(modules))


def allow(modules: Collection[str]) -> None:
    for module in modules:
        try:
            import_module(module)
        except (ImportError, ValueError, TypeError) as error:
            raise UsageError(f"Cannot import {quoted(module)} ({first_line(error)}).") from error


def _is_a_wrapper(name: str) -> bool:
    """Importing a module for other reasons must not open its every function to a stranger's file."""
    module, _, attribute = name.rpartition(":")
    found = vars(sys.modules[module]).get(attribute) if module in sys.modules else None
    if isinstance(found, type):
        return issubclass(found, gymnasium.Wrapper)
    return inspect.isfunction(found) and list(inspect.signature(found).parameters)[:1] == ["env"]


def saved_task(config: Mapping[str, Any], env_args: Mapping[str, Any], allowed: Collection[str]) -> Task:
    """The task that a config names, with the user's `env_args` on top, if the user has allowed all it needs."""
    if config["env"] is None:
        raise UsageError("This model's environment was made by a Python function. Pass it as zoo.load(..., env=...).")
    for module in modules_named(config["env"], config["wrappers"]):
        if not _MODULE_NAME.fullmatch(module):
            raise UsageError(f"This model names {quoted(module)}, which is not a module.")
        if module not in sys.modules:
            raise UsageError(
                f"This model's environment needs the module {module}. If you trust that module, "
                f"add --import {module} (in Python, import it first)."
            )
    for wrapper in config["wrappers"]:
        (module,) = modules_named(None, [wrapper])
        if module not in allowed and not _is_a_wrapper(wrapper):
            raise UsageError(
                f"This model wants {quoted(wrapper)} called as a wrapper. If you trust it, add --import {module} "
                f"(in Python, pass imports=[{module!r}] or wrappers=[...] to zoo.load)."
            )
    withheld = [*config["withheld_env_args"], *(k for k, value in config["env_args"].items() if not is_inert(k, value))]
    for key in withheld:
        if key not in env_args:
            raise UsageError(
                f"This model's environment takes the argument {quoted(key)}, which may name a file or code, "
                "so it must come from you: add --env-arg KEY=VALUE (in Python, env_args={...})."
            )
    return Task.of(config["env"], {**config["env_args"], **env_args}, config["wrappers"])
