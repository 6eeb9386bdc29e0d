"""The Agent contract. A subclass supplies a policy and one cycle; training, acting and saving are written here."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from gymnasium.spaces import Dict
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from zoo.base.seeding import derive
from zoo.base.team import Team, initialising, resolve_device
from zoo.collect.collector import Collector
from zoo.collect.player import Player
from zoo.collect.rollout import Rollout
from zoo.envs.backends.choose import Survey, survey
from zoo.envs.task import Task
from zoo.envs.wrappers.multiagent import Table
from zoo.policy import Actor, Policy, Tensors
from zoo.settings import Settings
from zoo.spaces.spaces import Spaces
from zoo.training.checkpoint import save_model
from zoo.training.history import Figure, History, Series

if TYPE_CHECKING:
    from zoo.training.loop import Callback, Outcome

SettingsT = TypeVar("SettingsT", bound=Settings)
PolicyT = TypeVar("PolicyT", bound=Policy)

FIRST_LOOK_STEPS = 8
LARGE_NETWORK = 500_000
"""Parameters from which more threads, or a GPU, repay their overhead."""


class Budget(NamedTuple):
    """Environment steps, counted over all processes."""

    spent: int
    total: int

    @property
    def remaining(self) -> int:
        return self.total - self.spent

    @property
    def progress(self) -> float:
        return self.spent / self.total


@dataclasses.dataclass
class Setup:
    """What an agent is made from."""

    name: str
    settings: Any
    spaces: Spaces
    environment: dict[str, Any]
    """The environment as config.json describes it."""
    task: Callable[[], Task]
    """Called only when an environment is needed: a loaded model can act without one."""
    seed: int = 0
    device: str = "auto"
    backend: str = "auto"
    parts: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The user's own code, such as an encoder."""
    survey: Survey | None = None


