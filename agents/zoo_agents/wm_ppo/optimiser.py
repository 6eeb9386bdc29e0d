from collections.abc import Iterable

import torch
from torch import Tensor, nn

from zoo.accelerator import plain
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
        self.weights.grad = torch.zeros_like(self.first)
        self.rate = self.first.new_zeros(())
        self.start = torch.zeros_like(self.first)
        """The first weights, which the regenerative term pulls towards."""
        self.inner = AdoptAtan2(
            [self.weights],
            lr=settings.learning_rate or 1.0,  # It only scales the regenerative pull, and may not be 0.
            regen_reg_rate=settings.regenerative_rate,
            cautious_factor=settings.cautious_factor,
        )

    def _change(self, gradient: Tensor, rate: float | Tensor) -> Tensor:
        assert self.weights.grad is not None
        before = flatten(self.parameters)
        self.weights.copy_(before)
        self.weights.grad.copy_(gradient)
        self.rate.fill_(rate)
        self._step_inner()
        return before - self.weights

    @plain
    def _step_inner(self) -> None:
        assert self.weights.grad is not None
        if self.steps == 1:
            self.start.copy_(self.weights)
            self.second.copy_(self.weights.grad.square())
        state = {"steps": self.steps - 1, "m": self.first, "v": self.second, "param_init": self.start}
        self.inner.state[self.weights] = state
        self.inner.param_groups[0]["lr"] = float(self.rate)
        self.inner.step()

    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors() | {"start": self.start}
