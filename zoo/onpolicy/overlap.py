"""Learning from one batch while the next is collected.

The weights that collect are always exactly one update old. So the result is the same whether the update runs in a
second process or, where that is impossible or not worth it, in this one after the collection.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from zoo.onpolicy.batch import Batch
from zoo.onpolicy.delegate import Delegate
from zoo.onpolicy.learner import ActorCriticLearner, shuffling_seed


class Update(NamedTuple):
    batch: Batch
    progress: float
    seed: int


def _learn(learner: ActorCriticLearner[Any], update: Update) -> dict[str, float]:
    return learner.learn(learner.recentred(update.batch), update.progress, update.seed)


class Overlap:
    """Nothing is under way between cycles, so callbacks, evaluations and checkpoints see whole weights."""

    def __init__(self, learner: ActorCriticLearner[Any], steps: int) -> None:
        """For a run of that many steps."""
        self.learner = learner
        self.delegate = Delegate(partial(_learn, learner), [learner.policy, learner], learner.team, steps)
        self._waiting: Update | None = None
        self._metrics: dict[str, float] = {}

    def learn(self, batch: Batch, progress: float, is_last: bool) -> dict[str, float]:
        """Keep a batch for the next collection, and give the latest update's metrics.

        The first and the last batch of a run are also learned from at once, so every cycle has an update.
        """
        if self._waiting is None or is_last:
            self._metrics = _learn(self.learner, Update(batch, progress, shuffling_seed()))
        self._waiting = Update(batch, progress, shuffling_seed())
        return self._metrics

    @contextmanager
    def learning(self) -> Iterator[None]:
        """The policy stays as it is during the block. Afterwards it has learned from the batch that was waiting."""
        finish = self._waiting and self.delegate.start(self._waiting)
        yield
        if finish:
            self._metrics = finish()
