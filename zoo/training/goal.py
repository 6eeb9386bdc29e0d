"""How far a call of `train` is to go, and where its schedules stand."""

import math
from typing import NamedTuple

from zoo.errors import UsageError
from zoo.settings import Settings
from zoo.training.state import History

MAX_MINUTES = 1_000_000
FIRST_CYCLE_SHARE = 0.05
"""Of the time to train for, at most, goes to the environment's steps before the speed is known."""
STARTING_SHARE = 0.1
"""Of that time, at most, goes to starting the copies for training, and as much to those for evaluation."""
SLOW_STEP_SECONDS = 0.05
"""Stands for the cost of a step that has not been timed."""


class Budget(NamedTuple):
    """Environment steps, counted over all processes."""

    spent: int
    total: int
    """The step that no cycle should pass: where this call of `train` ends or, for a short call, somewhat later."""
    progress: float
    """Where schedules stand, from 0 to 1. In a run of one call, it is spent / total."""

    @property
    def remaining(self) -> int:
        return self.total - self.spent


def require_budget(steps: int | None, minutes: float | None) -> None:
    if minutes is not None and steps is not None:
        raise UsageError("Give either steps or minutes, not both.")
    if minutes is not None and not 0 < minutes < MAX_MINUTES:
        raise UsageError(f"The minutes to train for must be above 0 and below {MAX_MINUTES:,}, not {minutes}.")


def set_goal(
    history: History, usual_steps: int, steps: int | None, minutes: float | None, stop_at: float | None, now: float
) -> None:
    """Without `steps` or `minutes`, an interrupted run keeps its goal. `now` is on the clock of `history.seconds`."""
    if stop_at is not None and not math.isfinite(stop_at):
        raise UsageError("The score to stop at must be a finite number.")
    require_budget(steps, minutes)
    is_interrupted = history.total and not history.finished
    if steps is not None or minutes is not None or not is_interrupted:
        # Steps that the last call took beyond its total count towards this one's.
        history.first_step = min(history.steps, history.total) if minutes is None else history.steps
        history.total = history.first_step + (usual_steps if steps is None else Settings(steps=steps).steps)
        history.stop_at = None
        history.minutes = minutes
        # The time runs from the start of the command, which is where `history.seconds` left off.
        history.timer = None if minutes is None else [history.steps, now, history.seconds + 60 * minutes]
    if stop_at is not None:
        history.stop_at = stop_at


def is_piece(history: History) -> bool:
    """Whether this call adds no more than the run already has, as each call in a loop does."""
    return history.total - history.first_step <= history.first_step


def _is_short(history: History) -> bool:
    return history.total - history.first_step < history.first_step


def schedule_progress(history: History, planned_steps: int) -> float:
    """From 0 to 1. Pieces follow the schedule of one run of `planned_steps` for as long as they fit in it.

    Any other call runs the schedules to their end, from no later than half way. Were they only stretched, a short call
    would find them spent.
    """
    first, total = history.first_step, history.total
    if _is_short(history) and total <= planned_steps:
        return history.steps / planned_steps
    start = min(first / total, 0.5)
    return start + (1 - start) * (history.steps - first) / (total - first)


def affordable_copies(history: History, start_seconds: float, wanted: int) -> int:
    """Under a timer, a simulator that is slow to start gets fewer."""
    if not history.timer or not start_seconds:
        return wanted
    return max(1, min(wanted, int(STARTING_SHARE * (history.timer[2] - history.timer[1]) / start_seconds)))


def next_budget(history: History, planned_steps: int, step_seconds: float) -> Budget:
    """A short call takes whole cycles on credit, since cut ones learn less. It may borrow as much as the run has.

    Under a timer, a slow simulator's first cycle must not take all the time.
    """
    total = history.total
    if _is_short(history) and not history.timer:
        total = min(2 * total, planned_steps) if total <= planned_steps else 2 * total
    if history.timer and history.steps == history.timer[0]:
        seconds = FIRST_CYCLE_SHARE * (history.timer[2] - history.timer[1])
        total = min(total, history.steps + max(1, int(seconds / (step_seconds or SLOW_STEP_SECONDS))))
    return Budget(history.steps, total, schedule_progress(history, planned_steps))
