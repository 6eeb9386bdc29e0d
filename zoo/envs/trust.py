"""What a saved model may say about its environment. A file never causes an import, a call or a file access."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium

from zoo.envs.objects import is_made
from zoo.envs.privacy import AnyWords, is_harmless
from zoo.envs.sources.pettingzoo import PETTINGZOO, is_library_game
from zoo.envs.task import Task
from zoo.envs.wrappers import sb3
from zoo.envs.wrappers.named import NamedWrapper, Wrapper
from zoo.errors import UsageError, printable, quoted

_PLAIN_TEXT = re.compile(r"[A-Za-z0-9_ +-]{0,200}")
_NAMES_A_RESOURCE = re.compile(r"file|path|dir(ectory)?$|folder|url|module|entry_point|env_id|render_mode", re.I)
_MODULE_NAME = re.compile(r"\w[\w -]*(\.\w+)*")
_OUR_WRAPPERS = {f"{sb3.__name__}:{name}" for name in sb3.WRAPPERS}
ENVIRONMENT_KEYS = ("env", "env_args", "withheld_env_args", "wrappers")
"""The entries of a config that say which environment it is."""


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
    targets = [wrapper.partition("(")[0].strip() for wrapper in wrappers]
    modules = [NamedWrapper(target).module for target in targets if target not in _OUR_WRAPPERS]
    if env_id and env_id.startswith(PETTINGZOO):
        if not is_library_game(game := env_id.removeprefix(PETTINGZOO)):
            modules.append(game)
    elif env_id and ":" in env_id:
        modules.append(env_id.rpartition(":")[0])
    return list(dict.fromkeys(modules))


def _is_a_wrapper(name: str) -> bool:
    """Importing a module for other reasons must not open its every function to a stranger's file."""
    module, _, attribute = name.rpartition(":")
    found = vars(sys.modules[module]).get(attribute) if module in sys.modules else None
    if isinstance(found, type):
        return issubclass(found, gymnasium.Wrapper)
    return inspect.isfunction(found) and list(inspect.signature(found).parameters)[:1] == ["env"]


def _has_inert_arguments(wrapper: NamedWrapper) -> bool:
    """Text without a keyword might be a path, whatever it looks like."""
    by_position = all(is_inert("", value) and is_inert("module", value) for value in wrapper.args)
    return by_position and all(is_inert(key, value) for key, value in wrapper.keywords.items())


def inert_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config["env_args"].items() if is_inert(key, value)}


def may_be_saved(key: str, value: Any, known_words: Container[str]) -> bool:
    return is_inert(key, value) and is_harmless(key, value, known_words)


def _wrapper_text(wrapper: NamedWrapper, known_words: Container[str]) -> str:
    arguments = [*(("", value) for value in wrapper.args), *wrapper.keywords.items()]
    words = AnyWords() if wrapper.target in _OUR_WRAPPERS else known_words
    is_shown = _has_inert_arguments(wrapper) and all(is_harmless(key, value, words) for key, value in arguments)
    return str(wrapper) if is_shown else f"{wrapper.target}(...)"


def describe_wrappers(wrappers: Sequence[Wrapper], known_words: Container[str] = ()) -> list[str]:
    return [_wrapper_text(NamedWrapper.of(wrapper), known_words) for wrapper in wrappers]


def _arguments(args: Mapping[str, Any], withheld: Sequence[str], known_words: Container[str]) -> dict[str, Any]:
    saved = {key: value for key, value in args.items() if may_be_saved(key, value, known_words)}
    return {"env_args": saved, "withheld_env_args": [*withheld, *(key for key in args if key not in saved)]}


def describe(task: Task) -> dict[str, Any]:
    """A task as a config holds it. Arguments that may be private, or name a file or code, are left out."""
    words = task.known_words() if task.args or task.wrappers else set()
    return {
        "env": task.id,
        **_arguments(task.args, [], AnyWords() if task.source.is_library else words),
        "wrappers": describe_wrappers(task.wrappers, words),
        "imports": list(task.imports or task.source.modules),
        "is_standard": task.is_standard,
    }


def described_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """The same from a saved model, less anything that looks like a secret, which an earlier release would save."""
    environment = {key: config[key] for key in (*ENVIRONMENT_KEYS, "imports", "is_standard")}
    return environment | _arguments(config["env_args"], config["withheld_env_args"], AnyWords())


def is_validation(value: Any) -> bool:
    """Whether it has the form in which a config describes a validation task."""
    kinds: dict[str, Any] = {
        "is_other_env": bool,
        "env": str | None,
        "env_args": dict,
        "imports": list,
        "withheld_env_args": list,
    }
    if not (isinstance(value, dict) and all(isinstance(value.get(key, ...), kind) for key, kind in kinds.items())):
        return False
    return all(isinstance(name, str) for name in value["imports"] + value["withheld_env_args"])


