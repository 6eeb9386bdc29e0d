"""What the logged controller tends to do, and so which actions a log has anything to say about."""

import torch
from torch import Tensor, nn

from zoo.logs.steps import Ensemble, Steps, fit, in_pieces
from zoo.nn.heads import one_hot

UPDATES = 2500
MINIBATCH = 256
LEAST_CHANCE = 0.002
LEAST_EXAMPLES = 50
"""A discrete action is supported if, at its chance in this state, a log of this size would hold this many."""
TAIL = 0.02
"""A Box action is supported between this quantile of the logged ones and its opposite."""
LEAST_SURPRISES = 0.015
LEAST_DEVIATION = 0.08


class Behaviour(nn.Module):
    """The chance of each choice, or three quantiles of Box actions."""

    def __init__(self, steps: Steps, features: Tensor, choices: int) -> None:
        super().__init__()
        self.choices = choices
        self.least_chance = max(LEAST_CHANCE, LEAST_EXAMPLES / steps.count)
        self.network = Ensemble(1, [features.shape[1], 64, 64, choices or 3 * steps.actions.shape[1]])

        def draw() -> tuple[Tensor, Tensor]:
            rows = torch.randint(steps.count, (MINIBATCH,))
            return features[rows], steps.actions[rows]

        # With more passes over a small log, it would learn each random action by heart.
        fit(self, self._loss, draw, min(UPDATES, 100 + 20 * steps.count // MINIBATCH), 1e-2)
        self.requires_grad_(False)
        rows = torch.arange(0, steps.count, 1 + steps.count // 50_000)
        self.has_variety = self._has_variety(features[rows], steps.actions[rows])

    def _loss(self, features: Tensor, actions: Tensor) -> Tensor:
        outputs = self.network(features)[0]
        if self.choices:
            return -(outputs.log_softmax(-1) * one_hot(actions, self.choices)).sum(-1).mean()
        errors = [actions - quantile for quantile in outputs.chunk(3, -1)]
        losses = [share * error + (-error).relu() for share, error in zip((0.5, TAIL, 1 - TAIL), errors, strict=True)]
        return torch.stack(losses).mean()

    def _has_variety(self, features: Tensor, actions: Tensor) -> bool:
        """Whether it takes different actions in states that are alike."""
        outputs = in_pieces(lambda rows: self.network(features[rows])[0], len(features))
        if self.choices:
            chances = outputs.softmax(-1)
            is_surprise = chances.gather(1, actions.long())[:, 0] < 0.5 * chances.amax(1)
            is_unsure = chances.amax(1) < 0.6
            return bool(is_surprise.float().mean() > LEAST_SURPRISES or is_unsure.float().mean() > 0.3)
        errors = (actions - outputs[:, : actions.shape[1]]).abs()
        return bool((errors.quantile(0.9, 0) > LEAST_DEVIATION).any())

    def support(self, features: Tensor, only_usual: bool) -> Tensor:
        """Whether each choice is supported, or the lowest and then the highest Box actions that are."""
        outputs = self.network(features)[0]
        if self.choices:
            chances = outputs.softmax(-1)
            most = chances.amax(-1, keepdim=True)
            return chances >= (most if only_usual else (0.5 * most).clamp(max=self.least_chance))
        median, lowest, highest = outputs.chunk(3, -1)
        return torch.cat([median, median] if only_usual else [lowest, highest], -1)
