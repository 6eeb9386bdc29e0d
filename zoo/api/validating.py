"""The task for `validate_on` and `validate_args`, and how a run remembers it."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

from zoo.envs import trust
from zoo.envs.objects import is_made
from zoo.envs.task import Task
from zoo.errors import UsageError
from zoo.models.setup import Validation


def _task(training: Task, env: Any, args: Mapping[str, Any]) -> Task:
    if env is None:
        return training.with_changes({**training.args, **args}, training.wrappers)
    return Task.of(env, args, () if is_made(env) else training.wrappers, training.imports)


def new_validation(training: Task, env: Any, args: Mapping[str, Any] | None) -> Validation | None:
    """Without `env`, it is the training task with those arguments changed, and only they are described."""
    if env is None and not args:
        return None
    task = _task(training, env, args or {})
    described = trust.describe(task)
    description = {
        "is_other_env": env is not None,
        "env": described["env"],
        "imports": described["imports"],
        "env_args": {key: value for key, value in described["env_args"].items() if key in (args or {})},
        "withheld_env_args": [key for key in described["withheld_env_args"] if key in (args or {})],
    }
    return Validation(description, lambda: task)


def saved_validation(
    description: Any, training: Callable[[], Task], env: Any, args: Mapping[str, Any] | None, allowed: Collection[str]
) -> Validation | None:
    """As with the training task, the file causes no import, and the user gives again what it withholds."""
    if description is None:
        return new_validation(training(), env, args) if env is not None or args else None
    if not trust.is_validation(description):
        raise UsageError("This model's config is damaged: validation is of the wrong form.")

    @cache
    def task() -> Task:
        missing = [key for key in description["withheld_env_args"] if key not in (args or {})]
        if missing or (env is None and description["is_other_env"] and description["env"] is None):
            flag = f"--validate-arg {missing[0]}=..." if missing else "--validate-on"
            raise UsageError(
                f"This run's validation task needs {flag} again (in Python, validate_args or validate_on)."
            )
        if env is None and description["is_other_env"]:
            return trust.saved_task(description, args or {}, training().wrappers, allowed)
        return _task(training(), env, trust.saved_arguments(description, args or {}))

    return Validation(description, task)
