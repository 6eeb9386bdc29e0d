"""Evaluations during training: which weights are best, and whether a target score has been reached."""

import math
from collections.abc import Callable
from typing import Any

from zoo.base.seeding import SCORE_SEED, SELECTION_SEED, derive
from zoo.evaluation.scores import Evaluation, open_evaluation_batch
from zoo.training.endless import BoundedPlay
from zoo.training.state import History
from zoo.training.trainable import Trainable

CONFIRMING_EPISODES = 100
MARGIN = 1.5
"""Standard errors by which a confirmation must clear the target, so that the score holds on other seeds."""
EARLY_LOOKS = (8, 24)
"""Most tests fail, and a few episodes show that. Giving up early cannot make a poor policy pass."""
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
    def __init__(self, model: Trainable[Any, Any], history: History, check: Callable[[], None]) -> None:
        """`check` runs between steps, and may raise to stop early."""
        self.model = model
        self.history = history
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
        if known is not None and known < target:
            return None
        return self._test(target, EARLY_LOOKS if known is None else ())

    def _test(self, target: float, looks: tuple[int, ...]) -> Evaluation | None:
        """A sequential test, which looks at the returns after each of `looks` episodes, and at the end.

        It gives up unless the whole test would pass with the mean and deviation seen so far.
        """
        model, budget = self.model, self.history.total
        episodes = max(CONFIRMING_EPISODES, model.settings.score_episodes)
        first_seed = SELECTION_SEED + (1 << 20) + derive(model.seed, self.history.steps) % (1 << 27)
        pilot = model.greedy_pilot(self.batch.size)
        evaluation = None
        for look in (*looks, episodes):
            played = evaluation.episodes if evaluation else 0
            seeds = range(first_seed + played, first_seed + look)
            parts = 1 if look == episodes else CHECKS
            allowance = budget // (2 * parts)  # For episodes that do not end.
            more = self.player.play(self.batch, seeds, allowance, budget, pilot)
            evaluation = evaluation.followed_by(more) if evaluation else more
            self.test_steps = sum(evaluation.lengths) * model.settings.action_repeat
            final_error = evaluation.standard_error * math.sqrt(look / episodes)
            if evaluation.mean_reward - MARGIN * final_error < target:
                return None
        return evaluation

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
