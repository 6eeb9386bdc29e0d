"""Rules, from the arguments of the functions that users call."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from zoo.base.parsing import names_a_rule
from zoo.envs.task import Task
from zoo.envs.wrappers.named import Wrapper
from zoo.errors import UsageError
from zoo.evaluation.rules import Rule
from zoo.evaluation.rules import is_rule as is_rule


def as_rule(
    rule: Any,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    imports: Collection[str] = (),
    keep_wrappers: bool = False,
) -> Any:
    """It takes what `zoo.load` does."""
    if env is None:
        raise UsageError("A rule has no environment of its own. Add --env ENV (in Python, env=...).")
    return Rule.on(rule, Task.of(env, env_args, wrappers, imports))


def stands_for_rule(given: Any) -> bool:
    return is_rule(given) or names_a_rule(given)
