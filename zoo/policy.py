"""The Policy contract: all that acting needs, and nothing that learns or touches files."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from zoo.errors import UsageError
from zoo.nn.module import Module
from zoo.spaces.spaces import Spaces

if TYPE_CHECKING:
    from zoo.collect.rollout import Rollout

Tensors = dict[str, Tensor]

# Inputs beside those of Spaces.layout(). A policy is given the first two only if it has memory.
FIRST = "first"
"""[rows]: true at the start of an episode, where the policy must ignore the memory it is handed."""
LAST_REWARD = "last_reward"
JOB = "job"
"""[rows], in training: the environment's index or, when collecting whole episodes, the episode's."""


class Decision(NamedTuple):
    actions: Tensor
    """[rows, width], in the flat form that zoo.actions describes."""
    memory: Tensors
    notes: Tensors
    """Whatever learning needs from this moment; the collector keeps it."""


Actor = Callable[[Tensors, Tensors], Decision]


class Policy(Module, ABC):
    members = 1
    """How many behaviours the policy holds. A population has one for each gene."""
    is_exportable = True
    """Whether acting can be traced to ONNX."""
    can_dream = False

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces

    @abstractmethod
    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        """Choose for a batch of raw inputs."""

    def initial_memory(self, rows: int) -> Tensors:
        """Tensors whose first axis is the row; empty for a policy without memory."""
        return {}

    def dream(self, episode: "Rollout") -> Tensors:
        """If `can_dream`: labelled films of one episode, each [steps, height, width, 3] in bytes."""
        raise NotImplementedError

    @property
    def member(self) -> int:
        """The one that acts."""
        return 0

    def select(self, member: int) -> None:
        if not 0 <= member < self.members:
            held = f"genes 0 to {self.members - 1}" if self.members > 1 else "no population"
            raise UsageError(f"There is no gene {member}: this model has {held}.")

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
