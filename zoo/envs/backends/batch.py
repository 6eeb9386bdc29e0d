"""The one way the collector sees environments, whatever steps them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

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
    finals: Arrays | None
    """The true last observations of the rows that terminated or were truncated, in row order."""
    infos: Mapping[int, Mapping[str, float]]
    """By row, the numbers in those rows' `info`."""


Pilot = Callable[[Arrays, int], tuple[Any, Any]]
"""A policy that a worker can unpickle and run: from inputs and the step's number to actions and a network's outputs."""


class Flown(NamedTuple):
    """What a flight gave. The actions and outputs are [steps, rows, ...]."""

    actions: Any
    outputs: Any
    steps: list[Step]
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

    def drawn_env(self) -> Any:
        """The environment whose `render` shows the first row."""
        raise UsageError(f"The {self.backend} back end cannot draw.")

    @abstractmethod
    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        """Start a seeded episode in each environment named, and give the inputs of all."""

    @abstractmethod
    def send(self, actions: Any, active: Any = None) -> None:
        """Begin a step with a policy's action rows.

        Giving `active` means that the caller restarts finished environments itself; those not marked may stand still.
        """

    @abstractmethod
    def receive(self) -> Step:
        """Finish the step."""

    @property
    def can_defer_reading(self) -> bool:
        """Whether `receive_unread` and `read` may take the place of `receive`, to spare a device the waiting."""
        return False

    def receive_unread(self) -> Any:
        """Finish the step, and give its `inputs`, `rewards` and `flags` without looking at them."""
        return self.receive()

    def read(self, steps: Sequence[Any]) -> list[Step]:
        """Check such steps, and complete them."""
        return list(steps)

    @property
    def can_fly(self) -> bool:
        """Whether `launch`, `advance` and `land` may take the place of `send` and `receive`. See flights.py."""
        return False

    def launch(self, pilot: Pilot, steps: int) -> None:
        """Let the workers take so many steps."""
        raise NotImplementedError

    def advance(self) -> None:
        """Take one of those steps in this process."""
        raise NotImplementedError

    def land(self) -> Flown:
        raise NotImplementedError

    def call_off(self) -> None:
        """Instead of `land`: wait only for the step that the workers are in."""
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
    if step.finals:
        check(step.finals)
    return step
