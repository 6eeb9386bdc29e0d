"""The random numbers from which a rollout's actions are sampled. They are drawn ahead, so that workers can act."""

from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor

from zoo.policy import NOISE, Actor, Decision, Tensors


def uniform_noise(steps: int, rows: int, size: int, device: torch.device) -> Iterator[Tensor]:
    """Endless blocks of numbers between 0 and 1, [steps, rows, size]."""
    while True:
        yield torch.rand(steps, rows, size, device=device).clamp_(min=1e-7)


class WithNoise:
    """Stands for an actor, and gives it the next step of those blocks."""

    def __init__(self, actor: Actor, noise: Iterator[Tensor]) -> None:
        self.actor = actor
        self._steps = chain.from_iterable(noise)

    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision:
        return self.actor(inputs | {NOISE: next(self._steps)}, memory)
