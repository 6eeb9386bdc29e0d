"""A model as its own library had it, once read and before it is fitted to an environment."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gymnasium.spaces import Dict, Space
from torch import Tensor

from zoo.policy import Tensors


class Layer(NamedTuple):
    weight: Tensor
    bias: Tensor


class Stack(NamedTuple):
    """One network."""

    pictures: dict[str, list[Layer]]
    """For each part of the observation that goes through them, three convolutions and a linear layer."""
    layers: list[Layer]
    """The hidden layers and then the output."""

    @property
    def hidden(self) -> list[int]:
        return [len(layer.weight) for layer in self.layers[:-1]]


@dataclass
class Original:
    library: str
    observation: Space[Any]
    action: Space[Any]
    actor: Stack
    settings: dict[str, Any]
    """Those of `ImportedSettings` that the shapes of the networks do not give."""
    critics: list[Stack] = field(default_factory=list)
    noise: Tensors = field(default_factory=dict)
    """Under the names that `ImportedPolicy` gives them."""
    acts_in_bounds: bool = True
    """Whether continuous actions come out from -1 to 1, and not in the environment's units."""
    scales_pictures: bool = True
    was_normalised: str = "unknown"
    """What the file lets slip about `VecNormalize`: no, perhaps, yes or unknown."""
    facts: dict[str, Any] = field(default_factory=dict)
    """For the card."""
    env: str | None = None
    env_args: dict[str, Any] = field(default_factory=dict)


def parts_of(space: Space[Any]) -> dict[str, Any]:
    """A Dict's parts, or any other space under the empty key."""
    return dict(space.spaces) if isinstance(space, Dict) else {"": space}
