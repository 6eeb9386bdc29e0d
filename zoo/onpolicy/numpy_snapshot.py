"""A plain policy as NumPy arrays. Workers unpickle it, so this module must not import torch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo.envs.backends.batch import ACTIONS, Arrays


def relu(values: np.ndarray) -> np.ndarray:
    return np.maximum(values, 0)


@dataclass(frozen=True)
class NumpySnapshot:
    key: str
    mean: np.ndarray
    std: np.ndarray
    clip: float
    weights: list[np.ndarray]
    """[inputs, outputs] for each layer."""
    biases: list[np.ndarray]
    activation: Callable[[np.ndarray], np.ndarray]
    groups: int
    """The rows are multiplied in this many equal groups."""
    offsets: np.ndarray
    """[steps, rows, outputs]: the noise that is added to the outputs."""
    is_discrete: bool

    def __call__(self, inputs: Arrays, step: int) -> Arrays:
        with np.errstate(all="ignore"):  # As in torch. A run that diverges is reported after its update.
            outputs = self._outputs(inputs[self.key])
            noisy = outputs + self.offsets[step]
        actions = noisy.argmax(-1, keepdims=True).astype(np.float32) if self.is_discrete else noisy
        return {ACTIONS: actions, "outputs": outputs}

    def _outputs(self, observations: np.ndarray) -> np.ndarray:
        standardised = (observations - self.mean) / self.std
        values = np.minimum(np.maximum(standardised, -self.clip), self.clip)  # Quicker than `np.clip`.
        values = values.reshape(self.groups, -1, len(self.mean))
        for layer, weights in enumerate(self.weights):
            if layer:
                values = self.activation(values)
            values = values @ weights + self.biases[layer]
        return values.reshape(len(observations), -1)