class Agent(ABC, Generic[SettingsT, PolicyT]):
    policy_class: ClassVar[Callable[..., Policy]]
    """Called with the spaces, the settings, and any of `policy_parts` that the user gave."""
    policy_parts: ClassVar[tuple[str, ...]] = ()
    training_parts: ClassVar[tuple[str, ...]] = ()
    """Other code that `zoo.make` accepts; it is found in `self.parts`."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.name, self.spaces, self.seed = setup, setup.name, setup.spaces, setup.seed
        self.settings: SettingsT = setup.settings
        self.parts = setup.parts
        with initialising(derive(self.seed, "weights")):
            self.policy: PolicyT = self.build_policy(setup)  # type: ignore[assignment]
        self.team = Team(resolve_device(setup.device, self.is_large))
        self.policy.to(self.team.device)
        self.history, self.curve = History(), Series()
        self.origin: str | None = None
        """What the weights were loaded from, if they did not start fresh."""
        self.results: dict[str, Any] = {}
        self.best_weights: Tensors | None = None
        self.latest_weights: Tensors | None = None
        """Where learning left off, while `policy` holds the best weights instead."""
        self.opponents: dict[str, Any] = {}
        self.run: Path | None = None
        self._is_prepared = False

    # What a subclass supplies.

    @abstractmethod
    def prepare(self) -> None:
        """Make optimisers and whatever else only learning needs. The policy is on its device by now."""

    @abstractmethod
    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        """Collect and update once, and give metrics that JSON can hold."""

    @abstractmethod
    def learning_state(self) -> dict[str, Any]:
        """Objects whose `state_dict()`, nested dicts of tensors and JSON values, resuming needs beside the policy."""

    def figures(self) -> list[Figure]:
        return []

    # What every agent gets.

    @classmethod
    def build_policy(cls, setup: Setup) -> Policy:
        parts = {name: part for name, part in setup.parts.items() if name in cls.policy_parts}
        return cls.policy_class(setup.spaces, setup.settings, **parts)

    def affordable(self, collector: Collector, budget: Budget, horizon: int) -> int:
        """`horizon`, or fewer steps of each environment if the budget is nearly spent."""
        left = budget.remaining - (collector.steps - collector.counted) * self.team.size
        return max(1, min(horizon, -(-left // (collector.batch.size * collector.repeat * self.team.size))))

    def is_due(self, every: int) -> bool:
        """Whether this cycle is an `every`-th one; never, for 0."""
        return every > 0 and (self.history.cycles + 1) % every == 0

    def first_look(self, collector: Collector, budget: Budget, actor: Actor) -> Rollout | None:
        """A few steps for a fresh agent's normalisers, or its first update would meet inputs of any size at all."""
        if self.history.steps or self.origin:
            return None
        return collector.collect(actor, max(1, self.affordable(collector, budget, 2 * FIRST_LOOK_STEPS) // 2))

    @property
    def is_large(self) -> bool:
        has_convolutions = any(isinstance(module, torch.nn.Conv2d) for module in self.policy.modules())
        return has_convolutions or sum(weights.numel() for weights in self.policy.parameters()) > LARGE_NETWORK

    @cached_property
    def task(self) -> Task:
        return self.setup.task().under(self.settings)

    @cached_property
    def survey(self) -> Survey:
        found = self.setup.survey or survey(self.task, self.settings)
        self.spaces.require_same(found.spaces, self.task.name)
        return found._replace(spaces=self.spaces)

    @cached_property
    def _player(self) -> Player:
        return Player(self.policy)

    def make_env(self, render_mode: str | None = None) -> Any:
        """A plain Gymnasium environment, wrapped as in training; for several agents, a PettingZoo parallel one."""
        env = self.task.make(render_mode)
        return env.env if isinstance(env, Table) else env

    def reset(self, rows: Sequence[int] | None = None) -> None:
        """Start an episode: clear the memory of every row of `act_batch`, or of `rows` (indices or a boolean mask)."""
        self._player.reset(rows)

    def act(self, observation: Any, reward: Any = 0.0, mask: Any = None, *, deterministic: bool = True) -> Any:
        """A member of the action space for one raw observation. `reward` is the last step's."""
        return self._player.act([observation], reward, None if mask is None else [mask], deterministic)[0]

    def act_batch(self, observations: Any, rewards: Any = 0.0, masks: Any = None, *, deterministic: bool = True) -> Any:
        """`act` for a vector environment's batch, a list of observations, or a dict from agents' names to theirs.

        A dict of agents gives a dict of actions; anything else gives a batch that a vector environment takes.
        """
        space = self.spaces.observation
        if isinstance(observations, Mapping) and not (
            isinstance(space, Dict) and set(observations) == set(space.spaces)
        ):
            return self._player.act_by_name(observations, rewards, masks, deterministic)
        if not isinstance(observations, list):
            observations = list(iterate(batch_space(space), observations))
        actions = self._player.act(observations, rewards, masks, deterministic)
        batch: Any = create_empty_array(self.spaces.action, len(actions))
        return concatenate(self.spaces.action, actions, batch)

    def train(
        self,
        steps: int | None = None,
        *,
        out: Path | str | None = None,
        stop_at: float | None = None,
        callback: "Callback | Sequence[Callback]" = (),
        progress: bool | None = None,
        started: float | None = None,
    ) -> "Outcome":
        """Learn for this many more steps, and afterwards act with the best policy that was evaluated.

        Without `steps`, finish an interrupted run, or else take the `steps` setting. `out` is a run folder to keep
        up to date. `progress` draws a display; by default only in a notebook. `started` is the `time.time()` from
        which to count seconds.
        """
        from zoo.training.loop import Training

        history = self.history
        if steps is not None or history.finished or not history.total:
            more = self.settings.steps if steps is None else Settings(steps=steps).steps
            history.total, history.stop_at = history.steps + more, None
        history.stop_at = history.stop_at if stop_at is None else stop_at
        callbacks = [callback] if callable(callback) else list(callback)
        return Training(self, out, callbacks, progress, started).run()

    def save(self, folder: Path | str) -> Path:
        """Write a model folder holding what `act` uses. Other files in the folder stay."""
        return save_model(self, Path(folder), self.weights())

    def begin_learning(self) -> None:
        """Join the other processes, if any, and take up learning where it left off."""
        if not self._is_prepared:
            self.team = Team.join(self.team.device)
            self.policy.to(self.team.device)
            vars(self).pop("_player", None)
            self.prepare()
            self._is_prepared = True
        if self.latest_weights:
            self.policy.load_state_dict(self.latest_weights)
            self.latest_weights = None

    def weights(self) -> Tensors:
        """A copy of the policy as it stands."""
        return {key: tensor.detach().to("cpu", copy=True) for key, tensor in self.policy.state_dict().items()}
