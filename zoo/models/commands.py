"""The command lines that cards and messages offer, quoted so that no name in them can become a command."""

from collections.abc import Iterable, Mapping
from json import dumps
from typing import Any

from zoo.base.text import shell_line
from zoo.errors import UsageError, printable
from zoo.models.variant import is_variant, variant_in


def command(*words: object) -> str:
    return shell_line(["zoo", *map(printable, words)])


def repeated(flag: str, values: Iterable[str] | None) -> list[str]:
    return [word for value in values or () for word in (flag, value)]


def needed_modules(config: Mapping[str, Any]) -> list[str]:
    from zoo.envs.trust import modules_named

    return list(dict.fromkeys([*modules_named(config["env"], config["wrappers"]), *config["imports"]]))


def permissions(config: Mapping[str, Any], *, here: bool = True) -> list[str]:
    """The flags without which a saved model's environment is not made. `here` names files as they were typed."""
    from zoo.envs.sources.modules import as_typed

    modules = [as_typed(module) if here else module for module in needed_modules(config)]
    words = repeated("--import", modules)
    if any(wrapper.endswith("(...)") for wrapper in config["wrappers"]):
        words += repeated("--wrapper", config["wrappers"])
    return words + withheld_arguments(config)


def agent_file(agent: str, *, here: bool = True) -> str:
    """What `--import` takes to get a variant's code."""
    from zoo.envs.sources.modules import as_typed

    module = agent.partition(":")[0]
    if here and as_typed(module) != module:
        return as_typed(module)
    return "SCRIPT.py" if module == "__main__" else module if "." in module else f"{module}.py"


def typed_agent(agent: str, *, here: bool = True) -> str:
    """An agent's name as `zoo train` takes it."""
    return f"{agent_file(agent, here=here)}:{agent.partition(':')[2]}" if is_variant(agent) else agent


def agent_flags(agent: str, *, here: bool = True) -> list[str]:
    """The flags without which a run of this agent is not resumed."""
    return ["--import", agent_file(agent, here=here)] if is_variant(agent) else []


def flags_to_play(config: Mapping[str, Any], *, here: bool = True) -> list[str]:
    """All that `zoo eval` needs beside a saved model's name."""
    variant = variant_in(config)
    for_agent = agent_flags(config["agent"], here=here) if variant and variant.is_needed else []
    return for_agent + permissions(config, here=here)


def needs_code(agent: str) -> UsageError:
    return UsageError(
        f"This needs the code of the agent {printable(agent)}. If you trust it, add --import {agent_file(agent)} "
        "(in Python, import it first, or pass imports=[...] or agent=...)."
    )


def withheld_arguments(config: Mapping[str, Any]) -> list[str]:
    return repeated("--env-arg", (f"{key}=..." for key in config["withheld_env_args"]))


def environment_flags(config: Mapping[str, Any]) -> list[str]:
    """The flags of `zoo train` that give a saved model's environment."""
    words = repeated("--env-arg", (f"{key}={dumps(value)}" for key, value in config["env_args"].items()))
    imports = repeated("--import", config["imports"]) if config["env"] else []
    return imports + words + withheld_arguments(config) + repeated("--wrapper", config["wrappers"])
