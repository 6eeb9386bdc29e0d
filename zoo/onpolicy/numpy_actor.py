"""Exploring in NumPy, for the usual small networks. `ActorCritic.explore` defines it, and tests compare the two.

A simulator leaves the processor's caches cold, and torch runs much code for each call. This takes half the time.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from zoo.nn.encoders import runs_users_code
from zoo.nn.layers import MLP
from zoo.nn.normalisers import STANDARD_CLIP
from zoo.onpolicy.policy import ActorCritic
from zoo.policy import Decision, Tensors

MOST_MULTIPLICATIONS = 1 << 18
"""For a larger product, NumPy may wake threads of its own, which then spin on the simulators' cores."""

_ACTIVATIONS: dict[Callable[[Tensor], Tensor], Callable[[np.ndarray], np.ndarray]] = {
    torch.relu: lambda values: np.maximum(values, 0),
    torch.tanh: np.tanh,
}


class NumpyActor:
    """Stands for `policy.explore` while the weights, and each row's condition, stay as they are."""

    @staticmethod
    def suits(policy: ActorCritic, rows: int) -> bool:
        actor = policy.actor
        is_plain_network = type(actor.body) is MLP and actor.body.activation in _ACTIVATIONS and not actor.core
        reads_one_vector = actor.encoder.only_vector() is not None and not policy.spaces.masked
        is_usual = policy.is_plain and policy.head.is_plain and is_plain_network and reads_one_vector
        if not is_usual or runs_users_code(policy) or (policy.device.type, policy.dtype) != ("cpu", torch.float32):
            return False
        return rows * max(weights.numel() for weights in actor.parameters()) <= MOST_MULTIPLICATIONS

    def __init__(self, policy: ActorCritic, noise: Iterator[Tensor]) -> None:
        """`noise` gives blocks of uniform numbers, [steps, rows, outputs]."""
        self.policy = policy
        actor = policy.actor
        vector = actor.encoder.only_vector()
        assert vector and isinstance(actor.body, MLP)
        self._key, moments = vector
        self._mean = moments.mean.numpy()
        self._std = moments.std.numpy()
        parameters = [values.detach().numpy() for values in (*actor.body.parameters(), *actor.output.parameters())]
        self._weights = [np.ascontiguousarray(weights.T) for weights in parameters[0::2]]
        self._biases = parameters[1::2]
        self._activation = _ACTIVATIONS[actor.body.activation]
        self._offsets = (offsets for block in noise for offsets in policy.head.offsets(block).numpy())
        self._is_discrete = not policy.spaces.has_continuous_actions

    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision:
        observations = inputs[self._key].numpy()
        if len(self._weights[0]) > observations.shape[1]:
            self._fold_condition(inputs)
        with np.errstate(all="ignore"):  # As in torch. A run that diverges is reported after its update.
            outputs = self._outputs(observations)
            noisy = outputs + next(self._offsets)
        actions = noisy.argmax(-1, keepdims=True).astype(np.float32) if self._is_discrete else noisy
        return Decision(torch.from_numpy(actions), memory, {"outputs": torch.from_numpy(outputs)})

    def _fold_condition(self, inputs: Tensors) -> None:
        """It is the same at every step, so it amounts to a bias for each row."""
        condition = self.policy.exploring_condition(inputs)
        assert condition is not None
        self._weights[0], condition_weights = np.split(self._weights[0], [len(self._mean)])
        self._biases[0] = self._biases[0] + condition.detach().numpy().dot(condition_weights)

    def _outputs(self, observations: np.ndarray) -> np.ndarray:
        standardised = (observations - self._mean) / self._std
        values = np.minimum(np.maximum(standardised, -STANDARD_CLIP), STANDARD_CLIP)  # Quicker than `clip`.
        for layer, weights in enumerate(self._weights):
            if layer:
                values = self._activation(values)
            values = values.dot(weights) + self._biases[layer]
        return values
