"""Scores: whole episodes of Gymnasium's own environment, each on a seed of its own."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from zoo.base.machine import cores
from zoo.base.seeding import MAX_SEED, SCORE_SEED
from zoo.base.team import using_threads
from zoo.collect.collector import Collector
from zoo.collect.rollout import Episode
from zoo.envs.backends.batch import Batch
from zoo.envs.backends.choose import open_batch
from zoo.errors import UsageError

if TYPE_CHECKING:
    from zoo.agent import Agent

WIDTH = 50
"""Episodes played at once."""


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    """In the order of their seeds. With several agents, each is the mean over them."""
    lengths: list[int]
    info: dict[str, float]
    """Each number that the environment gave at the ends of episodes, such as is_success, averaged."""
    seed: int

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_reward(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std_reward(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def standard_error(self) -> float:
        return self.std_reward / math.sqrt(max(1, self.episodes - 1))

    def to_json(self) -> dict[str, Any]:
        names = ("mean_reward", "std_reward", "episodes", "returns", "lengths", "info", "seed")
        return {name: getattr(self, name) for name in names}

    def as_score(self, method: str = "held_out") -> dict[str, Any]:
        """The entries of results.json."""
        spread = {"mean_reward": self.mean_reward, "std_reward": self.std_reward}
        return spread | {"episodes": self.episodes, "eval_seed": self.seed, "method": method}


def mean_info(episodes: list[Episode]) -> dict[str, float]:
    values = defaultdict(list)
    for episode in episodes:
        for key, value in episode.info.items():
            values[key].append(value)
    return {key: statistics.fmean(numbers) for key, numbers in sorted(values.items())}


@contextmanager
def running(agent: "Agent[Any, Any]") -> Iterator[None]:
    """Use the threads that suit the agent, and leave torch's threads and random state as they were found."""
    threads, device = agent.settings.threads or (cores() if agent.is_large else 1), agent.policy.device
    with using_threads(threads), torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)


def seed_range(episodes: int, seed: int) -> range:
    if episodes < 1 or not 0 <= seed <= MAX_SEED - episodes:
        raise UsageError(f"Play at least one episode, on seeds from 0 to {MAX_SEED}.")
    return range(seed, seed + episodes)


def open_evaluation_batch(agent: "Agent[Any, Any]", episodes: int) -> Batch:
    return open_batch(agent.task, agent.survey, min(WIDTH, episodes), "gymnasium", min(cores(), agent.settings.workers))


def play(
    agent: "Agent[Any, Any]",
    batch: Batch,
    seeds: range,
    deterministic: bool = True,
    check: Callable[[], None] = lambda: None,
) -> Evaluation:
    """Every episode is played to its end, however long, so short ones are not favoured."""
    collector = Collector(batch, agent.policy, check=check)
    actor = partial(agent.policy, deterministic=deterministic)
    finished = [episode for step in collector.play(actor, seeds) for episode in step]
    by_job: list[list[Episode]] = [[] for _ in seeds]
    for episode in finished:
        by_job[episode.job].append(episode)
    returns = [statistics.fmean(episode.reward for episode in seats) for seats in by_job]
    return Evaluation(
        returns, [max(episode.length for episode in seats) for seats in by_job], mean_info(finished), seeds[0]
    )


@contextmanager
def acting_as(agent: "Agent[Any, Any]", gene: int | None) -> Iterator[None]:
    before = agent.policy.member
    agent.policy.select(before if gene is None else gene)
    try:
        yield
    finally:
        agent.policy.select(before)


def evaluate(
    agent: "Agent[Any, Any]",
    episodes: int = 100,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    gene: int | None = None,
) -> Evaluation:
    """Play episodes on seeds `seed`, `seed + 1`, and so on. Training never uses seeds below 2**28."""
    seeds = seed_range(episodes, seed)
    with running(agent), acting_as(agent, gene), closing(open_evaluation_batch(agent, episodes)) as batch:
        seed_torch(seed, agent.policy.device)
        return play(agent, batch, seeds, deterministic)
