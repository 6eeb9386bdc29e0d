"""The one way the collector sees environments, whatever steps them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo.envs.sources.base import OpenCopy
from zoo.envs.task import Task
from zoo.errors import UsageError
from zoo.spaces.checks import ValueCheck, require_finite_rewards
from zoo.spaces.spaces import Spaces

Arrays = dict[str, Any]
"""Named NumPy arrays or torch tensors, with a row for each agent of each environment."""

# An environment's methods for state of its own.
GET_STATE = "get_env_state"
SET_STATE = "set_env_state"

# The rows of Step.flags.
TERMINATED, TRUNCATED, VALID, FRESH = range(4)


class Step(NamedTuple):
    """What a step gave. The arrays belong to the caller: nothing overwrites them later."""

    inputs: Arrays
    """What to act on next; where FRESH is set, the start of a new episode."""
    rewards: Any
    """[rows, reward size]"""
    flags: Any
    """[4, rows]. VALID is false where no real transition took place: an idle row, a reset, an agent that has left."""
    finals: Arrays
    """The true last observations of the rows that terminated or were truncated, in row order. Empty if none did."""
    infos: Sequence[Mapping[str, float]]
    """For each of those rows, the numbers in its `info`."""


class Outcomes(NamedTuple):
    """What some steps gave beside their inputs. Rewards and flags are stacked, and finals and infos are in sequence."""

    rewards: Any
    flags: Any
    finals: Arrays
    infos: Sequence[Mapping[str, float]]


ACTIONS = "actions"
PolicySnapshot = Callable[[Arrays, int], Arrays]
"""A policy that a worker can unpickle and run without torch.

It maps every row's inputs, as `Spaces.layout` names them, and the step's number in the horizon to new NumPy arrays
with as many rows: `ACTIONS`, and whatever notes learning needs.
"""


class Chunk(NamedTuple):
    """A horizon that was taken with a snapshot. Its inputs and outputs are [steps, rows, ...]."""

    inputs: Arrays
    """Those after each step."""
    outputs: Arrays
    outcomes: Outcomes
    acting_seconds: float


class PerCopy(NamedTuple):
    """An argument of `call` that differs between environments. If there are too few values, they repeat."""

    values: Sequence[Any]


class EnvBatch(ABC):
    """Environments that step together and start their next episode by themselves."""

    backend: str
    size: int
    restarts_singly = True
    """Whether `restart` can start one environment on a seed of its own; if not, it takes all or none."""
    shared: OpenCopy | None = None
    """The environment that it takes turns on with others, if there is only one."""

    @property
    def was_interrupted(self) -> bool:
        """Whether its episodes were lost since it last restarted them, as when someone else used its environment."""
        return self.shared is not None and self.shared.last_user != id(self)

    def await_start(self) -> None:  # noqa: B027  Most batches are ready once they are made.
        """Workers start while this process does other things. The first use waits for them too."""

    @property
    def has_workers(self) -> bool:
        """Whether some of its environments are in other processes, which have their own copy of every variable."""
        return False

    def leave_workers(self) -> None:  # noqa: B027
        """Make those environments again in this process. Their episodes are lost."""

    def take_turn(self) -> None:
        if self.shared:
            self.shared.last_user = id(self)

    def first_env(self) -> Any:
        """The environment of the first row, to draw or to look at."""
        raise UsageError(f"The {self.backend} back end cannot draw.")

    @abstractmethod
    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        """Start a seeded episode in each environment named, and give the inputs of all."""

    @abstractmethod
    def step(self, actions: Any, active: Any = None) -> Step:
        """Step with a policy's action rows. Without `active`, the finals and infos are to be read from `gather`.

        With it, only the environments that it marks take a valid step, and the caller restarts those that finish.
        """

    def gather(self, steps: Sequence[Step]) -> Outcomes:
        """What a horizon's steps gave. A batch on a device first looks at them here."""
        return outcomes_of(steps)

    @property
    def acts_in_workers(self) -> bool:
        """Whether it has `roll_out`, and that is quicker than calling `step`."""
        return False

    def roll_out(self, snapshot: PolicySnapshot, horizon: int, check: Callable[[], None]) -> Chunk:
        """Take a whole horizon. `check` runs before every step, and may raise to stop early."""
        raise NotImplementedError

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Call a method of every environment."""
        raise UsageError(f"The {self.backend} back end cannot call into environments. Use backend='gymnasium'.")

    def get_states(self) -> list[Any]:
        """What each environment wants a checkpoint to keep."""
        return self.call(GET_STATE, (), {})

    def set_states(self, states: Sequence[Any]) -> None:
        self.call(SET_STATE, (PerCopy(states),), {})

    @abstractmethod
    def close(self) -> None: ...


def spread(jobs: int, size: int) -> list[int]:
    """The index of an environment for each job, spaced evenly so that even a few jobs keep all processes busy.

    With more jobs than environments, indices repeat.
    """
    return [job * size // jobs for job in range(jobs)]


def step_check(task: Task, spaces: Spaces) -> ValueCheck:
    """Several of Gymnasium's own environments pass their bounds a little, and a user can do nothing about that."""
    return ValueCheck(spaces.observation_leaves + spaces.state_leaves, checks_boxes=not task.source.is_library)


def checked(step: Step, check: ValueCheck) -> Step:
    require_finite_rewards(step.rewards)
    check(step.inputs)
    check(step.finals)
    return step


def has_ended(flags: Any) -> Any:
    """Terminated or truncated, from the flags of one step or of several."""
    return flags[..., TERMINATED, :] | flags[..., TRUNCATED, :]


def outcomes_of(steps: Sequence[Step]) -> Outcomes:
    finals = [step.finals for step in steps if step.finals]
    keys = finals[0] if finals else ()
    return Outcomes(
        rewards=np.stack([step.rewards for step in steps]),
        flags=np.stack([step.flags for step in steps]),
        finals={key: np.concatenate([final[key] for final in finals]) for key in keys},
        infos=[info for step in steps for info in step.infos],
    )
