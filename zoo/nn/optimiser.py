"""Adam, with its gradient and moments each in one flat vector.

For a small network, calling torch costs more than the arithmetic, so one vector is several times faster than a list
of tensors. Processes can also average it in one message, and it avoids torch.optim's two seconds of imports.
The parameters keep their own memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice
from typing import Any

import torch
from torch import Tensor, nn

from zoo.base.team import ALONE, Team

BETAS = (0.9, 0.999)
EPSILON = 1e-6


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


class FlatAdam:
    """Adam with gradient clipping. `minimise` takes the place of `zero_grad`, `backward` and `step`.

    It never changes a parameter whose `requires_grad` is false. If one is frozen or thawed, the moments start afresh.
    """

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
        self._given: list[Tensor] = list(parameters)
        self.max_norm = max_norm
        self.team = team
        self.weight_decay = weight_decay
        self.betas = betas
        self._start(self._requires_grad())

    def _requires_grad(self) -> list[bool]:
        return [parameter.requires_grad for parameter in self._given]

    def _start(self, is_trained: list[bool]) -> None:
        """Make empty moments for these of the given parameters."""
        self._is_trained = is_trained
        self.parameters = list(compress(self._given, is_trained))
        """Those that are not frozen."""
        self._decayed = [parameter for parameter in self.parameters if self.weight_decay and parameter.ndim > 1]
        self._steps = self._given[0].new_zeros((), dtype=torch.int64)
        """A tensor, so that an accelerated step counts too."""
        self.first = self._given[0].new_zeros(sum(parameter.numel() for parameter in self.parameters))
        """The moving average of the gradient."""
        self.second = torch.zeros_like(self.first)
        """The moving average of its square."""

    @property
    def steps(self) -> int:
        return int(self._steps)

    def split(self, vector: Tensor) -> list[Tensor]:
        """Views of a flat vector, shaped like the parameters."""
        pieces = vector.split([parameter.numel() for parameter in self.parameters])
        return [piece.view(parameter.shape) for piece, parameter in zip(pieces, self.parameters, strict=True)]

    def minimise(self, loss: Tensor, rate: float | Tensor) -> Tensor:
        """Take one gradient step on `loss` at the learning rate `rate`. Returns the norm before clipping."""
        (own,) = gradients(loss, [self])
        return self.descend(own, rate)

    @torch.no_grad()
    def descend(self, gradients: Sequence[Tensor], rate: float | Tensor) -> Tensor:
        """The same step, given a gradient for each parameter."""
        self._steps.add_(1)
        if not self.parameters:
            return self.first.new_zeros(())
        gradient = self.team.mean(flatten(gradients))
        norm = torch.linalg.vector_norm(gradient)
        if self.max_norm:
            gradient = gradient / (norm / self.max_norm).clamp_(min=1)
        if self._decayed:
            kept = torch.as_tensor(1 - rate * self.weight_decay, device=gradient.device)
            torch._foreach_mul_(self._decayed, kept)
        torch._foreach_sub_(self.parameters, self.split(self._change(gradient, rate)))
        return norm

    def _change(self, gradient: Tensor, rate: float | Tensor) -> Tensor:
        """What to subtract from the weights."""
        first_correction = 1 - self.betas[0] ** self._steps
        second_correction = (1 - self.betas[1] ** self._steps).sqrt()
        self.first.lerp_(gradient, 1 - self.betas[0])
        self.second.lerp_(gradient.square(), 1 - self.betas[1])
        step_size = rate * second_correction / first_correction
        return self.first / (self.second.sqrt() + EPSILON * second_correction) * step_size

    def forget(self, parameter: nn.Parameter, rows: list[int]) -> None:
        """Clear the moments of some rows of a parameter, after those rows have been replaced."""
        for moments in (self.first, self.second):
            for held, view in zip(self.parameters, self.split(moments), strict=True):
                if held is parameter:
                    view[rows] = 0

    def reset(self) -> None:
        """Start again, as if no step had been taken."""
        self._start(self._requires_grad())

    def _tensors(self) -> dict[str, Tensor]:
        """Those of the state."""
        return {"first": self.first, "second": self.second}

    def state_dict(self) -> dict[str, Any]:
        return self._tensors() | {"steps": self.steps, "is_trained": self._is_trained}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The state of another kind of optimiser, or of other parameters, makes it start afresh."""
        self._start(state.get("is_trained", self._requires_grad()))  # Formats 1 and 2 do not say.
        stored = {name: value for name, value in state.items() if isinstance(value, Tensor)}
        if _shapes(stored) != _shapes(self._tensors()):
            self.reset()
            return
        for name, tensor in self._tensors().items():
            tensor.copy_(stored[name])
        self._steps.fill_(int(state["steps"]))


def gradients(loss: Tensor, optimisers: Sequence[FlatAdam]) -> list[Sequence[Tensor]]:
    """From one backward pass: for each optimiser, the gradient of each of its `parameters`."""
    for optimiser in optimisers:
        if optimiser._requires_grad() != optimiser._is_trained:
            optimiser.reset()
    weights = [weight for optimiser in optimisers for weight in optimiser.parameters]
    reads_only_frozen = not loss.requires_grad and not all(all(optimiser._is_trained) for optimiser in optimisers)
    if reads_only_frozen or not weights:
        found: Iterator[Tensor] = map(torch.zeros_like, weights)
    else:
        found = iter(torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True))
    return [list(islice(found, len(optimiser.parameters))) for optimiser in optimisers]


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
