"""Exploration noise that lasts for several steps.

Noise that is drawn anew at every step cancels out in anything with inertia, so its effect on the return is too small
to learn from. Correlated noise pushes one way for a while. It biases the policy gradient, because a state then says
something about the next action's noise, so a run shortens the hold to one step as it goes.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from zoo.agent import Budget
from zoo.onpolicy.aid import Aid


def correlated(blocks: Iterator[Tensor], hold: float) -> Iterator[Tensor]:
    """Blocks of [steps, rows, size] in which a row keeps its numbers for `hold` steps on average."""
    latest = None
    for noise in blocks:
        is_redrawn = torch.rand_like(noise[..., :1]) < 1 / hold
        if latest is not None:
            noise[0] = noise[0].where(is_redrawn[0], latest)
        drawn_at, _ = (is_redrawn * torch.arange(len(noise), device=noise.device)[:, None, None]).cummax(0)
        held = noise.take_along_dim(drawn_at, 0)
        latest = held[-1]
        yield held


class CorrelatedNoise(Aid):
    def change_noise(self, noise: Iterator[Tensor], budget: Budget) -> Iterator[Tensor]:
        return correlated(noise, 1 + (self.agent.settings.noise_hold - 1) * (1 - budget.progress))
