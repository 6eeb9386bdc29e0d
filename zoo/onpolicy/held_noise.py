"""Exploration noise that lasts for several steps.

Noise that is drawn anew at every step cancels out in anything with inertia, so its effect on the return is too small
to learn from. Held noise pushes one way for a while. It biases the policy gradient, because a state then says
something about the next action's noise, so a run shortens the hold to one step as it goes.
"""

import torch
from torch import Tensor

from zoo.policy import JOB, NOISE, Actor, Decision, Tensors


class HeldNoise:
    """Stands for an actor, and gives it each row's noise. A row keeps that for `hold` steps on average."""

    def __init__(self, actor: Actor, size: int, hold: float) -> None:
        self.actor = actor
        self.size = size
        self.hold = hold
        self._noise: Tensor | None = None

    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision:
        jobs = inputs[JOB]
        draws = torch.rand(len(jobs), 1 + self.size, device=jobs.device).clamp_(min=1e-7)
        noise = draws[:, 1:]
        if self._noise is not None:
            is_redrawn = draws[:, :1] < 1 / self.hold
            noise = noise.where(is_redrawn, self._noise)
        self._noise = noise
        return self.actor(inputs | {NOISE: noise}, memory)
