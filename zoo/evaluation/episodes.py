"""Playing whole episodes, also in an environment that may never end one."""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from zoo.accelerator import accelerated
from zoo.base.machine import cores
from zoo.collect.collector import Collector
from zoo.collect.rollout import Episode
from zoo.collect.timesteps import Timestep
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.backends.choose import open_batch
from zoo.envs.task import Task
from zoo.models.model import Model
from zoo.policy import Policy

EPISODES_AT_ONCE = 50
PATIENCE = 2000
"""Steps for which a whole batch plays on, before one episode goes on alone to show whether it ends."""
WARM_UP = 400
"""Steps in plain torch. Each play is accelerated afresh, so that a score does not depend on what came before."""
SMALL_EVALUATION = 30_000
"""Steps. An evaluation that cannot take more is always played in full."""

Seats = list[Episode]
"""One episode, as each agent in it had it."""


class Observer:
    """It is shown every step of `play_episodes`."""

    def before_step(self) -> None:
        """The environments are in the state that the policy is about to answer. It may raise to stop early."""

    def after_step(self, timestep: Timestep) -> None: ...


def play_episodes(
    policy: Policy,
    accelerate: bool,
    batch: EnvBatch,
    seeds: Sequence[int],
    deterministic: bool,
    observers: Sequence[Observer] = (),
    longest: int = 0,
) -> Iterator[dict[int, Seats]]:
    """The one loop that plays episodes. After every step it yields, by seed, those that have just ended.

    Unless `longest` is 0, an episode is cut off after that many actions.
    """

    def before_step() -> None:
        for observer in observers:
            observer.before_step()

    actor = policy.actor_for(batch) or accelerated(partial(policy, deterministic=deterministic), accelerate, WARM_UP)
    under_way: dict[int, Seats] = defaultdict(list)
    for timestep in Collector(batch, policy, check=before_step).play(actor, seeds, longest):
        for observer in observers:
            observer.after_step(timestep)
        for episode in timestep.episodes:
            under_way[episode.job].append(episode)
        yield {seeds[job]: under_way.pop(job) for job in timestep.finished_jobs}


def mean_return(seats: Seats) -> float:
    return statistics.fmean(episode.reward for episode in seats)


def open_evaluation_batch(model: Model[Any, Any], episodes: int, workers: int = 0) -> EnvBatch:
    """Where a seed does not decide the episode, fresh copies may all begin with the same one. So one plays them all."""
    size = min(EPISODES_AT_ONCE, episodes) if model.env_spec.is_repeatable and model.policy.plays_side_by_side else 1
    workers = workers or min(cores(), model.settings.workers)
    return open_batch(model.task, model.env_spec, size, "gymnasium", workers)


class EpisodePlayer:
    """Decides how long to wait for episodes, and which to play side by side."""

    def __init__(
        self, model: Model[Any, Any], batch: EnvBatch, deterministic: bool, observers: Sequence[Observer] = ()
    ) -> None:
        play = partial(play_episodes, model.policy, model.settings.accelerate, batch)
        self._play = partial(play, deterministic=deterministic, observers=observers)
        self.batch = batch
        self.limit = model.episode_limit
        self.repeat = model.settings.action_repeat
        self.cuts: dict[int, int] = {}
        """For the seed of each episode that did not end by itself, the steps after which it was cut off."""

    def play(self, seeds: Sequence[int], allowance: float = math.inf) -> dict[int, Seats]:
        """Each seed's episode, played to its end however long it takes, so that short ones are not favoured.

        If none ends by itself, only the first seeds are played: those that fit in `allowance` steps, and at least one.
        """
        played = dict(self._episodes(seeds)) if self.limit.is_unneeded else {}
        while waiting := [seed for seed in seeds if seed not in played]:
            slow_seed = self._play_short_ones(waiting, self._patience(waiting, allowance), played)
            if slow_seed is not None and self._is_endless(slow_seed, played):
                if played.keys() <= self.cuts.keys():
                    seeds = seeds[: int(min(len(seeds), max(1, allowance // self.limit.steps)))]
                self._play_short_ones([seed for seed in seeds if seed not in played], math.inf, played)
        return {seed: played[seed] for seed in seeds}

    def _steps(self, seats: Seats) -> int:
        return self.repeat * max(episode.length for episode in seats)

    def _patience(self, seeds: Sequence[int], allowance: float) -> float:
        """For how long to play side by side. 0 means that the first episode is played alone."""
        limit = self.limit
        if limit.is_settled and len(seeds) * limit.steps <= max(allowance, SMALL_EVALUATION):
            return math.inf
        at_once = min(self.batch.size, len(seeds))
        if at_once == 1 or (limit.is_settled and limit.was_reached):
            return 0
        return int(min(limit.steps, max(2 * limit.longest, min(PATIENCE, allowance // at_once))))

    def _play_short_ones(self, seeds: Sequence[int], patience: float, played: dict[int, Seats]) -> int | None:
        """Add to `played` until an episode takes `patience` steps, and give that one's seed."""
        if not patience:
            return seeds[0]
        limit = self.limit.steps
        for seed, seats in self._episodes(seeds, int(min(patience, limit))):
            steps = self._steps(seats)
            if steps >= patience:
                return seed
            self.limit.saw(steps, limit)
            played[seed] = seats
            if self.limit.was_reached:
                self.cuts[seed] = limit
        return None

    def _is_endless(self, seed: int, played: dict[int, Seats]) -> bool:
        """Play one episode alone, which tells a long task from an endless one at the least cost."""
        was_settled = self.limit.is_settled
        self._play_short_ones([seed], math.inf, played)
        if self.limit.was_reached and not was_settled:
            del played[seed]  # It is played again, for as long as the others.
            logging.getLogger("zoo").warning(
                f"An episode had not ended after {self.cuts.pop(seed):,} steps, so episodes are now cut off after "
                f"{self.limit.steps:,}. The setting episode_limit chooses another length, and saves this wait."
            )
        return self.limit.was_reached

    def _episodes(self, seeds: Sequence[int], most_steps: int = 0) -> Iterator[tuple[int, Seats]]:
        for ended in self._play(seeds, longest=math.ceil(most_steps / self.repeat)):
            yield from ended.items()


def task_as_played(model: Model[Any, Any], seed: int, deterministic: bool) -> Task:
    """The model's task with the limit that a score would have. Finding it may take one episode."""
    limit = model.episode_limit
    if not (limit.is_unneeded or limit.is_settled or (model.task.one_copy and not model.task.source.is_vector)):
        with closing(open_evaluation_batch(model, 1)) as batch:
            EpisodePlayer(model, batch, deterministic).play([seed])
    return replace(model.task, episode_limit=limit.steps)
