"""Scores: whole episodes of Gymnasium's own environment, each on a seed of its own."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from zoo.base import phases
from zoo.base.elo import elo
from zoo.base.machine import keep_freed_memory
from zoo.base.seeding import MAX_SEED
from zoo.base.shortage import naming_shortage
from zoo.base.silence import reporting_silence
from zoo.base.team import using_threads
from zoo.collect.rollout import Episode
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.randomness import seeded_globals
from zoo.envs.wrappers.multiagent import RANDOM_PLAY
from zoo.errors import UsageError
from zoo.evaluation.costs import Cost, episode_costs
from zoo.evaluation.episodes import EpisodePlayer, Observer, mean_return, open_evaluation_batch
from zoo.models.model import Model


@dataclass(frozen=True)
class Evaluation:
    """The returns of some episodes."""

    returns: list[float]
    """In the order of their seeds. With several agents, each is the mean over them."""
    lengths: list[int]
    info: dict[str, float]
    """Each number that the environment gave at the ends of episodes, such as is_success, averaged."""
    seed: int
    sampled: bool = False
    """Whether the actions were sampled, and not the likeliest ones."""
    cut_episodes: int = 0
    """How many did not end by themselves, and were cut off after `cut_at` steps."""
    cut_at: int = 0
    costs: dict[str, Cost] = field(default_factory=dict)
    """For each limit: its `sums` in each episode, their `mean`, and the `limit`."""
    opponent: str | None = None
    """In a game of two, the other player's name."""

    @property
    def excess(self) -> float:
        """0 if it surely meets all its limits."""
        return sum(cost.excess for cost in self.costs.values())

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
        return replace(
            self,
            returns=self.returns + later.returns,
            lengths=self.lengths + later.lengths,
            info=self.info | later.info | means,
            cut_episodes=self.cut_episodes + later.cut_episodes,
            cut_at=max(self.cut_at, later.cut_at),
            costs={name: cost._replace(sums=cost.sums + later.costs[name].sums) for name, cost in self.costs.items()},
        )

    def to_json(self) -> dict[str, Any]:
        summary = {name: getattr(self, name) for name in ("mean_reward", "std_reward", "episodes")}
        costs = {name: cost.to_json() for name, cost in self.costs.items()}
        return summary | asdict(self) | {"costs": costs} | self._game()

    def _game(self) -> dict[str, Any]:
        wins, losses = sum(one > 0 for one in self.returns), sum(one < 0 for one in self.returns)
        game = {"won": wins / self.episodes, "lost": losses / self.episodes, "rating": elo(wins, losses, self.episodes)}
        return {"game": game} if self.opponent else {}

    def as_score(self, method: str = "held_out") -> dict[str, Any]:
        """The entries of results.json."""
        spread = {"mean_reward": self.mean_reward, "std_reward": self.std_reward}
        cuts = {"cut_episodes": self.cut_episodes, "cut_at": self.cut_at} if self.cut_episodes else {}
        costs = {"costs": self.to_json()["costs"]} if self.costs else {}
        how = {"episodes": self.episodes, "eval_seed": self.seed, "method": method}
        return spread | cuts | costs | self._game() | how


def mean_info(episodes: Sequence[Episode]) -> dict[str, float]:
    values = defaultdict(list)
    for episode in episodes:
        for key, value in episode.info.items():
            values[key].append(value)
    return {key: statistics.fmean(numbers) for key, numbers in sorted(values.items())}


@contextmanager
def running(model: Model[Any, Any]) -> Iterator[None]:
    """Use the threads that suit the model, and name the cause of a silence or a lack of memory.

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
        naming_shortage(vars(model.settings)),
    ):
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)


def seed_range(episodes: int, seed: int) -> range:
    if episodes < 1 or not 0 <= seed <= MAX_SEED - episodes:
        raise UsageError(f"Play at least one episode, on seeds from 0 to {MAX_SEED}.")
    return range(seed, seed + episodes)


def opponent_name(model: Model[Any, Any]) -> str | None:
    if not model.env_spec.has_opponent:
        return None
    return model.task.opponent.name if model.task.opponent else RANDOM_PLAY


@phases.EVALUATING
def play(
    model: Model[Any, Any],
    batch: EnvBatch,
    seeds: range,
    deterministic: bool,
    observers: Sequence[Observer] = (),
    allowance: float = math.inf,
) -> Evaluation:
    """Score the episodes that `EpisodePlayer.play` gives."""
    seed_torch(seeds[0], model.policy.device)
    player = EpisodePlayer(model, batch, deterministic, observers)
    played = list(player.play(seeds, allowance).values())
    limits = model.task.limits
    sums = episode_costs(limits, [seats[0].info for seats in played]) if limits else {}
    return Evaluation(
        returns=[mean_return(seats) for seats in played],
        lengths=[max(episode.length for episode in seats) for seats in played],
        info=mean_info([episode for seats in played for episode in seats]),
        seed=seeds[0],
        sampled=not deterministic,
        cut_episodes=len(player.cuts),
        cut_at=max(player.cuts.values(), default=0),
        costs={name: Cost(sums[name], limit) for name, limit in limits.items()},
        opponent=opponent_name(model),
    )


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
    seed: int | None = None,
    deterministic: bool | None = None,
    member: int | None = None,
) -> Evaluation:
    """Play episodes on seeds `seed`, `seed + 1`, and so on. Training never uses seeds below 2**28."""
    seeds = seed_range(episodes, model.score_seed if seed is None else seed)
    with running(model), acting_as(model, member), closing(open_evaluation_batch(model, episodes)) as batch:
        return play(model, batch, seeds, model.is_greedy(deterministic))
