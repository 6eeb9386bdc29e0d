"""The Agent contract: a policy, its optimisers, and one cycle of collecting and learning."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo.base.machine import in_notebook, is_leading_process
from zoo.collect.collector import Collector
from zoo.collect.reward_unit import updated_unit
from zoo.collect.rollout import Rollout
from zoo.models.model import PolicyT, SettingsT
from zoo.models.model import Setup as Setup
from zoo.policy import Actor, Tensors
from zoo.training.callbacks import Callback
from zoo.training.loop import Outcome, Training
from zoo.training.state import History, Series
from zoo.training.trainable import Budget, Trainable

FIRST_LOOK_STEPS = 8


class Agent(Trainable[SettingsT, PolicyT]):
    """What `zoo.make` and `zoo.load` return, and the class to extend for a new algorithm.

    A subclass sets `policy_class` and writes `prepare`, `cycle` and `learning_state`.
    """

    def train(
        self,
        steps: int | None = None,
        *,
        minutes: float | None = None,
        out: Path | str | None = None,
        stop_at: float | None = None,
        callback: Callback | Sequence[Callback] = (),
        progress: bool | None = None,
        started: float | None = None,
    ) -> Outcome:
        """Learn, and afterwards act with the best policy that was evaluated.

        Args:
            steps: How many more environment steps to take. Without it, an interrupted run is finished, and any
                other takes the `steps` setting.
            minutes: Train for this long instead. Schedules follow the clock, so the weights depend on the machine.
            out: A run folder to keep up to date.
            stop_at: A score that ends the run once an evaluation confirms it.
            callback: Called with a `Cycle` after each cycle.
            progress: Whether to draw a display. By default it is drawn only in a notebook.
            started: The `time.time()` from which to count seconds.
        """
        callbacks = [callback] if callable(callback) else list(callback)
        if progress or (progress is None and in_notebook()):
            from zoo.training.progress import Progress

            if is_leading_process():
                callbacks.append(Progress(self))
        return Training(self, out, callbacks, started).run(steps, minutes, stop_at)

    @property
    def history(self) -> History:
        """How far training has come: its `steps`, `seconds`, `best_score` and so on."""
        return self.run_state.history

    @property
    def curve(self) -> Series:
        """The learning curve. Each of its `points` is steps, seconds and training return."""
        return self.run_state.curve

    @property
    def run(self) -> Path | None:
        """The run's folder, if it has one."""
        return self.run_state.folder

    @property
    def best_weights(self) -> Tensors | None:
        """The weights that did best in an evaluation."""
        return self.run_state.best_weights

    @property
    def latest_weights(self) -> Tensors | None:
        """Where learning left off, if the policy holds the best weights instead."""
        return self.run_state.latest_weights

    @property
    def opponents(self) -> dict[str, Any]:
        """In self-play: past weights, and the latest results."""
        return self.run_state.opponents

    # Helpers for writing a cycle.

    def affordable(self, collector: Collector, budget: Budget, horizon: int) -> int:
        """`horizon`, or fewer steps of each environment if the budget is nearly spent."""
        uncounted = (collector.steps - collector.counted) * self.team.size
        cost_of_a_step = collector.batch.size * collector.repeat * self.team.size
        return max(1, min(horizon, math.ceil((budget.remaining - uncounted) / cost_of_a_step)))

    def update_reward_unit(self, rollout: Rollout) -> float:
        """What to divide rewards by. It is 1 unless they are very small or very large."""
        largest = max(self.team.gather(float(rollout.rewards.abs().max())))
        self.reward_unit = updated_unit(self.reward_unit, largest)
        return self.reward_unit or 1.0

    def is_due(self, every: int) -> bool:
        """Whether this cycle is an `every`-th one; never, for 0."""
        return every > 0 and (self.history.cycles + 1) % every == 0

    def first_look(self, collector: Collector, budget: Budget, actor: Actor) -> Rollout | None:
        """A short rollout for a fresh agent's normalisers, so that its first update meets inputs of ordinary size."""
        if budget.spent or self.origin:
            return None
        return collector.collect(actor, max(1, self.affordable(collector, budget, 2 * FIRST_LOOK_STEPS) // 2))
