"""A model as its own library had it, once read and before it is fitted to an environment."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Space
from torch import Tensor

from zoo.policy import Tensors
from zoo_agents.imported.pickles import as_array, as_dict

Parts = dict[str, np.ndarray]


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


class LastObservation(NamedTuple):
    """No field of a zip says whether it was trained inside `VecNormalize`, but this one lets it slip."""

    seen: Parts | None = None
    """As the model saw it."""
    raw: Parts | None = None
    """With `VecNormalize`: off policy, the same before normalising; on policy, the first of the run.
    Without: off policy, the observation of the step before; on policy, None."""
    is_off_policy: bool = False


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
    last_observation: LastObservation = field(default_factory=LastObservation)
    facts: dict[str, Any] = field(default_factory=dict)
    """For the card."""
    env: str | None = None
    env_args: dict[str, Any] = field(default_factory=dict)


def parts_of(space: Space[Any]) -> dict[str, Any]:
    """A Dict's parts, or any other space under the empty key."""
    return dict(space.spaces) if isinstance(space, Dict) else {"": space}


def real_parts(pickled: Any, space: Space[Any]) -> Parts:
    """The parts of a pickled observation that hold real numbers. Empty if it cannot be read."""
    keys = [key for key, part in parts_of(space).items() if isinstance(part, Box) and part.dtype != np.uint8]
    try:
        return {key: as_array(as_dict(pickled)[key] if key else pickled).astype(float) for key in keys}
    except (ValueError, LookupError):
        return {}
