"""Evaluations during training: which weights are best, and whether a target score has been reached."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from zoo.base.seeding import SCORE_SEED, SELECTION_SEED, derive
from zoo.envs.backends.choose import open_batch
from zoo.evaluation.scores import Evaluation, open_evaluation_batch
from zoo.training.endless import BoundedPlay
from zoo.training.state import History
from zoo.training.trainable import Trainable

CONFIRMING_EPISODES = 100
MARGIN = 1.5
"""Standard errors by which a confirmation must clear the target, so that the score holds on other seeds."""
SCREENING_EPISODES = 16
CHECKS = 60
"""A run has room for this many tests of the target, apart from some extra ones early on."""
EARLY_GAP = 1 / 8
"""Early on, the gap between tests is this share of the steps so far. A quick learner then stops soon."""
SHORTEST_GAP = 1 / 200
"""No gap between tests is shorter than this share of the budget."""
WITHIN_SIGHT = 0.6
"""Share of the way from its lowest to the target that the training return must come before it is tested.

That return lags, and includes the noise of exploring, so the greedy policy is often far ahead of it.
"""
NEARLY_THERE = 0.75
"""Short of this share, training takes at least twice as many steps between tests as the last test did."""


class Evaluator:
    def __init__(self, model: Trainable[Any, Any], history: History, backend: str, check: Callable[[], None]) -> None:
        """`backend` is the one that training uses. `check` runs before every step, and may raise to stop early."""
        self.model = model
        self.history = history
        self.backend = backend
        self.player = BoundedPlay(model, check)
        self.test_steps = 0
        """What the latest test of the target cost."""
        self.batch = open_evaluation_batch(model, max(model.settings.eval_episodes, model.settings.score_episodes))

    def close(self) -> None:
        self.batch.close()

    @property
    def is_overspent(self) -> bool:
        """Whether evaluation has spent more steps on episodes that do not end than training has taken."""
        return self.player.endless_steps > self.history.steps

    def _play(self, seed: int, episodes: int, parts: int = 1) -> Evaluation:
        """Episodes that do not end may take half the run's budget, in that many `parts`."""
        budget = self.history.total
        return self.player.play(self.batch, range(seed, seed + episodes), budget // (2 * parts), budget)

    def compare(self) -> Evaluation:
        """Always on the same seeds, so that luck is the same for every candidate."""
        settings = self.model.settings
        return self._play(SELECTION_SEED, settings.eval_episodes, settings.evaluations)

    def score(self) -> Evaluation:
        return self._play(SCORE_SEED, self.model.settings.score_episodes)

    def confirm(self, known: float | None) -> Evaluation | None:
        """An evaluation on fresh seeds that shows the target reached, if there is one to be had now.

        `known` is the result of `compare`, if these weights have one.
        """
        history = self.history
        target = history.stop_at
        assert target is not None
        if known is None and not self._is_worth_testing(target):
            return None
        history.checked_step = history.steps
        seed = SELECTION_SEED + (1 << 20) + derive(self.model.seed, history.steps) % (1 << 27)
        if (self._screen(seed) if known is None else known) < target:
            return None
        episodes = max(CONFIRMING_EPISODES, self.model.settings.score_episodes)
        evaluation = self._play(seed + SCREENING_EPISODES, episodes)
        return evaluation if evaluation.mean_reward - MARGIN * evaluation.standard_error >= target else None

    def _is_worth_testing(self, target: float) -> bool:
        history = self.history
        recent = history.episode_return
        lowest = history.lowest_return
        waited = history.steps - history.checked_step
        early_gap = max(EARLY_GAP * history.steps, SHORTEST_GAP * history.total)
        gap = min(early_gap, history.total / CHECKS)
        if self.is_overspent or recent is None or lowest is None or waited < gap:
            return False
        share = WITHIN_SIGHT if waited >= 2 * self.test_steps else NEARLY_THERE
        return recent >= min(target, lowest + share * (target - lowest))

    def _screen(self, seed: int) -> float:
        """A cautious guess, since a failed confirmation costs seconds. It is not reported, so EnvPool may give it."""
        model = self.model
        budget = self.history.total
        with ExitStack() as stack:
            batch = self.batch
            if self.backend == "envpool":
                pool = open_batch(model.task, model.survey, SCREENING_EPISODES, "envpool", model.settings.workers)
                batch = stack.enter_context(closing(pool))
            actor = model.quick_greedy_actor(batch.size * model.policy.spaces.seats)
            seeds = range(seed, seed + SCREENING_EPISODES)
            sample = self.player.play(batch, seeds, budget // (2 * CHECKS), budget, actor)
        self.test_steps = sum(sample.lengths) * model.settings.action_repeat
        return sample.mean_reward - sample.standard_error
