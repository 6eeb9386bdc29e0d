"""Acting in NumPy, for the usual small networks. `ActorCritic.explore` defines it, and tests compare the two.

A simulator leaves the processor's caches cold, and torch runs much code for each call. This takes half the time.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from zoo.collect.collector import PilotingActor
from zoo.nn.encoders import runs_users_code
from zoo.nn.layers import MLP
from zoo.nn.normalisers import STANDARD_CLIP
from zoo.onpolicy.numpy_pilot import NumpyPilot, relu
from zoo.onpolicy.policy import ActorCritic
from zoo.policy import JOB, Decision, Tensors

LARGEST_PRODUCT = 1 << 18
"""Multiplications. For more at once, NumPy may wake threads of its own, which then spin on the simulators' cores."""
LARGEST_LAYER = 1 << 21
"""Multiplications for all rows. Beyond this, arithmetic costs more than the calls do."""

_ACTIVATIONS: dict[Callable[[Tensor], Tensor], Callable[[np.ndarray], np.ndarray]] = {
    torch.relu: relu,
    torch.tanh: np.tanh,
}


def _most_weights(policy: ActorCritic) -> int:
    return max(weights.numel() for weights in policy.actor.parameters())


def _groups(rows: int, weights: int) -> int:
    """The fewest equal groups of rows that keep each product small."""
    return next(
        count for count in range(1, rows + 1) if not rows % count and rows // count * weights <= LARGEST_PRODUCT
    )


def _pilot(policy: ActorCritic, rows: int, condition: Tensor | None, offsets: np.ndarray) -> NumpyPilot:
    actor = policy.actor
    vector = actor.encoder.only_vector()
    assert vector and isinstance(actor.body, MLP)
    key, moments = vector
    groups = _groups(rows, _most_weights(policy))
    parameters = [values.detach().numpy() for values in (*actor.body.parameters(), *actor.output.parameters())]
    weights = [np.ascontiguousarray(matrix.T) for matrix in parameters[0::2]]
    biases = parameters[1::2]
    if condition is not None:
        # It is the same at every step, so it amounts to a bias for each row.
        weights[0], condition_weights = np.split(weights[0], [len(moments.mean)])
        conditions = condition.detach().numpy().reshape(groups, rows // groups, -1)
        with np.errstate(all="ignore"):
            biases[0] = biases[0] + conditions @ condition_weights
    return NumpyPilot(
        key=key,
        mean=moments.mean.numpy(),
        std=moments.std.numpy(),
        clip=STANDARD_CLIP,
        weights=weights,
        biases=biases,
        activation=_ACTIVATIONS[actor.body.activation],
        groups=groups,
        offsets=offsets,
        is_discrete=not policy.spaces.has_continuous_actions,
    )


def greedy_pilot(policy: ActorCritic, rows: int) -> NumpyPilot:
    """Stands for a policy that suits `NumpyActor`, with `deterministic=True`. Every step is its step 0."""
    inputs = {key: torch.zeros(rows, *shape) for key, (shape, _) in policy.spaces.layout().items()}
    condition = policy(inputs, {}).notes.get("condition")
    return _pilot(policy, rows, condition, offsets=np.zeros((1, 1, 1), np.float32))


class NumpyActor(PilotingActor):
    """Stands for `policy.explore` while the weights, and each row's condition, stay as they are."""

    @staticmethod
    def suits(policy: ActorCritic, rows: int) -> bool:
        actor = policy.actor
        is_plain_network = type(actor.body) is MLP and actor.body.activation in _ACTIVATIONS and not actor.core
        reads_one_vector = actor.encoder.only_vector() is not None and not policy.spaces.masked
        is_usual = policy.is_plain and policy.head.is_plain and is_plain_network and reads_one_vector
        if not is_usual or runs_users_code(policy) or (policy.device.type, policy.dtype) != ("cpu", torch.float32):
            return False
        return _most_weights(policy) <= min(LARGEST_PRODUCT, LARGEST_LAYER // rows)

    def __init__(self, policy: ActorCritic, noise: Iterator[Tensor]) -> None:
        """`noise` gives blocks of uniform numbers, [steps, rows, outputs]."""
        self.policy = policy
        self.noise = noise
        self._pilot: NumpyPilot | None = None
        self._step = 0

    def pilot(self, inputs: Tensors) -> NumpyPilot:
        """For the next block of noise."""
        rows = len(inputs[JOB])
        offsets = self.policy.head.offsets(next(self.noise)).numpy()
        return _pilot(self.policy, rows, self.policy.exploring_condition(inputs), offsets)

    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision:
        if self._pilot is None or self._step == len(self._pilot.offsets):
            self._pilot = self.pilot(inputs)
            self._step = 0
        key = self._pilot.key
        actions, outputs = self._pilot({key: inputs[key].numpy()}, self._step)
        self._step += 1
        return self.decision(actions, outputs)
