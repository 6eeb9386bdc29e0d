"""A model: a policy with all that is needed to act, to make its environment and to save it."""

import copy
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import gymnasium
import torch
from gymnasium.spaces import Dict
from gymnasium.vector.utils import concatenate, create_empty_array

from zoo.accelerator.step import Accelerated, Arguments, Result, accelerated
from zoo.base import phases
from zoo.base.digest import are_alike
from zoo.base.machine import threads
from zoo.base.seeding import derive
from zoo.base.team import initialising, resolve_device
from zoo.base.version import __version__
from zoo.collect.demonstrations import as_rollout
from zoo.collect.inspection import Inspection, as_batch, batch_masks, inspection, read_along, row_of
from zoo.collect.player import Player
from zoo.collect.trajectory import Trajectory
from zoo.envs.episode_limit import EpisodeLimit
from zoo.envs.infer_spec import infer_spec, infer_spec_without_steps
from zoo.envs.spec import EnvironmentSpec
from zoo.envs.task import SHAPING_SETTINGS, Task
from zoo.envs.wrappers.masks import MaskInInfo
from zoo.envs.wrappers.multiagent import Opponent, ParallelGame
from zoo.errors import UsageError, quoted, tell
from zoo.models.folder import LIBRARY
from zoo.models.migrations import FORMAT_VERSION
from zoo.models.saving import save_model
from zoo.models.setup import Setup as Setup
from zoo.models.variant import ENTRY
from zoo.nn.layers import copy_weights
from zoo.policy import Policy, Readout, Tensors
from zoo.settings import Settings, differences
from zoo.spaces.compatibility import adapted
from zoo.spaces.resizing import row_counts, with_rows
from zoo.spaces.spaces import Spaces

SettingsT = TypeVar("SettingsT", bound=Settings)


PolicyT = TypeVar("PolicyT", bound=Policy)


LARGE_NETWORK = 500_000
"""Parameters from which more threads, or a GPU, repay their overhead."""


