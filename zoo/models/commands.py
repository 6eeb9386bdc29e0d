"""The command lines that cards and messages offer, quoted so that no name in them can become a command."""

import shlex
from collections.abc import Mapping
from json import dumps
from typing import Any

from zoo.errors import printable


def command(*words: object) -> str:
    return shlex.join(["zoo", *map(printable, words)])


def permissions(config: Mapping[str, Any]) -> list[str]:
    """The flags without which a saved model's environment is not made."""
    from zoo.envs.trust import modules_named

    words = [word for module in modules_named(config["env"], config["wrappers"]) for word in ("--import", module)]
    return words + withheld_arguments(config)


def withheld_arguments(config: Mapping[str, Any]) -> list[str]:
    return [word for key in config["withheld_env_args"] for word in ("--env-arg", f"{key}=...")]


def environment_flags(config: Mapping[str, Any]) -> list[str]:
    """The flags of `zoo train` that give a saved model's environment."""
    words = [word for key, value in config["env_args"].items() for word in ("--env-arg", f"{key}={dumps(value)}")]
    return words + withheld_arguments(config) + [word for name in config["wrappers"] for word in ("--wrapper", name)]
