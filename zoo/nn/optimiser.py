"""Adam, with its gradient and moments each in one flat vector.

For a small network, calling torch costs more than the arithmetic, so one vector is several times faster than a list
of tensors. Processes can also average it in one message, and it avoids torch.optim's two seconds of imports.
The parameters keep their own memory.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from zoo.base.team import ALONE, Team

BETAS = (0.9, 0.999)
EPSILON = 1e-6


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors end to end. A single tensor may come back as a view of itself."""
    return torch._utils._flatten_dense_tensors(tensors)


class FlatAdam:
    """Adam with gradient clipping. `minimise` takes the place of `zero_grad`, `backward` and `step`."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        max_norm: float = 0,
        team: Team = ALONE,
        weight_decay: float = 0,
        betas: tuple[float, float] = BETAS,
    ) -> None:
        """As with torch's optimisers, move the parameters to their device first. A `max_norm` of 0 does not clip.

        `weight_decay` is AdamW's. It spares vectors, such as biases and a Gaussian's deviation.
        """
        self.parameters: list[Tensor] = [parameter for parameter in parameters if parameter.requires_grad]
        self.max_norm = max_norm
        self.team = team
        self.weight_decay = weight_decay
        self._decayed = [parameter for parameter in self.parameters if weight_decay and parameter.ndim > 1]
        self.betas = betas
        self.steps = 0
        self.first = torch.zeros_like(flatten(self.parameters))
        """The moving average of the gradient."""
        self.second = torch.zeros_like(self.first)
        """The moving average of its square."""
        self._denominator = torch.zeros_like(self.first)
        self._first_parts = self.split(self.first)
        self._denominator_parts = self.split(self._denominator)

    def split(self, vector: Tensor) -> list[Tensor]:
        """Views of a flat vector, shaped like the parameters."""
        pieces = vector.split([parameter.numel() for parameter in self.parameters])
        return [piece.view(parameter.shape) for piece, parameter in zip(pieces, self.parameters, strict=True)]

    def minimise(self, loss: Tensor, rate: float) -> Tensor:
        """Take one gradient step on `loss` at the learning rate `rate`. Returns the norm before clipping."""
        return self.descend(self.gradients(loss), rate)

    def gradients(self, loss: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(loss, self.parameters, allow_unused=True, materialize_grads=True)

    @torch.no_grad()
    def descend(self, gradients: Sequence[Tensor], rate: float) -> Tensor:
        """The same step, given a gradient for each parameter."""
        gradient = self.team.mean(flatten(gradients))
        norm = torch.linalg.vector_norm(gradient)
        if self.max_norm:
            gradient = gradient / (norm / self.max_norm).clamp_(min=1)
        self.steps += 1
        if self._decayed:
            torch._foreach_mul_(self._decayed, 1 - rate * self.weight_decay)
        self._step(gradient, rate)
        return norm

    def _step(self, gradient: Tensor, rate: float) -> None:
        step_size = self._update_moments(gradient, rate)
        torch._foreach_addcdiv_(self.parameters, self._first_parts, self._denominator_parts, -step_size)

    def _update_moments(self, gradient: Tensor, rate: float) -> float:
        """Gives what `first / _denominator` is to be multiplied by."""
        first_correction = 1 - self.betas[0] ** self.steps
        second_correction = (1 - self.betas[1] ** self.steps) ** 0.5
        self.first.lerp_(gradient, 1 - self.betas[0])
        self.second.lerp_(gradient.square(), 1 - self.betas[1])
        torch.sqrt(self.second, out=self._denominator).add_(EPSILON * second_correction)
        return rate * second_correction / first_correction

    def forget(self, parameter: nn.Parameter, rows: list[int]) -> None:
        """Clear the moments of some rows of a parameter, after those rows have been replaced."""
        for moments in (self.first, self.second):
            for held, view in zip(self.parameters, self.split(moments), strict=True):
                if held is parameter:
                    view[rows] = 0

    def reset(self) -> None:
        """Start again, as if no step had been taken."""
        self.first.zero_()
        self.second.zero_()
        self.steps = 0

    def state_dict(self) -> dict[str, Any]:
        return {"first": self.first, "second": self.second, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.first.copy_(state["first"])
        self.second.copy_(state["second"])
        self.steps = int(state["steps"])
