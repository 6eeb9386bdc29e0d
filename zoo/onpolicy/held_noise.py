"""Exploration noise that lasts for several steps.

Noise that is drawn anew at every step cancels out in anything with inertia, so its effect on the return is too small
to learn from. Held noise pushes one way for a while. It biases the policy gradient, because a state then says
something about the next action's noise, so a run shortens the hold to one step as it goes.
"""

from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor

from zoo.policy import NOISE, Actor, Decision, Tensors


def held_noise(steps: int, rows: int, size: int, hold: float, device: torch.device) -> Iterator[Tensor]:
    """Endless blocks of uniform numbers, [steps, rows, size]. A row keeps its numbers for `hold` steps on average."""
    latest = None
    while True:
        draws = torch.rand(steps, rows, 1 + size, device=device).clamp_(min=1e-7)
        is_redrawn = draws[..., :1] < 1 / hold
        noise = draws[..., 1:]
        if latest is not None:
            noise[0] = noise[0].where(is_redrawn[0], latest)
        drawn_at, _ = (is_redrawn * torch.arange(steps, device=device)[:, None, None]).cummax(0)
        noise = noise.take_along_dim(drawn_at, 0)
        latest = noise[-1]
        yield noise


class WithNoise:
    """Stands for an actor, and gives it the next step of those blocks."""

    def __init__(self, actor: Actor, noise: Iterator[Tensor]) -> None:
        self.actor = actor
        self._steps = chain.from_iterable(noise)

    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision:
        return self.actor(inputs | {NOISE: next(self._steps)}, memory)
