"""Spreads the copies of an environment over the length of an episode.

Copies whose episodes all last equally long stay in step for ever. Each rollout then shows one part of the task only,
such as swinging a pole up or holding it there, and each update forgets the other parts.
"""

from collections.abc import Sequence

from zoo.agent import Budget
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.onpolicy.aid import Aid

FEWEST_PHASES = 3
"""An episode that spans fewer rollouts than this is seen nearly whole in each."""


class Stagger(Aid):
    helps_trained_policy = True
    waits_for_need = False
    waiting: Sequence[list[int]] = ()
    """For each of the next rollouts, the copies to restart after it."""

    def after_rollout(self, collector: Collector, rollout: Rollout, budget: Budget) -> None:
        if collector.batch.restarts_singly and (copies := self._copies_to_restart(rollout, collector.batch.size)):
            collector.restart(copies)

    def _copies_to_restart(self, rollout: Rollout, copies: int) -> list[int]:
        """Once most copies have ended an episode on the same step, each group cuts its next one short."""
        if rollout.restarted:
            self.waiting = []
        if self.waiting:
            group, *self.waiting = self.waiting
            return group
        horizon, rows = rollout.ended.shape
        phases = max((episode.length for episode in rollout.episodes), default=0) // horizon
        if phases >= FEWEST_PHASES and rollout.ended.sum(1).max() > rows / 2:
            groups = [[copy for copy in range(copies) if copy * phases // copies == phase] for phase in range(phases)]
            self.waiting = groups[1:]
        return []
