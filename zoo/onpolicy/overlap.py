"""Learning from one batch while the next is collected.

The weights that collect are always exactly one update old. So the result is the same whether the update runs in a
second process or, where that is impossible or not worth it, in this one after the collection.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from zoo.base.assistant import Assistant, AssistantLost
from zoo.nn.encoders import CustomEncoder
from zoo.onpolicy.batch import Batch
from zoo.onpolicy.learner import ActorCriticLearner, shuffling_seed
from zoo.policy import Tensors

WORTHWHILE_STEPS = 50_000
"""A shorter run may be over before a second process has imported torch."""


class Update(NamedTuple):
    batch: Batch
    progress: float
    seed: int


class Learned(NamedTuple):
    weights: Tensors
    learner_state: dict[str, Any]
    metrics: dict[str, float]


def _learn(learner: ActorCriticLearner[Any], update: Update) -> dict[str, float]:
    return learner.learn(learner.recentred(update.batch), update.progress, update.seed)


def _learn_on_copy(learner: ActorCriticLearner[Any], weights: Tensors, state: Any, update: Update) -> Learned:
    learner.policy.load_state_dict(weights)
    learner.load_state_dict(state)
    metrics = _learn(learner, update)
    return Learned(learner.policy.state_dict(), learner.state_dict(), metrics)


class Overlap:
    """Nothing is under way between cycles, so callbacks, evaluations and checkpoints see whole weights."""

    def __init__(self, learner: ActorCriticLearner[Any], steps: int) -> None:
        """For a run of that many steps."""
        self.learner = learner
        self._waiting: Update | None = None
        self._metrics: dict[str, float] = {}
        self._assistant: Assistant | None = None
        if steps >= WORTHWHILE_STEPS and self._can_learn_elsewhere():
            with suppress(AssistantLost):
                self._assistant = Assistant(partial(_learn_on_copy, learner))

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
        learner, update, assistant = self.learner, self._waiting, self._assistant
        if update is None:
            yield
            return
        if assistant and assistant.is_ready and self._can_learn_elsewhere():
            assistant.call(learner.policy.state_dict(), learner.state_dict(), update)
            yield
            with suppress(AssistantLost):
                self._adopt(assistant.result())
                return
            self.close()
        else:
            yield
        self._metrics = _learn(learner, update)

    def _adopt(self, learned: Learned) -> None:
        self.learner.policy.load_state_dict(learned.weights)
        self.learner.load_state_dict(learned.learner_state)
        self._metrics = learned.metrics

    def _can_learn_elsewhere(self) -> bool:
        """A user's encoder or hooks may rely on running here."""
        return self.learner.team.has_idle_core and not any(map(_runs_users_code, self.learner.policy.modules()))

    def close(self) -> None:
        """End the second process, if there is one."""
        if self._assistant:
            self._assistant.close()
        self._assistant = None


def _runs_users_code(module: torch.nn.Module) -> bool:
    has_hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    has_gradient_hooks = any(weight is not None and weight._backward_hooks for weight in module._parameters.values())
    return isinstance(module, CustomEncoder) or bool(has_hooks) or has_gradient_hooks
