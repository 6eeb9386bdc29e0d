"""Running out of memory, as an error that names the settings that asked for it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from zoo.base import phases
from zoo.errors import UsageError, ZooError, causes, first_line


class OutOfMemory(ZooError, MemoryError):
    """It says what the memory was for."""


_USES = (
    (phases.SAVING, "for a checkpoint", ("buffer_size", "buffer_mb", "hidden", "width")),
    (phases.EVALUATING, "while evaluating", ("eval_episodes", "score_episodes")),
    (phases.ENVIRONMENT, "in the environments", ("num_envs",)),
    (phases.COLLECTING, "while collecting a rollout", ("num_envs", "horizon")),
    (phases.LEARNING, "while learning", ("minibatch", "horizon", "num_envs", "hidden", "width")),
    (phases.PREPARING, "for the optimisers", ("hidden", "width")),
    (phases.BUILDING, "for the network", ("hidden", "width")),
)
"""A phase, what the memory was then for, and the settings that size it. The first match counts."""


def _is_shortage(error: BaseException) -> bool:
    """Torch has no class for it on the CPU."""
    phrases = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
    is_torchs = isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    return is_torchs or isinstance(error, MemoryError)


def as_shortage(error: Exception, settings: Collection[str] | None = None) -> OutOfMemory | None:
    """If a lack of memory caused an error, one that says so. `settings` are the names of the agent's, if known."""
    shortages = [cause for cause in causes(error) if _is_shortage(cause)]
    if not shortages or isinstance(error, OutOfMemory | UsageError):
        return None
    uses = ((use, names) for phase, use, names in _USES if phase.led_to(error))
    use, names = next(uses, ("in this command", ()))
    known = [name for name in names if settings is None or name in settings]
    advice = f" Lower {' or '.join(known)}." if known else ""
    named = OutOfMemory(f"Memory ran out {use} ({first_line(shortages[-1])[:200]}).{advice}")
    named.__cause__ = error
    for note in getattr(error, "__notes__", ()):
        named.add_note(note)
    return named


@contextmanager
def naming_shortage(settings: Collection[str] | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if named := as_shortage(error, settings):
            raise named from error
        raise
