"""Scores: whole episodes of Gymnasium's own environment, each on a seed of its own."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from zoo.base.machine import cores, keep_freed_memory
from zoo.base.seeding import MAX_SEED, SCORE_SEED
from zoo.base.shortage import naming_shortage
from zoo.base.silence import reporting_silence
from zoo.base.stacks import refusing_exit
from zoo.base.team import using_threads
from zoo.collect.collector import Collector
from zoo.collect.rollout import Episode
from zoo.envs.backends.batch import EnvBatch, Pilot, Played
from zoo.envs.backends.choose import open_batch
from zoo.envs.randomness import seeded_globals
from zoo.errors import UsageError
from zoo.models.model import Model

EPISODES_AT_ONCE = 50


class NothingEnded(Exception):
    """`play` lost patience."""


@dataclass(frozen=True)
class Evaluation:
    """The returns of some episodes."""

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

    def followed_by(self, later: "Evaluation") -> "Evaluation":
        """These episodes and those of the next seeds."""
        share = self.episodes / (self.episodes + later.episodes)
        common = self.info.keys() & later.info.keys()
        means = {key: share * self.info[key] + (1 - share) * later.info[key] for key in common}
        return Evaluation(
            self.returns + later.returns, self.lengths + later.lengths, self.info | later.info | means, self.seed
        )

    def to_json(self) -> dict[str, Any]:
        names = ("mean_reward", "std_reward", "episodes", "returns", "lengths", "info", "seed")
        return {name: getattr(self, name) for name in names}

    def as_score(self, method: str = "held_out") -> dict[str, Any]:
        """The entries of results.json."""
        spread = {"mean_reward": self.mean_reward, "std_reward": self.std_reward}
        return spread | {"episodes": self.episodes, "eval_seed": self.seed, "method": method}


def mean_info(episodes: Sequence[Episode | Played]) -> dict[str, float]:
    values = defaultdict(list)
    for episode in episodes:
        for key, value in episode.info.items():
            values[key].append(value)
    return {key: statistics.fmean(numbers) for key, numbers in sorted(values.items())}


@contextmanager
def running(model: Model[Any, Any]) -> Iterator[None]:
    """Use the threads that suit the model, and name the cause of a silence, an exit or a lack of memory.

    The thread count and every random state are left as they were found.
    """
    thread_count = model.settings.threads or model.useful_threads
    device = model.policy.device
    keep_freed_memory()
    with (
        using_threads(thread_count),
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        seeded_globals(model.seed),
        reporting_silence(),
        refusing_exit(),
        naming_shortage(vars(model.settings)),
    ):
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)


def seed_range(episodes: int, seed: int) -> range:
    if episodes < 1 or not 0 <= seed <= MAX_SEED - episodes:
        raise UsageError(f"Play at least one episode, on seeds from 0 to {MAX_SEED}.")
    return range(seed, seed + episodes)


def open_evaluation_batch(model: Model[Any, Any], episodes: int) -> EnvBatch:
    return open_batch(
        model.task, model.survey, min(EPISODES_AT_ONCE, episodes), "gymnasium", min(cores(), model.settings.workers)
    )


def play(
    model: Model[Any, Any],
    batch: EnvBatch,
    seeds: range,
    deterministic: bool = True,
    check: Callable[[], None] = lambda: None,
    patience: int = 0,
    longest: int = 0,
) -> Evaluation:
    """Every episode is played to its end, however long, so short ones are not favoured.

    It raises NothingEnded if no episode has ended after `patience` actions. With one seed, `longest` cuts its episode.
    """
    collector = Collector(batch, model.policy, check=check)
    actor = partial(model.policy, deterministic=deterministic)
    finished: list[Episode] = []
    for actions, episodes in enumerate(collector.play(actor, seeds), 1):
        finished += episodes
        if actions == patience and not finished:
            raise NothingEnded
        if actions == longest:
            finished += collector.cut_short()
            break
    by_job: list[list[Episode]] = [[] for _ in seeds]
    for episode in finished:
        by_job[episode.job].append(episode)
    returns = [statistics.fmean(episode.reward for episode in seats) for seats in by_job]
    return Evaluation(
        returns, [max(episode.length for episode in seats) for seats in by_job], mean_info(finished), seeds[0]
    )


def fly_episodes(
    batch: EnvBatch, pilot: Pilot, seeds: range, check: Callable[[], None], patience: int = 0
) -> Evaluation:
    """As `play`, but sooner: each of the batch's processes runs the `pilot` for itself."""
    batch.catch_up()
    batch.launch_episodes(pilot, seeds)
    finished: list[Played] = []
    while len(finished) < len(seeds):
        check()
        leg = batch.next_leg(until=0 if finished else patience)
        if not leg.has_moved:
            raise NothingEnded
        finished += leg.episodes
    finished.sort(key=lambda episode: episode.job)
    returns = [episode.reward for episode in finished]
    return Evaluation(returns, [episode.length for episode in finished], mean_info(finished), seeds[0])


@contextmanager
def acting_as(model: Model[Any, Any], member: int | None) -> Iterator[None]:
    before = model.policy.member
    model.policy.select(before if member is None else member)
    try:
        yield
    finally:
        model.policy.select(before)


def evaluate(
    model: Model[Any, Any],
    episodes: int = 100,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    member: int | None = None,
) -> Evaluation:
    """Play episodes on seeds `seed`, `seed + 1`, and so on. Training never uses seeds below 2**28."""
    seeds = seed_range(episodes, seed)
    with running(model), acting_as(model, member), closing(open_evaluation_batch(model, episodes)) as batch:
        seed_torch(seed, model.policy.device)
        return play(model, batch, seeds, deterministic)
