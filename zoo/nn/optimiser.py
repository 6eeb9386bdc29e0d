"""Adam on one flat vector.

A small network's step is all dispatch and no arithmetic, so one vector is several times faster than a list of
tensors, and averages across processes in one message. It also avoids torch.optim's two seconds of imports.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from zoo.base.team import ALONE, Team

BETAS = (0.9, 0.999)
EPSILON = 1e-6


class FlatAdam:
    def __init__(self, parameters: Iterable[nn.Parameter], max_norm: float = 0, team: Team = ALONE) -> None:
        """The parameters become views of the vector, so move them to their device first."""
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.max_norm, self.team = max_norm, team
        self.weights = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        for parameter, view in zip(self.parameters, self._views(self.weights), strict=True):
            parameter.data = view
        self.first, self.second = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.steps = 0

    def _views(self, vector: Tensor) -> list[Tensor]:
        pieces = vector.split([parameter.numel() for parameter in self.parameters])
        return [piece.view_as(parameter) for piece, parameter in zip(pieces, self.parameters, strict=True)]

    def minimise(self, loss: Tensor, rate: float) -> Tensor:
        """One step down `loss`. Returns the gradient's norm before clipping; nothing is read back from the device."""
        gradients = torch.autograd.grad(loss, self.parameters, allow_unused=True, materialize_grads=True)
        gradient = self.team.mean(torch._utils._flatten_dense_tensors(gradients))
        norm = torch.linalg.vector_norm(gradient)
        if self.max_norm:
            gradient = gradient / (norm / self.max_norm).clamp_(min=1)
        self.steps += 1
        self._step(gradient, rate)
        return norm

    def _step(self, gradient: Tensor, rate: float) -> None:
        first_share, second_root = 1 - BETAS[0] ** self.steps, (1 - BETAS[1] ** self.steps) ** 0.5
        self.first.lerp_(gradient, 1 - BETAS[0])
        self.second.lerp_(gradient.square(), 1 - BETAS[1])
        denominator = self.second.sqrt().add_(EPSILON * second_root)
        self.weights.addcdiv_(self.first, denominator, value=-rate * second_root / first_share)

    def forget(self, parameter: nn.Parameter, rows: list[int]) -> None:
        """Clear the moments of rows that now hold something else."""
        for moments in (self.first, self.second):
            for held, view in zip(self.parameters, self._views(moments), strict=True):
                if held is parameter:
                    view[rows] = 0

    def state_dict(self) -> dict[str, Any]:
        return {"first": self.first, "second": self.second, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.first.copy_(state["first"])
        self.second.copy_(state["second"])
        self.steps = int(state["steps"])
