"""An observer that keeps every step of the episodes that are played, in the environment's own terms."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo.collect.timesteps import Timestep, on_host
from zoo.collect.trajectory import Trajectory, stacked
from zoo.envs.backends.batch import TERMINATED, VALID, Arrays, EnvBatch, has_ended
from zoo.envs.backends.local import LocalBatch
from zoo.errors import UsageError
from zoo.evaluation.episodes import Observer
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.leaves import assemble
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces

Seen = tuple[Any, dict[str, Any]]
"""An observation and its info."""


@dataclass
class _Steps:
    """One agent's episode so far."""

    seen: list[Seen]
    actions: list[Any] = field(default_factory=list)
    rewards: list[np.ndarray] = field(default_factory=list)
    terminated: bool = False


class EpisodeRecorder(Observer):
    def __init__(self, batch: EnvBatch, spaces: Spaces, env_spec: Any) -> None:
        self.spaces = spaces
        self.env_spec = env_spec
        self.decoder = ActionDecoder(spaces)
        self._raw: dict[int, Seen] = {}
        """It stays empty for a vector environment, whose observations are rebuilt from the policy's inputs."""
        if isinstance(batch, LocalBatch):
            batch.buffers.raw = self._raw
        elif any(leaf.is_converted for leaf in spaces.observation_leaves):
            raise UsageError("Episodes with text or lists can be kept only from a single environment, not a vector.")
        self._by_seed: dict[int, dict[int, _Steps]] = {}
        """For each seed that is being played, the episode of each row."""
        self._packed: dict[int, list[Trajectory]] = {}
        self._seeds: dict[int, int] = {}
        """The one that each environment is playing."""

    def before_step(self) -> None:
        self._raw_before = dict(self._raw)

    def after_step(self, timestep: Timestep) -> None:
        step = timestep.step
        self._seeds |= timestep.starts
        self._by_seed |= {seed: {} for seed in timestep.starts.values()}  # A slow episode may be played again.
        actions = self.decoder.each(on_host(timestep.actions))
        ended_rows = has_ended(step.flags).nonzero()[0].tolist()
        for row in step.flags[VALID].nonzero()[0].tolist():
            episodes = self._by_seed[self._seeds[row // self.spaces.seats]]
            if row not in episodes:
                episodes[row] = _Steps([self._raw_before[row] if self._raw else self._rebuilt(timestep.inputs, row)])
            steps = episodes[row]
            steps.actions.append(actions[row])
            steps.rewards.append(step.rewards[row].copy())
            steps.terminated = bool(step.flags[TERMINATED, row])
            if self._raw:
                steps.seen.append(self._raw[row])
            elif row in ended_rows:
                place = ended_rows.index(row)
                steps.seen.append(self._rebuilt(step.finals, place, step.infos[place]))
            else:
                steps.seen.append(self._rebuilt(step.inputs, row))
        last_rows = (episode.row for episode in timestep.episodes if episode.job in timestep.finished_jobs)
        self._pack({self._seeds[row // self.spaces.seats] for row in last_rows})

    def _pack(self, seeds: set[int]) -> None:
        """As arrays, an episode takes a fraction of the memory of its single steps."""
        for seed in seeds & self._by_seed.keys():
            self._packed[seed] = [self._trajectory(steps, seed) for _, steps in sorted(self._by_seed.pop(seed).items())]

    def _rebuilt(self, inputs: Arrays, row: int, info: Any = ()) -> Seen:
        leaves = self.spaces.observation_leaves
        parts = (on_host(inputs[leaf.key][row]) + (0 if leaf.offset is None else leaf.offset) for leaf in leaves)
        masks = {"action_mask": on_host(inputs[MASK][row])} if MASK in inputs else {}
        return assemble(self.spaces.observation, parts), dict(info) | masks

    def trajectories(self) -> list[Trajectory]:
        """In the order of their seeds, and then of the agents."""
        self._pack(set(self._by_seed))
        return [trajectory for seed in sorted(self._packed) for trajectory in self._packed[seed]]

    def _trajectory(self, steps: _Steps, seed: int) -> Trajectory:
        spaces = self.spaces
        observations, infos = zip(*steps.seen, strict=True)
        rewards = np.array(steps.rewards, np.float64)
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        return Trajectory(
            observations=stacked(spaces.observation, observations),
            actions=stacked(spaces.action, steps.actions),
            rewards=rewards[:, 0] if spaces.reward_size == 1 else rewards,
            terminations=is_last & steps.terminated,
            truncations=is_last & (not steps.terminated),
            infos=list(infos),
            observation_space=spaces.observation,
            action_space=spaces.action,
            seed=seed,
            env_spec=self.env_spec,
        )