def is_same_task(config: Mapping[str, Any], environment: Mapping[str, Any]) -> bool:
    """As far as their descriptions tell."""
    saved = described_in(config)
    return all(saved[key] == environment[key] for key in ENVIRONMENT_KEYS)


def withholds_values(config: Mapping[str, Any]) -> bool:
    """If it does, nothing shows whether those that a user gives again are the same."""
    return bool(config["withheld_env_args"]) or any(wrapper.endswith("(...)") for wrapper in config["wrappers"])


def _needs_module(module: str) -> UsageError:
    return UsageError(
        f"This model's environment needs the module {printable(module)}. If you trust that module, add "
        f"--import {printable(module)}, or --import with the path of its .py file (in Python, import it first)."
    )


def _require_imported(modules: Sequence[str]) -> None:
    for module in modules:
        if not _MODULE_NAME.fullmatch(module) or module.endswith(".py"):
            raise UsageError(f"This model names {quoted(module)}, which is not a module.")
        if module not in sys.modules:
            raise _needs_module(module)


def _needs_trust(what: str, module: str, keyword: str) -> UsageError:
    return UsageError(
        f"This model wants {what}. If you trust it, add --import {module} "
        f"(in Python, pass imports=[{module!r}] or {keyword} to zoo.load)."
    )


def saved_wrappers(config: Mapping[str, Any], allowed: Collection[str]) -> list[str]:
    """The wrappers that a config names, if the user has allowed all they need."""
    _require_imported(modules_named(None, config["wrappers"]))
    for text in config["wrappers"]:
        wrapper = NamedWrapper.parse(text)
        is_allowed = wrapper.target in _OUR_WRAPPERS or wrapper.module in allowed
        if not is_allowed and not _is_a_wrapper(wrapper.target):
            raise _needs_trust(f"{quoted(text)} called as a wrapper", wrapper.module, "wrappers=[...]")
        if not _has_inert_arguments(wrapper):
            raise UsageError(
                f"This model's wrapper {quoted(wrapper.target)} takes arguments that were not saved, so they "
                "must come from you: give every wrapper with --wrapper (in Python, wrappers=[...])."
            )
    return config["wrappers"]


def saved_arguments(
    config: Mapping[str, Any], given: Mapping[str, Any], takes: Callable[[str], bool] = lambda key: True
) -> dict[str, Any]:
    """A config's arguments under the user's, who must give those that were not saved or are not to be trusted."""
    saved = {key: value for key, value in inert_arguments(config).items() if takes(key)}
    for key in filter(takes, [*config["withheld_env_args"], *config["env_args"]]):
        if key not in saved and key not in given:
            raise UsageError(
                f"This model's environment takes the argument {quoted(key)}, which may be private or name a file, "
                "so it must come from you: add --env-arg KEY=VALUE (in Python, env_args={...})."
            )
    return saved | dict(given)


def continued_task(task: Task, config: Mapping[str, Any], has_own_wrappers: bool) -> Task:
    """The model's arguments and wrappers stay on its own id or, if it has none, on any class or function."""
    is_own = task.id == config["env"] or (config["env"] is None and not task.source.is_library)
    if not is_own or is_made(task.source.given):
        return task
    wrappers = task.wrappers if has_own_wrappers else saved_wrappers(config, task.imports)
    return task.with_changes(saved_arguments(config, task.args, task.source.takes), wrappers)


def saved_task(
    config: Mapping[str, Any], env_args: Mapping[str, Any], wrappers: Sequence[Wrapper], allowed: Collection[str]
) -> Task:
    """The environment that a config names, with the user's `env_args` on top, if the user has allowed all it needs."""
    env_id = config["env"]
    if env_id is None:
        raise UsageError(
            "This model's environment was made in Python, so it must come from you: "
            "add --env file.py:Name (in Python, zoo.load(..., env=...))."
        )
    own_modules = modules_named(env_id, [])
    _require_imported(own_modules)
    args = saved_arguments(config, env_args)
    try:
        task = Task.of(env_id, args, wrappers)
    except UsageError as error:
        if missing := [module for module in config["imports"] if module not in sys.modules]:
            raise _needs_module(missing[0]) from error
        raise
    if not task.source.is_safe_to_call and not (own_modules and own_modules[0] in allowed):
        raise _needs_trust(f"{quoted(env_id)} called to make its environment", own_modules[0], "env=...")
    return replace(task, imports=tuple(module for module in config["imports"] if module in sys.modules))
