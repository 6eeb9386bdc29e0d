"""Chooses what steps a task."""

from zoo.base.machine import cores, threads
from zoo.envs.backends import pool
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.backends.local import LocalBatch
from zoo.envs.sources.variants import BATCHED
from zoo.envs.spec import EnvironmentSpec
from zoo.envs.task import Task
from zoo.errors import UsageError, quoted
from zoo.settings import Settings

BACKENDS = ("auto", "gymnasium", "envpool")
SECONDS_WORTH_SHARING = 5e-4
"""Waking another core costs about a fifth of this, so less work than this is done in place."""
MOSTLY_WAITING = 0.3
MOST_WAITING_WORKERS = 16
"""Each takes time to start, and memory."""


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
    is_batched = asked == "auto" and possible and task.id in BATCHED and not settings.training_limit
    return "vector" if task.source.is_vector or is_batched else "gymnasium"


def useful_workers(env_spec: EnvironmentSpec, size: int, backend: str = "gymnasium") -> int:
    """As many as the work in one step can keep busy. A simulator that waits leaves its core free for others."""
    available = threads() if backend == "envpool" else cores()
    if env_spec.busy_share < MOSTLY_WAITING:
        available = max(available, min(MOST_WAITING_WORKERS, int(available / max(env_spec.busy_share, 1e-3))))
    return max(1, min(available, size, round(size * env_spec.step_seconds / SECONDS_WORTH_SHARING)))


def open_batch(
    task: Task,
    env_spec: EnvironmentSpec,
    size: int,
    backend: str,
    workers: int = 0,
    render_mode: str | None = None,
) -> EnvBatch:
    """`workers` counts this process; 0 takes the useful ones."""
    if task.source.is_vector or backend == "vector":
        from zoo.envs.backends.vector import VectorBatch

        return VectorBatch(task, env_spec.spaces, size, render_mode)
    size = task.batch_size(size)
    # Each worker would change a copy of the program's variables. A module that is found by name may be meant for that.
    must_stay = env_spec.shared_variables and not (workers and task.is_text)
    workers = 1 if must_stay or task.opponent else min(size, workers or useful_workers(env_spec, size, backend))
    if backend == "envpool":
        return pool.PoolBatch(task, env_spec.spaces, size, workers)
    if workers > 1:
        from zoo.envs.backends.workers import WorkerBatch
        from zoo.envs.pickling import pickled

        if recipe := pickled(task):
            return WorkerBatch(task, recipe, env_spec, size, workers)
    return LocalBatch(task, env_spec.spaces, size, render_mode, env_spec.uses_global_random)
