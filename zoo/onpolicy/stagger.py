"""Spreads the copies of an environment over the length of an episode.

Copies whose episodes all last equally long stay in step for ever. Each rollout then shows one part of the task only,
such as swinging a pole up or holding it there, and each update forgets the other parts.
"""

from zoo.collect.rollout import Rollout

FEWEST_PHASES = 3
"""An episode that spans fewer rollouts than this is seen nearly whole in each."""


class Stagger:
    def __init__(self) -> None:
        self.waiting: list[list[int]] = []
        """For each of the next rollouts, the copies to restart after it."""

    def copies_to_restart(self, rollout: Rollout, copies: int) -> list[int]:
        """Once most copies have ended an episode on the same step, each group cuts its next one short."""
        if rollout.restarted:
            self.waiting = []
        if self.waiting:
            return self.waiting.pop(0)
        horizon, rows = rollout.ended.shape
        phases = max((episode.length for episode in rollout.episodes), default=0) // horizon
        if phases >= FEWEST_PHASES and rollout.ended.sum(1).max() > rows / 2:
            groups = [[copy for copy in range(copies) if copy * phases // copies == phase] for phase in range(phases)]
            self.waiting = groups[1:]
        return []
