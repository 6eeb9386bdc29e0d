"""Chooses what steps a task."""

from zoo.base.machine import cores, threads
from zoo.envs.backends import pool
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.backends.local import LocalBatch
from zoo.envs.spec import EnvironmentSpec
from zoo.envs.task import Task
from zoo.errors import UsageError, quoted
from zoo.settings import Settings

BACKENDS = ("auto", "gymnasium", "envpool")
SECONDS_WORTH_SHARING = 5e-4
"""Waking another core costs about a fifth of this, so less work than this is done in place."""


def choose_backend(asked: str, task: Task, settings: Settings) -> str:
    if asked not in BACKENDS:
        raise UsageError(f"The back end must be one of {', '.join(BACKENDS)}, not {quoted(asked)}.")
    if task.source.is_vector and settings.needs_seeded_episodes:
        raise UsageError("These settings play each episode on a seed of its own, which a vector environment cannot.")
    possible = task.is_plain and not settings.needs_seeded_episodes
    if asked == "envpool" and not possible:
        raise UsageError(
            "EnvPool runs only a plain id: no arguments, patches, wrappers, pixels, stacks, repeats or seeded "
            "episodes. Use the gymnasium back end."
        )
    pays = task.id in pool.COMPARED and settings.environments > 1  # Waking its thread costs more than one step.
    if asked == "envpool" or (asked == "auto" and possible and pays and pool.is_installed()):
        return "envpool"
    return "vector" if task.source.is_vector else "gymnasium"


def open_batch(
    task: Task,
    env_spec: EnvironmentSpec,
    size: int,
    backend: str,
    workers: int = 0,
    render_mode: str | None = None,
) -> EnvBatch:
    """`workers` counts this process; 0 takes as many as the work in one step can keep busy."""
    if task.source.is_vector:
        from zoo.envs.backends.vector import VectorBatch

        return VectorBatch(task, env_spec.spaces, render_mode)
    size = task.batch_size(size)
    available = threads() if backend == "envpool" else cores()
    useful_workers = max(1, min(available, round(size * env_spec.step_seconds / SECONDS_WORTH_SHARING)))
    # Each worker would change a copy of the program's variables. A module that is found by name may be meant for that.
    must_stay = env_spec.shared_variables and not (workers and task.is_text)
    workers = 1 if must_stay else min(size, workers or useful_workers)
    if backend == "envpool":
        return pool.PoolBatch(task, env_spec.spaces, size, workers)
    if workers > 1:
        from zoo.envs.backends.workers import WorkerBatch
        from zoo.envs.pickling import pickled

        if recipe := pickled(task):
            return WorkerBatch(task, recipe, env_spec, size, workers)
    return LocalBatch(task, env_spec.spaces, size, render_mode, env_spec.uses_global_random)
