from collections.abc import Iterable

import torch
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.nn.optimiser import FlatAdam, flatten
from zoo_agents.wm_ppo.settings import WorldModelSettings


class FlatAdoptAtan2(FlatAdam):
    """AdoptAtan2's step in place of Adam's, on a flat copy of the weights."""

    def __init__(self, parameters: Iterable[nn.Parameter], settings: WorldModelSettings, team: Team) -> None:
        self.settings = settings
        super().__init__(parameters, settings.max_grad_norm, team, settings.weight_decay)

    def _start(self, is_trained: list[bool]) -> None:
        from adam_atan2_pytorch import AdoptAtan2

        super()._start(is_trained)
        settings = self.settings
        self.weights = torch.zeros_like(self.first)
        self.start = torch.zeros_like(self.first)
        """The first weights, which the regenerative term pulls towards."""
        self.inner = AdoptAtan2(
            [self.weights],
            lr=settings.learning_rate or 1.0,  # It only scales the regenerative pull, and may not be 0.
            regen_reg_rate=settings.regenerative_rate,
            cautious_factor=settings.cautious_factor,
        )

    def _step(self, gradient: Tensor, rate: float) -> None:
        self.weights.copy_(flatten(self.parameters))
        if self.steps == 1:
            self.start.copy_(self.weights)
            self.second.copy_(gradient.square())
        state = {"steps": self.steps - 1, "m": self.first, "v": self.second, "param_init": self.start}
        self.inner.state[self.weights] = state
        self.inner.param_groups[0]["lr"] = rate
        self.weights.grad = gradient
        self.inner.step()
        torch._foreach_copy_(self.parameters, self.split(self.weights))

    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors() | {"start": self.start}
