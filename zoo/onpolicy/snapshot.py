"""A policy for a worker, which unpickles it. So this module must not import torch."""

from dataclasses import dataclass

from zoo.accelerator.runtime import Snapshot
from zoo.envs.backends.batch import Arrays


@dataclass
class NoisySnapshot:
    policy: Snapshot
    noise: Arrays
    """More inputs, with a first axis for the steps of the horizon."""

    def __call__(self, inputs: Arrays, step: int) -> Arrays:
        outputs = self.policy(inputs | {key: block[step] for key, block in self.noise.items()})
        return {key: array.copy() for key, array in outputs.items()}
