"""Acting in NumPy, for the usual small networks. `ActorCritic.explore` defines it, and tests compare the two.

A simulator leaves the processor's caches cold, and torch runs much code for each call. This takes half the time.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.envs.backends.batch import ACTIONS
from zoo.nn.encoders import runs_users_code
from zoo.nn.layers import MLP
from zoo.nn.normalisers import STANDARD_CLIP
from zoo.onpolicy.numpy_snapshot import NumpySnapshot, relu
from zoo.onpolicy.policy import ActorCritic, Network
from zoo.policy import JOB, Decision, Tensors

LARGEST_PRODUCT = 1 << 18
"""Multiplications. For more at once, NumPy may wake threads of its own, which then spin on the simulators' cores."""
LARGEST_LAYER = 1 << 21
"""Multiplications for all rows. Beyond this, arithmetic costs more than the calls do."""
AGREEMENT = 1e-4
"""The share of the largest output by which rounding may make the two differ."""
_NO_NOISE = np.zeros((1, 1, 1), np.float32)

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


def _snapshot(policy: ActorCritic, rows: int, condition: Tensor | None, offsets: np.ndarray) -> NumpySnapshot:
    actor = policy.actor
    vector = actor.encoder.only_vector()
    assert vector and isinstance(actor.body, MLP)
    key, moments = vector
    groups = _groups(rows, _most_weights(policy))
    layers: list[Any] = [*actor.body.layers, actor.output]
    weights = [np.ascontiguousarray(layer.weight.detach().numpy().T) for layer in layers]
    biases = [layer.bias.detach().numpy() for layer in layers]
    if condition is not None:
        # It is the same at every step, so it amounts to a bias for each row.
        weights[0], condition_weights = np.split(weights[0], [len(moments.mean)])
        conditions = condition.detach().numpy().reshape(groups, rows // groups, -1)
        with np.errstate(all="ignore"):
            biases[0] = biases[0] + conditions @ condition_weights
    return NumpySnapshot(
        key=key,
        mean=moments.mean.numpy(),
        std=moments.scale().numpy(),
        clip=STANDARD_CLIP,
        weights=weights,
        biases=biases,
        activation=_ACTIVATIONS[actor.body.activation],
        groups=groups,
        offsets=offsets,
        is_discrete=not policy.spaces.has_continuous_actions,
    )


def _is_as_built(policy: ActorCritic) -> bool:
    """Whether acting runs our own plain layers, and no module or method of the user's."""
    actor = policy.actor
    if not (policy.is_plain and type(actor) is Network and type(actor.body) is MLP and not actor.core):
        return False
    has_plain_layers = all(
        type(layer) is nn.Linear and layer.bias is not None for layer in [*actor.body.layers, actor.output]
    )
    modules = [policy, *actor.modules(), *policy.head.modules()]
    return has_plain_layers and not any(map(_is_altered, modules)) and not runs_users_code(policy)


def _is_altered(module: nn.Module) -> bool:
    kind = type(module)
    is_ours = kind.__module__.partition(".")[0] in ("zoo", "zoo_agents", "torch")
    has_own_method = any(callable(value) and hasattr(kind, name) for name, value in vars(module).items())
    return has_own_method or not is_ours


@torch.no_grad()
def _agrees(policy: ActorCritic, rows: int) -> bool:
    """Whether both give the same outputs on some inputs. They may not, once the code of a class has been changed."""
    vector = policy.actor.encoder.only_vector()
    assert vector
    key, moments = vector
    noise = torch.randn(rows, len(moments.mean), generator=torch.Generator().manual_seed(0))
    observations = moments.restore(3 * noise)
    expected = policy({key: observations}, {})
    snapshot = _snapshot(policy, rows, expected.notes.get("condition"), _NO_NOISE)
    outputs = snapshot({key: observations.numpy()}, 0)["outputs"]
    expected_outputs = expected.notes["outputs"]
    return bool((torch.from_numpy(outputs) - expected_outputs).abs().max() <= AGREEMENT * expected_outputs.abs().max())


class NumpyActor:
    """Stands for `policy.explore` while the weights, and each row's condition, stay as they are."""

    @staticmethod
    def suits(policy: ActorCritic, rows: int) -> bool:
        if not _is_as_built(policy) or (policy.device.type, policy.dtype) != ("cpu", torch.float32):
            return False
        actor = policy.actor
        reads_one_vector = actor.encoder.only_vector() is not None and not policy.spaces.masked
        is_usual = policy.head.is_plain and actor.body.activation in _ACTIVATIONS and reads_one_vector
        is_small = _most_weights(policy) <= min(LARGEST_PRODUCT, LARGEST_LAYER // rows)
        return is_usual and is_small and _agrees(policy, rows)

    def __init__(self, policy: ActorCritic, noise: Iterator[Tensor]) -> None:
        """`noise` gives blocks of uniform numbers, [steps, rows, outputs]."""
        self.policy = policy
        self.noise = noise
        self._snapshot: NumpySnapshot | None = None
        self._step = 0

    def snapshot(self, inputs: Tensors) -> NumpySnapshot:
        """For the next block of noise."""
        rows = len(inputs[JOB])
        offsets = self.policy.head.offsets(next(self.noise)).numpy()
        return _snapshot(self.policy, rows, self.policy.exploring_condition(inputs), offsets)

    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision:
        if self._snapshot is None or self._step == len(self._snapshot.offsets):
            self._snapshot = self.snapshot(inputs)
            self._step = 0
        key = self._snapshot.key
        outputs = self._snapshot({key: inputs[key].numpy()}, self._step)
        self._step += 1
        return Decision(torch.from_numpy(outputs[ACTIONS]), {}, {"outputs": torch.from_numpy(outputs["outputs"])})
