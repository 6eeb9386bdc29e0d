"""The command lines that cards and messages offer, quoted so that no name in them can become a command."""

from collections.abc import Mapping
from json import dumps
from typing import Any

from zoo.base.text import shell_line
from zoo.errors import printable


def command(*words: object) -> str:
    return shell_line(["zoo", *map(printable, words)])


def needed_modules(config: Mapping[str, Any]) -> list[str]:
    from zoo.envs.trust import modules_named

    return list(dict.fromkeys([*modules_named(config["env"], config["wrappers"]), *config["imports"]]))


def permissions(config: Mapping[str, Any], *, here: bool = True) -> list[str]:
    """The flags without which a saved model's environment is not made. `here` names files as they were typed."""
    from zoo.envs.sources.modules import as_typed

    modules = [as_typed(module) if here else module for module in needed_modules(config)]
    words = [word for module in modules for word in ("--import", module)]
    if any(wrapper.endswith("(...)") for wrapper in config["wrappers"]):
        words += _wrapper_flags(config)
    return words + withheld_arguments(config)


def _wrapper_flags(config: Mapping[str, Any]) -> list[str]:
    return [word for name in config["wrappers"] for word in ("--wrapper", name)]


def withheld_arguments(config: Mapping[str, Any]) -> list[str]:
    return [word for key in config["withheld_env_args"] for word in ("--env-arg", f"{key}=...")]


def environment_flags(config: Mapping[str, Any]) -> list[str]:
    """The flags of `zoo train` that give a saved model's environment."""
    words = [word for key, value in config["env_args"].items() for word in ("--env-arg", f"{key}={dumps(value)}")]
    imports = [word for module in config["imports"] for word in ("--import", module)] if config["env"] else []
    return imports + words + withheld_arguments(config) + _wrapper_flags(config)
