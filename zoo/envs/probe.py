"""A few seeded steps of one environment, which show what its spaces cannot: masks, values and the cost of a step."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo.base.digest import are_alike
from zoo.envs.opened_files import ignore_further_reads
from zoo.envs.wrappers.multiagent import ParallelGame
from zoo.errors import UsageError
from zoo.spaces.actions import legal_action
from zoo.spaces.arrays import copied
from zoo.spaces.checks import read_reward
from zoo.spaces.masks import mask_of, without_mask

PROBE_STEPS = 16
LONGEST_PROBE = 1000
PROBE_SECONDS = 1.0
SHORTEST_WAIT = 5e-4

Act = Callable[[Any, Any, bool], Any]
"""(observation, mask or None, first step of the episode) -> action"""


@dataclass
class Probe:
    observations: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    """Only those that were given."""
    actions: list[Any] = field(default_factory=list)
    rewards: list[Any] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    processor_seconds: list[float] = field(default_factory=list)
    reset_seconds: list[float] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    """The steps at which episodes began."""

    def reset(self, env: Any) -> Any:
        """Only the first episode is seeded, and so only its files are the same whoever plays."""
        is_first = not self.reset_seconds
        if not is_first:
            ignore_further_reads()
        started = time.perf_counter()
        outcome = env.reset(seed=0) if is_first else env.reset()
        self.reset_seconds.append(time.perf_counter() - started)
        self.starts.append(len(self.rewards))
        return outcome

    @property
    def longest_episode(self) -> int:
        return int(np.diff([*self.starts, len(self.rewards)]).max())

    @property
    def is_overdue(self) -> bool:
        return sum(self.seconds) + sum(self.reset_seconds[1:]) > PROBE_SECONDS

    @property
    def step_seconds(self) -> float:
        """With its share of the resets between episodes."""
        return float(np.median(self.seconds) + sum(self.reset_seconds[1:]) / len(self.seconds)) if self.seconds else 0.0

    @property
    def busy_share(self) -> float:
        """Of a step's time, the share in which this process computes. Quick steps cannot be timed that finely."""
        if not self.processor_seconds or np.median(self.seconds) < SHORTEST_WAIT:
            return 1.0
        return min(1.0, float(np.mean(self.processor_seconds) / np.median(self.seconds)))

    def see(self, observation: Any, mask: Any) -> None:
        self.observations.append(copied(observation))  # Some environments reuse one array.
        if mask is not None:
            self.masks.append(copied(mask))

    def is_like(self, other: "Probe") -> bool:
        """Over the steps that both took, since a slow environment's probe is cut short."""
        pairs = [
            *zip(self.observations, other.observations, strict=False),
            *zip(self.rewards, other.rewards, strict=False),
        ]
        return all(are_alike(mine, theirs) for mine, theirs in pairs)


def run_probe(env: Any, act: Act | None = None, steps: int = PROBE_STEPS, whole_episode: bool = False) -> Probe:
    """Without `act`, the actions are random legal ones. `whole_episode` goes on to the first end of an episode."""
    probe = Probe()
    rng = np.random.default_rng(0)
    observation, info = probe.reset(env)
    awaits_end = whole_episode and steps > 0
    is_first = True
    while True:
        mask = mask_of(env, info, observation)
        probe.see(observation, mask)
        if len(probe.rewards) >= (LONGEST_PROBE if awaits_end else steps) or probe.is_overdue:
            return probe
        action = act(observation, mask, is_first) if act else legal_action(env.action_space, mask, rng)
        started, processor_started = time.perf_counter(), time.process_time()
        observation, reward, terminated, truncated, info = env.step(action)
        probe.seconds.append(time.perf_counter() - started)
        probe.processor_seconds.append(time.process_time() - processor_started)
        probe.actions.append(action)
        probe.rewards.append(read_reward(reward))
        if isinstance(reward, bool | np.bool_) and isinstance(terminated, float):
            raise UsageError("The environment's step seems to swap two values. The reward comes before terminated.")
        is_first = bool(terminated or truncated)
        if is_first:
            awaits_end = False
            observation, info = probe.reset(env)


def run_game_probe(env: ParallelGame, act: Act | None, steps: int) -> Probe:
    """It goes on until a reward is paid. Its observations are the first ones, and a reward lists every agent's."""
    probe = Probe()
    rng = np.random.default_rng(0)
    observations, infos = probe.reset(env.env)
    for name, given in observations.items():
        probe.see(*without_mask(given, infos.get(name, {})))
    is_paid = False
    while len(probe.rewards) < (min(steps, PROBE_STEPS) if is_paid else steps) and not probe.is_overdue:
        if not env.env.agents:
            observations, infos = probe.reset(env.env)
        seen = {name: without_mask(observations[name], infos.get(name, {})) for name in env.env.agents}
        moves = {
            name: act(observation, mask, True) if act else legal_action(env.action_space, mask, rng)
            for name, (observation, mask) in seen.items()
        }
        started = time.perf_counter()
        observations, rewards, *_, infos = env.env.step(moves)
        probe.seconds.append(time.perf_counter() - started)
        probe.rewards.append([read_reward(reward) for reward in rewards.values()])
        is_paid = is_paid or bool(np.any(probe.rewards[-1]))
    return probe