class Model(Generic[SettingsT, PolicyT]):
    """Acts and saves. It knows nothing of learning."""

    policy_class: ClassVar[Callable[..., Policy]]
    """Called with the spaces, the settings, and any of `policy_parts` that the user gave."""
    policy_parts: ClassVar[tuple[str, ...]] = ()
    """The names of a user's own code that the policy accepts, such as `encoder`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.name = setup.name
        self.spaces = setup.spaces
        self.seed = setup.seed
        self.parts = setup.parts
        self._accelerated: dict[str, Accelerated[..., Any]] = {}
        self.renew_policy()
        self.reward_unit = setup.reward_unit
        """The reward that counts as 1 in learning, and so the unit of a critic's values. None until one is seen."""
        self.samples = setup.samples
        """Whether it samples its actions by default, because that scored clearly better than the likeliest ones."""
        self.score_seed = setup.score_seed
        """The first seed of a score. It lies past the seeds of any episodes that were cloned."""
        self.origin: str | None = None
        """What the weights were loaded from, if they did not start fresh."""
        self.results: dict[str, Any] = {}
        """The score and the facts of training, as results.json holds them."""

    @phases.BUILDING
    def renew_policy(self) -> None:
        """Build it for `spaces`, with the first weights that the seed gives."""
        with initialising(derive(self.seed, "weights")):
            self.policy: PolicyT = self.build_policy(self.setup)  # type: ignore[assignment]
        self.policy.to(resolve_device(self.setup.device, self.is_large))
        vars(self).pop("_player", None)

    @property
    def settings(self) -> SettingsT:
        """To change some, assign `dataclasses.replace(agent.settings, ...)`."""
        return self.setup.settings

    @settings.setter
    def settings(self, settings: SettingsT) -> None:
        self._change_settings(settings)

    def _change_settings(self, settings: SettingsT) -> None:
        if not isinstance(settings, type(self.settings)):
            raise UsageError("To change settings, assign dataclasses.replace(agent.settings, name=value).")
        changed = differences(self.settings, settings)
        setup = replace(self.setup, settings=settings)
        if set(changed) & SHAPING_SETTINGS or not are_alike(self._blueprint(setup), self._blueprint(self.setup)):
            raise UsageError(
                f"{' or '.join(changed)} shapes the policy or what it sees, so it cannot change. Make a new agent."
            )
        self.setup = setup
        for step in self._accelerated.values():
            step.is_on = settings.accelerate
        for name in ("task", "episode_limit"):
            vars(self).pop(name, None)

    def _blueprint(self, setup: Setup) -> list[Any]:
        """All that a new policy takes from its settings."""
        with initialising(0):
            policy = self.build_policy(setup)
        attributes = [item for module in policy.modules() for item in vars(module).items() if item[0][0] != "_"]
        return [[type(module) for module in policy.modules()], attributes, policy.state_dict()]

    @classmethod
    def build_policy(cls, setup: Setup) -> Policy:
        parts = {name: part for name, part in setup.parts.items() if name in cls.policy_parts}
        return cls.policy_class(setup.spaces, setup.settings, **parts)

    def accelerated(
        self, name: str, function: Callable[Arguments, Result], warm_up: int | None = None
    ) -> Accelerated[Arguments, Result]:
        """`zoo.accelerator.accelerated`, which obeys the setting `accelerate` and is listed in `acceleration`."""
        step = accelerated(function, self.settings.accelerate, warm_up)
        self._accelerated[name] = step
        return step

    @property
    def acceleration(self) -> dict[str, str]:
        """For each kind of step that has run often enough: whether it is accelerated and, if not, why."""
        return {name: status for name, step in self._accelerated.items() if (status := step.status)}

    @property
    def is_large(self) -> bool:
        has_convolutions = any(isinstance(module, torch.nn.Conv2d) for module in self.policy.modules())
        return has_convolutions or sum(weights.numel() for weights in self.policy.parameters()) > LARGE_NETWORK

    @property
    def useful_threads(self) -> int:
        """As many of this process's threads as make torch quicker."""
        return threads() if self.is_large else 1

    @cached_property
    def task(self) -> Task:
        return self.setup.task().under(self.settings)

    @cached_property
    def env_spec(self) -> EnvironmentSpec:
        """The environment at first sight. Its spaces are the policy's, with that environment's masks."""
        if self.setup.env_spec:
            return self.setup.env_spec
        found = self._first_look()
        for message in found.warnings:
            tell(message)
        if missing := [quoted(name) for name in self.setup.wrapper_classes if name not in found.wrappers]:
            tell(
                f"This model was trained with the wrapper {', '.join(missing)}, which {self.task.name} lacks here, "
                "so it may play badly. Add it with --wrapper (in Python, wrappers=[...])."
            )
        return found._replace(spaces=self._fit(found.spaces))

    def _fit(self, given: Spaces) -> Spaces:
        """Its spaces in an environment that has those. If that has other numbers of rows, the policy takes them on."""
        spaces = adapted(self.spaces, given, self.task.name)
        if row_counts(spaces) != row_counts(self.spaces):
            self.policy = self._policy_with_rows(row_counts(spaces))
            self.spaces = self.policy.spaces
            self.setup = replace(self.setup, spaces=self.spaces)
            vars(self).pop("_player", None)
        return spaces

    def _policy_with_rows(self, counts: Sequence[int]) -> Any:
        """It shares this policy's weights."""
        with initialising(0):
            policy = self.build_policy(replace(self.setup, spaces=with_rows(self.spaces, counts)))
        try:
            policy.to(self.policy.device).load_state_dict(self.policy.state_dict(keep_vars=True), assign=True)
        except RuntimeError as error:
            raise UsageError("This model has weights for each of its rows, so their number cannot change.") from error
        return policy

    def _first_look(self) -> EnvironmentSpec:
        """The environment may be a real device, so it gets no action that the policy did not choose."""
        task = self.task
        if task.is_trusted:
            return infer_spec(task, self.settings)
        found = infer_spec_without_steps(task, self.settings, self.spaces)
        if task.one_copy:
            return found
        self._fit(found.spaces)  # Refuses one that the policy cannot play.
        return self.env_spec_in_play(deterministic=True)

    def env_spec_in_play(self, deterministic: bool) -> EnvironmentSpec:
        """The spec from a probe in which this policy acts."""
        player = Player(self.policy, with_rows=self._policy_with_rows)

        def act(observation: Any, mask: Any, is_first: bool) -> Any:
            if is_first:
                player.reset()
                torch.default_generator.manual_seed(0)  # So that a second probe repeats the first.
            return player.act([observation], 0.0, [mask] if self.spaces.masked else None, deterministic)[0]

        with torch.random.fork_rng(devices=[]):
            return infer_spec(self.task, self.settings, act)

    @cached_property
    def episode_limit(self) -> EpisodeLimit:
        return EpisodeLimit(self.settings.episode_limit, self.env_spec.has_time_limit)

    def is_greedy(self, deterministic: bool | None) -> bool:
        """What the caller asked for or, given None, the model's own way of acting."""
        return not self.samples if deterministic is None else deterministic

    def playing(self, task: Task) -> Self:
        """This same policy, for evaluating or recording in another environment."""
        other = copy.copy(self)
        other.setup = replace(self.setup, task=lambda: task, env_spec=None)
        for name in ("task", "env_spec", "episode_limit", "_player"):
            vars(other).pop(name, None)
        return other

    def facing(self, opponent: Opponent) -> Self:
        """This same policy, in its game against that opponent."""
        if not self.env_spec.has_opponent:
            raise UsageError(
                f"An opponent needs a PettingZoo game of two with self-play, and {self.task.name} is none."
            )
        other = self.playing(replace(self.task, opponent=opponent))
        other.env_spec = self.env_spec
        return other

    def close(self) -> None:
        """Close any environment that was kept open. It is opened again when it is needed."""
        if "task" in vars(self):
            self.task.source.close()

    @cached_property
    def _player(self) -> Player:
        return Player(self.policy, self.accelerated("act", self.policy, warm_up=0), self._policy_with_rows)

    def make_env(self, render_mode: str | None = None) -> Any:
        """A plain Gymnasium environment, wrapped as in training; for several agents, a PettingZoo parallel one.

        If it has action masks, they are in `info["action_mask"]`.
        """
        env = self.task.make(render_mode)
        if isinstance(env, ParallelGame):
            return env.env
        return MaskInInfo(env) if self.settings.masks and env.has_wrapper_attr("action_masks") else env

    def reset(self, rows: Sequence[int] | None = None) -> None:
        """Start an episode: clear the memory of every row of `act_batch`, or of `rows` (indices or a boolean mask)."""
        self._player.reset(rows)

    def act(self, observation: Any, reward: Any = None, mask: Any = None, *, deterministic: bool | None = None) -> Any:
        """A member of the action space for one raw observation.

        Args:
            observation: As the environment gave it.
            reward: The last step's, which a policy with a world model reads.
            mask: Which actions are legal, if the environment says.
            deterministic: True takes the likeliest action, and False samples. By default, `samples` decides.
        """
        masks = None if mask is None else [mask]
        return self._player.act([observation], reward, masks, self.is_greedy(deterministic))[0]

    def act_batch(
        self, observations: Any, rewards: Any = None, masks: Any = None, *, deterministic: bool | None = None
    ) -> Any:
        """`act` for a vector environment's batch, a list of observations, or a dict from agents' names to theirs.

        A dict of agents gives a dict of actions; anything else gives a batch that a vector environment takes.
        """
        deterministic = self.is_greedy(deterministic)
        if self._is_by_name(observations):
            return self._player.act_by_name(observations, rewards, masks, deterministic)
        if not isinstance(observations, list):
            observations = self.spaces.unbatch(observations)
        actions = self._player.act(observations, rewards, masks, deterministic)
        space = self._player.spaces.action
        batch: Any = create_empty_array(space, len(actions))
        return concatenate(space, actions, batch)

    def _is_by_name(self, observations: Any) -> bool:
        space = self.spaces.observation
        is_own_dict = isinstance(space, Dict) and isinstance(observations, Mapping) and set(observations) & set(space)
        return isinstance(observations, Mapping) and not is_own_dict

    def inspect(self, observation: Any, reward: Any = None, mask: Any = None) -> Any:
        """An `Inspection` of what the policy thinks, were `act` given these next. Memory and random state stay.

        Args:
            observation: One, or a batch with any leading axes. A dict from agents' names to theirs gives a dict.
                An episode from `zoo.rollouts` is read from its start, and gives a row for each action.
            reward: The last step's, which a policy with a world model reads.
            mask: Which actions are legal: one mask, or one for each observation.
        """
        if isinstance(observation, Trajectory):
            episode = as_rollout([observation], self.spaces, self.settings.frame_stack)
            return self.described(read_along(self.policy, episode), [len(observation)])
        if self._is_by_name(observation) and self.spaces.seats > 1:
            everyone = self._player.with_absent_agents(observation)
            readout = self._player.inspect(*self._player.rows_by_name(everyone, reward, mask))
            rows = {name: row for row, name in enumerate(everyone)}
            return {name: self.described(row_of(readout, rows[name])) for name in observation}
        (observation,), masks = self._player.unpacked([observation], None if mask is None else [mask])
        mask = masks and masks[0]
        observations, shape = as_batch(observation, self.spaces)
        return self.described(self._player.inspect(observations, reward, batch_masks(mask, shape)), shape)

    def described(self, readout: Readout, shape: Sequence[int] = ()) -> Inspection:
        """A policy's readout, in the environment's own units."""
        return inspection(readout, self.spaces, self.policy.value_unit(self.reward_unit or 1.0), shape)

    def weights(self) -> Tensors:
        """A copy of the policy as it stands."""
        return copy_weights(self.policy)

    def describe(self) -> dict[str, Any]:
        """The contents of config.json, but for the checksum."""
        variant = self.setup.variant
        return {
            "library": LIBRARY,
            "format_version": FORMAT_VERSION,
            "agent": self.name,
            **({ENTRY: variant.to_json()} if variant else {}),
            **self.setup.environment,
            "wrapper_classes": list(self.setup.wrapper_classes),
            "spaces": self.spaces.to_json(),
            "settings": self.settings.to_json() | dict(variant.unread_settings if variant else {}),
            "seed": self.seed,
            "reward_unit": self.reward_unit,
            "samples": self.samples,
            "score_seed": self.score_seed,
            "custom_parts": sorted(self.parts),
            **({"validation": self.setup.validation.description} if self.setup.validation else {}),
            **({"source": dict(self.setup.source)} if self.setup.source else {}),
            "versions": {
                LIBRARY: __version__,
                "torch": str(torch.__version__),
                "gymnasium": gymnasium.__version__,
                "python": platform.python_version(),
            },
        }

    def save(self, folder: Path | str) -> Path:
        """Write a model folder holding what `act` uses. Other files in the folder stay."""
        return save_model(Path(folder).expanduser(), self.describe(), self.weights(), self.results)
