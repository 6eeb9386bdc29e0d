"""The random numbers from which a rollout's actions are sampled. They are drawn ahead, so that workers can act."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor

from zoo.accelerator.step import Accelerated
from zoo.envs.backends.batch import ACTIONS, PolicySnapshot
from zoo.onpolicy.snapshot import NoisySnapshot
from zoo.policy import NOISE, Decision, Tensors


def uniform_noise(steps: int, rows: int, size: int, device: torch.device) -> Iterator[Tensor]:
    """Endless blocks of numbers between 0 and 1, [steps, rows, size]."""
    while True:
        yield torch.rand(steps, rows, size, device=device).clamp_(min=1e-7)


class WithNoise:
    """Stands for an actor during one rollout, and gives it the next step of such blocks."""

    def __init__(self, actor: Accelerated[[Tensors, Tensors], Decision], noise: Iterator[Tensor]) -> None:
        self.actor = actor
        self._first_block = next(noise)
        self._steps = chain(self._first_block, chain.from_iterable(noise))

    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision:
        return self.actor(inputs | {NOISE: next(self._steps)}, memory)

    def for_workers(self, inputs: Tensors) -> PolicySnapshot | None:
        noise = self._first_block
        if not (snapshot := self.actor.snapshot(len(noise), inputs | {NOISE: noise[0]}, {})):
            return None
        actions, _, notes = snapshot.results
        return NoisySnapshot(replace(snapshot, results={ACTIONS: actions, **notes}), {NOISE: noise.numpy()})
