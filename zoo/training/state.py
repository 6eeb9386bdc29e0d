"""The state of a run: how far it has come and its best weights, in memory that does not grow with it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from zoo.policy import Tensors

MAX_POINTS = 400


class Figure(NamedTuple):
    """A line chart that an agent offers for its model card, as data."""

    title: str
    x_label: str
    y_label: str
    names: list[str]
    points: list[list[float]]
    """Each is x, then one y for each name."""


class Series:
    """Evenly spaced points: when full, it drops every other one and takes half as many from then on."""

    def __init__(self) -> None:
        self.points: list[list[float]] = []
        self.offered = 0
        self.stride = 1

    def add(self, point: list[float]) -> None:
        if self.offered % self.stride == 0:
            self.points.append([value if isinstance(value, int) else float(f"{value:.5g}") for value in point])
        self.offered += 1
        if len(self.points) > MAX_POINTS:
            self.points = self.points[::2]
            self.stride = self.stride * 2

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.points = state["points"]
        self.offered = int(state["offered"])
        self.stride = int(state["stride"])


@dataclass
class History:
    """The counters of a run."""

    steps: int = 0
    cycles: int = 0
    episodes: int = 0
    seconds: float = 0.0
    total: int = 0
    """The step count that the run is heading for."""
    first_step: int = 0
    """Where the call of `train` that set that total began."""
    stretches: int = 0
    """How many times training has begun or gone on."""
    minutes: float | None = None
    timer: list[float] | None = None
    """For a run that trains for a time: the step and the second at which it began, and the second at which it ends."""
    asked_settings: dict[str, Any] = field(default_factory=dict)
    """Those that the timer changed, as they were before. Seeds of one recipe need not all get the same change."""
    stop_at: float | None = None
    finished: bool = False
    best_score: float | None = None
    best_step: int | None = None
    best_excess: float = 0.0
    """How far the best weights are from meeting their limits."""
    compared_step: int = 0
    """When the weights were last evaluated against the best."""
    checked_step: int = 0
    """When `stop_at` was last tested."""
    lowest_return: float | None = None
    recent_returns: list[float] = field(default_factory=list)
    task: list[str] | None = None
    """The `Identity` of the task that it last trained on."""
    agent_code: list[str] = field(default_factory=list)
    """For a variant, a hash of each version of its code that has trained it."""
    start: str | None = None
    """The checksum of the model that it began from."""
    dataset: int | None = None
    """A hash of the names of the datasets that it cloned. The names themselves may be private."""
    choice: str | None = None
    """If `auto` chose the agent and its settings: why."""

    @property
    def episode_return(self) -> float | None:
        return sum(self.recent_returns) / len(self.recent_returns) if self.recent_returns else None

    def expected_total(self, reserve: float) -> int:
        """The step count at which the run will end. Under a timer, that follows from its speed so far.

        `reserve` is the seconds to leave for the last evaluations.
        """
        if self.timer is None:
            return self.total
        first_step, start, end = self.timer
        steps_per_second = (self.steps - first_step) / max(self.seconds - start, 1e-6)
        return self.steps + math.ceil(steps_per_second * max(0, end - reserve - self.seconds))

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(History(**state)))


@dataclass
class RunState:
    """What the training loop knows of a run. A checkpoint writes it, beside the agent's own learning state."""

    history: History = field(default_factory=History)
    curve: Series = field(default_factory=Series)
    """Points of steps, seconds and training return."""
    best_weights: Tensors | None = None
    latest_weights: Tensors | None = None
    """Where learning left off, while the policy holds the best weights instead."""
    frozen: list[str] = field(default_factory=list)
    """The weights that were frozen when learning left off."""
    opponents: dict[str, Any] = field(default_factory=dict)
    """In self-play: past weights, and the latest results."""
    ratings: Series = field(default_factory=Series)
    """In self-play: points of steps and Elo rating."""
    environments: str | None = None
    """What the environments' `get_env_state` gave after the latest cycle, as text."""
    is_environment_restored: bool = False
    """Whether an environment that outlives `train` has that state already."""
    folder: Path | None = None
    """Absolute, since the program may change its working folder."""
    saved_checksum: str | None = None
    """Of the state that this agent last wrote there, or was resumed from."""
    lacks_rank_zero_state: bool = False
    """Whether it was resumed on a machine that cannot see rank 0's folder."""

    def forget_best(self) -> None:
        self.best_weights = self.latest_weights = None
        self.history.best_score = self.history.best_step = None
