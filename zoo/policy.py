"""The Policy contract: all that acting needs, and nothing that learns or touches files."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from zoo.errors import UsageError
from zoo.spaces.spaces import Spaces

Tensors = dict[str, Tensor]

# Inputs beside those of Spaces.layout(). A policy is given the first two only if it has memory.
FIRST = "first"
"""[rows]: true at the start of an episode, where the policy must ignore the memory it is handed."""
LAST_REWARD = "last_reward"
"""[rows]: the reward for the step before."""
JOB = "job"
"""[rows], in training: the environment's index or, when collecting whole episodes, the episode's."""
NOISE = "noise"
"""[rows, outputs], in training: what `ActionHead.noise` gave, which decides the action that is sampled."""


class Decision(NamedTuple):
    """What a policy returns."""

    actions: Tensor
    """[rows, width]. A discrete choice is its index from 0, and a bounded number runs from -1 to 1."""
    memory: Tensors
    """To be passed in at the next step."""
    notes: Tensors
    """Whatever learning needs from this step, such as the logits. The collector keeps it in the rollout."""


class Readout(NamedTuple):
    """What a policy makes of some steps. Each tensor starts [rows, steps]; what the policy lacks is None."""

    choices: list[Tensor]
    """For each discrete element of the action, in order, the log-probability of each of its values."""
    mean: Tensor | None
    """The greedy value of each Box element, where its bounds are ±1."""
    std: Tensor | None
    value: Tensor | None
    """In `value_unit`s, with a last axis for the components of the reward."""
    q_values: Tensor | None
    """In `value_unit`s, and −inf for illegal actions."""
    memory: Tensors
    """After the last step. It may hold more than acting needs, such as a critic's."""


Actor = Callable[[Tensors, Tensors], Decision]
"""Anything that maps inputs and memory to a decision: a policy, or its way of exploring."""


class Policy(nn.Module, ABC):
    """An ordinary torch module that maps a batch of raw observations to actions."""

    members = 1
    """How many behaviours the policy holds, if it is a population. One of them acts."""
    member_noun = "member"
    """What the agent calls one of them, for messages and labels."""
    is_exportable = True
    """Whether acting can be traced to ONNX."""
    reads_reward = False
    """Whether its actions depend on LAST_REWARD, so that `act` should be given the reward."""
    plays_side_by_side = True
    """Whether it can play several episodes at once."""
    can_dream = False
    """Whether `dream` is implemented."""

    _anchor: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        # It follows `.to()`, and is much quicker to ask for its device than the parameters are.
        self.register_buffer("_anchor", torch.zeros(0, device="cpu"), persistent=False)

    @abstractmethod
    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        """Choose actions for a batch of raw inputs."""

    def initial_memory(self, rows: int) -> Tensors:
        """Tensors whose first axis is the row; empty for a policy without memory."""
        return {}

    def actor_for(self, batch: Any) -> Actor | None:
        """What plays in that `EnvBatch` in place of `forward`, for a policy that needs more than tensors."""
        return None

    def inspect(self, inputs: Tensors, memory: Tensors, actions: Tensor) -> Readout:
        """Read [rows, steps] raw inputs as if those `actions` were taken at them, drawing no random numbers.

        `memory` comes from acting or from an earlier readout. Imitation learns through the readout's gradients.
        """
        raise UsageError(f"{type(self).__name__} has no `inspect` method, so it can be neither inspected nor cloned.")

    def value_unit(self, reward_unit: float) -> float:
        """The return that counts as 1 in a readout, given the agent's unit of reward."""
        return reward_unit

    def expect_returns(self, returns: Tensor) -> None:
        """Before imitation: adapt whatever standardises values to these returns, [count, components]."""

    def forget_returns(self) -> None:
        """The task has changed: let the next returns decide how values are standardised."""

    def update_copies(self) -> None:
        """After imitation: set each averaged or target network to the one that it follows."""

    def dream(self, episode: Any) -> Tensors:
        """Labelled videos that the policy makes from the `Rollout` of one episode, each [steps, height, width, 3]."""
        raise NotImplementedError

    @property
    def member(self) -> int:
        """The member that acts."""
        return 0

    def select(self, member: int) -> None:
        """Act with this member from now on."""
        if not 0 <= member < self.members:
            held = f"{self.member_noun}s 0 to {self.members - 1}" if self.members > 1 else "no population"
            raise UsageError(f"There is no {self.member_noun} {member}: this model has {held}.")

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def dtype(self) -> torch.dtype:
        return self._anchor.dtype
