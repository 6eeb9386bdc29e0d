"""Steps environments for any agent: fixed horizons or whole episodes, with their statistics and step counts."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from zoo.base import phases
from zoo.collect.rollout import Episode, Rollout
from zoo.collect.timesteps import Timestep, on_device, on_host, rollout_of, stacked_rollout, thinned
from zoo.envs.backends.batch import (
    ACTIONS,
    FRESH,
    VALID,
    Arrays,
    EnvBatch,
    Outcomes,
    PolicySnapshot,
    has_ended,
    spread,
)
from zoo.policy import FIRST, JOB, LAST_REWARD, Actor, Decision, Policy, Tensors


@runtime_checkable
class SnapshotActor(Protocol):
    """An actor that workers may be able to run for themselves."""

    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision: ...

    def for_workers(self, inputs: Tensors) -> PolicySnapshot | None:
        """What acts as this would without memory, for the horizon that starts with these inputs."""


class Collector:
    def __init__(
        self, batch: EnvBatch, policy: Policy, seed: int = 0, check: Callable[[], None] = lambda: None, repeat: int = 1
    ) -> None:
        """`check` runs before every step, and may raise to stop early. Each action counts as `repeat` steps."""
        self.batch = batch
        self.policy = policy
        self.seed = seed
        self.check = check
        self.repeat = repeat
        self.seats = policy.spaces.seats
        self.device = policy.device
        self.rows = batch.size * self.seats
        self.steps = 0
        """Environment steps taken; several agents moving at once count as one."""
        self.counted = 0
        """How many of them the training loop has charged to the budget."""
        self.finished: list[Episode] = []
        """Episodes of `collect` and `collect_episodes`, until the training loop takes them."""
        self.seconds = {"env": 0.0, "inference": 0.0}
        self.unreported = range(0)
        """Environments whose episodes are left out of `finished`, since the policy does not deserve the credit."""
        self.extra_batch: Callable[[], EnvBatch] = lambda: batch
        """Gives more copies of the environment, for `fork`."""
        self.meanwhile: Callable[[], AbstractContextManager[Any]] = nullcontext
        """Each step of the environments is taken inside this block, so that other work can go on beside it."""
        self._under_way = False
        self._rotates_jobs = False
        self._returns = np.zeros(self.rows)
        self._lengths = np.zeros(self.rows, np.int64)
        self._jobs = np.arange(self.rows) // self.seats
        self._inputs: Tensors = {}
        self._memory = policy.initial_memory(self.rows)

    # Fixed horizons

    @phases.COLLECTING
    def collect(self, actor: Actor, horizon: int, memory_every: int = 0, jobs: int = 0) -> Rollout:
        """The next `horizon` steps of every environment.

        An environment's job is its index. If there are more `jobs` than environments, each episode takes the next.
        """
        self._rotates_jobs = jobs > self.batch.size
        restarted = not self.is_under_way
        if restarted:
            if not self._rotates_jobs:
                self._jobs = np.arange(self.rows) // self.seats
            self.restart(range(self.batch.size))

        self._under_way = False  # If the rollout is cut short, the environments are ahead of the totals.
        if snapshot := self._snapshot_for_workers(actor):
            rollout, outcomes = self._in_workers(snapshot, horizon)
        else:
            rollout, outcomes = self._in_lockstep(actor, horizon, memory_every)
        self._under_way = True

        infos = iter(outcomes.infos)
        steps = zip(on_host(outcomes.rewards), on_host(outcomes.flags), on_host(rollout.inputs[JOB][:-1]), strict=True)
        for rewards, flags, jobs_at_step in steps:
            rollout.episodes += self._count(rewards, flags, jobs_at_step, infos)
        if not outcomes.flags[:, VALID].any():  # A vector environment may spend a whole step on resetting every copy.
            return self.collect(actor, horizon, memory_every, jobs)
        rollout.restarted = restarted
        return self._reported(rollout)

    def _in_lockstep(self, actor: Actor, horizon: int, memory_every: int) -> tuple[Rollout, Outcomes]:
        """Nothing here reads a step's results, so a device is waited for only in `gather`."""
        steps_before = self.steps
        timesteps = []
        for index in range(horizon):
            timesteps.append(thinned(self.step(actor), index, memory_every))
            self.steps += self.repeat * self.batch.size  # An estimate for the progress line, until they are counted.
        self.steps = steps_before
        outcomes = self.batch.gather([timestep.step for timestep in timesteps])
        return stacked_rollout(timesteps, outcomes), outcomes

    def _snapshot_for_workers(self, actor: Actor) -> PolicySnapshot | None:
        reads_only_observations = not (self._memory or self._rotates_jobs)
        if self.batch.acts_in_workers and reads_only_observations and isinstance(actor, SnapshotActor):
            with torch.inference_mode():
                return actor.for_workers(self._inputs)
        return None

    def _in_workers(self, snapshot: PolicySnapshot, horizon: int) -> tuple[Rollout, Outcomes]:
        """Each process acts for its own environments, with a snapshot of the policy."""
        started = time.perf_counter()
        chunk = self.batch.roll_out(snapshot, horizon, self.check)
        inputs = {key: torch.cat([self._inputs[key][None], self._tensor(array)]) for key, array in chunk.inputs.items()}
        inputs[JOB] = self._inputs[JOB].repeat(horizon + 1, 1)
        self._inputs = {key: values[-1].clone() for key, values in inputs.items()}
        notes = {key: self._tensor(array) for key, array in chunk.outputs.items()}
        actions = notes.pop(ACTIONS)
        self.seconds["inference"] += chunk.acting_seconds
        self.seconds["env"] += time.perf_counter() - started - chunk.acting_seconds
        return rollout_of(inputs, {}, actions, notes, chunk.outcomes), chunk.outcomes

    # Whole episodes

    @phases.COLLECTING
    def collect_episodes(
        self, actor: Actor, seeds: Sequence[int], memory_every: int = 0, horizon: int | None = None
    ) -> Rollout:
        """One whole episode for each seed, or as much as fits in a `horizon`. The seed's index is its job.

        An environment that finishes takes the next job.
        """
        stream = islice(self._episodes(actor, seeds, np.arange(self.batch.size)), horizon)
        timesteps = [thinned(timestep, index, memory_every) for index, timestep in enumerate(stream)]
        return self._reported(stacked_rollout(timesteps))

    def play(self, actor: Actor, seeds: Sequence[int], longest: int = 0) -> Iterator[Timestep]:
        """The same, step by step and keeping nothing. Unless `longest` is 0, it ends an episode after so many."""
        size = self.batch.size
        usable = np.unique(spread(len(seeds), size)) if self.batch.restarts_singly else np.arange(size)
        return self._episodes(actor, seeds, usable, longest)

    def _episodes(self, actor: Actor, seeds: Sequence[int], usable: np.ndarray, longest: int = 0) -> Iterator[Timestep]:
        self._under_way = self._rotates_jobs = False
        waiting = deque(enumerate(seeds))
        active = np.zeros(self.batch.size, bool)
        while waiting or active.any():
            starts = {}
            if waiting and not (active.all() if self.batch.restarts_singly else active.any()):
                self._jobs = self._jobs.copy()  # Earlier inputs share its memory.
                for index in usable[~active[usable]][: len(waiting)].tolist():
                    job, starts[index] = waiting.popleft()
                    self._jobs[index * self.seats : (index + 1) * self.seats] = job
                    active[index] = True
                self._restart(starts)

            timestep = self.step(actor, active)
            flags = on_host(timestep.step.flags)
            episodes = self._count(on_host(timestep.step.rewards), flags, self._jobs, iter(timestep.step.infos))
            is_over = flags[FRESH, :: self.seats]
            if longest and self._lengths.max() >= longest:
                is_overdue = (self._lengths >= longest).reshape(-1, self.seats).any(1)
                rows = (is_overdue.repeat(self.seats) & (self._lengths > 0)).nonzero()[0]
                episodes += [self._finish(row, self._jobs, {}) for row in rows.tolist()]
                is_over = is_over | is_overdue
            active &= ~is_over
            finished_jobs = self._jobs[:: self.seats][is_over].tolist()
            yield timestep._replace(starts=starts, episodes=episodes, finished_jobs=finished_jobs)

    # Between rollouts

    @property
    def is_under_way(self) -> bool:
        """Whether the next `collect` goes on with the episodes in progress."""
        return self._under_way and not self.batch.was_interrupted

    def abandon_episodes(self) -> None:
        """Make the next `collect` start afresh, because someone else has used the environments."""
        self._under_way = False

    def restart(self, indices: Sequence[int], seed: int | None = None) -> None:
        """Start new episodes in these environments: all on `seed`, or else each on a new one."""
        self._restart({index: self.seed + self.steps + index if seed is None else seed for index in indices})

    def skip(self, actor: Actor, active: np.ndarray) -> np.ndarray:
        """Take a step in the `active` environments that neither a rollout nor the policy's memory sees.

        It tells whose episodes ended. The caller restarts those.
        """
        unseen = {key: self._inputs[key] for key in (FIRST, LAST_REWARD) if key in self._inputs}
        timestep = self.step(actor, active)
        self._inputs |= unseen
        self._memory = timestep.memory
        flags = on_host(timestep.step.flags)
        self._count(on_host(timestep.step.rewards), flags, self._jobs, iter(timestep.step.infos))
        return flags[FRESH, :: self.seats]

    @contextmanager
    def fork(self, keep_episodes: bool) -> Iterator["Collector"]:
        """Another collector, for episodes on chosen seeds. Its steps count as this one's, and its episodes do not.

        It takes over these environments, unless their episodes are to be kept or they cannot be seeded one by one.
        """
        takes_over = self.batch.restarts_singly and not keep_episodes
        other = Collector(self.batch if takes_over else self.extra_batch(), self.policy, 0, self.check, self.repeat)
        other.seconds = self.seconds
        if takes_over:
            self.abandon_episodes()
        yield other
        self.steps += other.steps

    # One step

    @property
    def situation(self) -> tuple[Tensors, Tensors]:
        """The inputs and the memory that the actor will be handed next."""
        return self._inputs, self._memory

    def step(self, actor: Actor, active: np.ndarray | None = None) -> Timestep:
        """It counts nothing. With `active`, only those environments move, and none starts again by itself."""
        self.check()
        inputs, memory = self._inputs, self._memory
        started = time.perf_counter()
        with torch.inference_mode():
            actions, self._memory, notes = actor(inputs, memory)
        self.seconds["inference"] += time.perf_counter() - started
        with self.meanwhile():
            started = time.perf_counter()
            step = self.batch.step(actions, active)
            if self._rotates_jobs and active is None:
                self._jobs = self._jobs + self.batch.size * on_host(step.flags[FRESH])
            self._set_inputs(step.inputs, step.flags[FRESH], step.rewards[:, 0])
            self.seconds["env"] += time.perf_counter() - started
        return Timestep(inputs, memory, actions, notes, step, self._inputs)

    def _restart(self, seeds: dict[int, int]) -> None:
        started = time.perf_counter()
        restarted = np.isin(np.arange(self.rows) // self.seats, list(seeds))
        self._returns[restarted] = self._lengths[restarted] = 0
        first = self._tensor(restarted)
        reward = torch.zeros(self.rows, device=self.device)
        if FIRST in self._inputs:
            first = first | self._inputs[FIRST]
            reward = self._inputs[LAST_REWARD]
        self._set_inputs(self.batch.restart(seeds), first, reward)
        self.seconds["env"] += time.perf_counter() - started

    def _set_inputs(self, arrays: Arrays, first: Any, reward: Any) -> None:
        self._inputs = {key: self._tensor(array) for key, array in arrays.items()}
        self._inputs[JOB] = self._tensor(self._jobs)
        if self._memory:
            self._inputs[FIRST] = self._tensor(first)
            self._inputs[LAST_REWARD] = self._tensor(reward).float().masked_fill(self._inputs[FIRST], 0)

    def _tensor(self, array: Any) -> Tensor:
        return on_device(array, self.device)

    # Statistics

    def _count(
        self, rewards: np.ndarray, flags: np.ndarray, jobs: np.ndarray, infos: Iterator[Mapping[str, float]]
    ) -> list[Episode]:
        """Add one step to the totals, and give the episodes that it ended. Each takes the next of `infos`."""
        valid = flags[VALID]
        self._returns += rewards[:, 0]
        self._lengths += valid
        has_stepped = valid if self.seats == 1 else valid.reshape(-1, self.seats).any(1)
        self.steps += self.repeat * int(np.count_nonzero(has_stepped))
        return [self._finish(row, jobs, next(infos)) for row in has_ended(flags).nonzero()[0].tolist()]

    def _finish(self, row: int, jobs: np.ndarray, info: Mapping[str, float]) -> Episode:
        episode = Episode(int(jobs[row]), float(self._returns[row]), int(self._lengths[row]), info, row)
        self._returns[row] = self._lengths[row] = 0
        return episode

    def _reported(self, rollout: Rollout) -> Rollout:
        self.finished += [episode for episode in rollout.episodes if episode.row // self.seats not in self.unreported]
        return rollout
