"""Steps environments for any agent: fixed horizons or whole episodes, with their statistics and step counts."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.base import phases
from zoo.collect.rollout import Episode, Rollout
from zoo.envs.backends.batch import FRESH, TERMINATED, TRUNCATED, VALID, Arrays, EnvBatch, Pilot, Step, spread
from zoo.policy import FIRST, JOB, LAST_REWARD, Actor, Decision, Policy, Tensors


class PilotingActor(ABC):
    """An actor with no memory, which workers can run for themselves."""

    @abstractmethod
    def __call__(self, inputs: Tensors, memory: Tensors) -> Decision: ...

    @abstractmethod
    def pilot(self, inputs: Tensors) -> Pilot:
        """What acts as this would, for the horizon that starts with these inputs."""

    @staticmethod
    def decision(actions: np.ndarray, outputs: np.ndarray) -> Decision:
        return Decision(torch.from_numpy(actions), {}, {"outputs": torch.from_numpy(outputs)})


class _Timestep(NamedTuple):
    inputs: Tensors
    memory: Tensors
    decision: Decision
    step: Step
    episodes: list[Episode]


def _on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def _stack(arrays: list[Any]) -> Any:
    return torch.stack(arrays) if isinstance(arrays[0], Tensor) else np.stack(arrays)


def _concatenate(arrays: list[Any]) -> Any:
    return torch.cat(arrays) if isinstance(arrays[0], Tensor) else np.concatenate(arrays)


def _stack_by_key(steps: list[Tensors]) -> Tensors:
    return {key: torch.stack([step[key] for step in steps]) for key in steps[0]} if steps else {}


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
        self._under_way = False
        self._rotates_jobs = False
        self._returns = np.zeros(self.rows)
        self._lengths = np.zeros(self.rows, np.int64)
        self._active = np.zeros(batch.size, bool)
        self._jobs = np.arange(self.rows) // self.seats
        self._inputs: Tensors = {}
        self._memory = policy.initial_memory(self.rows)

    @property
    def is_under_way(self) -> bool:
        """Whether the next `collect` goes on with the episodes in progress."""
        return self._under_way and not self.batch.was_interrupted

    def abandon_episodes(self) -> None:
        """Make the next `collect` start afresh, because someone else has used the environments."""
        self._under_way = False

    def restart(self, indices: Sequence[int], seed: int | None = None) -> None:
        """Between rollouts, start new episodes in these environments: all on `seed`, or else each on a new one."""
        self._restart({index: self.seed + self.steps + index if seed is None else seed for index in indices})

    def skip(self, actor: Actor, active: np.ndarray) -> np.ndarray:
        """Between rollouts, take a step in the `active` environments that the policy's memory does not see.

        It tells whose episodes ended. The caller restarts those.
        """
        unseen = {key: self._inputs[key] for key in (FIRST, LAST_REWARD) if key in self._inputs}
        memory = self._memory
        flags = self._advance(actor, active).step.flags
        self._inputs |= unseen
        self._memory = memory
        return _on_host(flags[FRESH])[:: self.seats]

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

    def collect(self, actor: Actor, horizon: int, memory_every: int = 0, jobs: int = 0) -> Rollout:
        """The next `horizon` steps of every environment.

        An environment's job is its index. If there are more `jobs` than environments, each episode takes the next.
        """
        self._rotates_jobs = jobs > self.batch.size
        restarted = not self.is_under_way
        if restarted:
            first_seed = self.seed + self.steps
            if not self._rotates_jobs:
                self._jobs = np.arange(self.rows) // self.seats
            self._restart({index: first_seed + index for index in range(self.batch.size)})
            self._under_way = True
        return self._stacked(self._horizon(actor, horizon, memory_every), memory_every, restarted)

    def _horizon(self, actor: Actor, horizon: int, memory_every: int) -> Iterator[_Timestep]:
        steps_before = self.steps
        if self.batch.can_defer_reading and not self._rotates_jobs:
            yield from self._unread_horizon(actor, horizon, memory_every)
        elif self.batch.can_fly and isinstance(actor, PilotingActor):
            yield from self._flown_horizon(actor, horizon)
        else:
            yield from (self._advance(actor, None) for _ in range(horizon))
        while self.steps == steps_before:  # A vector environment may spend a whole step on resetting every copy.
            yield self._advance(actor, None)

    def _unread_horizon(self, actor: Actor, horizon: int, memory_every: int) -> Iterator[_Timestep]:
        """Take every step before looking at any, so that the device is never waited for."""
        taken = []
        for index in range(horizon):
            inputs, memory, decision = self._act(actor, None)
            started = time.perf_counter()
            step = self.batch.receive_unread()
            self._set_inputs(step.inputs, step.flags[FRESH], step.rewards[:, 0])
            self.seconds["env"] += time.perf_counter() - started
            is_kept = memory_every and index % memory_every == 0
            taken.append(_Timestep(inputs, memory if is_kept else {}, decision._replace(memory={}), step, []))
        steps = self.batch.read([timestep.step for timestep in taken])
        for timestep, step in zip(taken, steps, strict=True):
            yield timestep._replace(step=step, episodes=self._count(step))

    def _flown_horizon(self, actor: PilotingActor, horizon: int) -> Iterator[_Timestep]:
        """Each process acts for its own environments. The steps are looked at afterwards."""
        started = time.perf_counter()
        self._under_way = False  # If the flight ends early, the environments are ahead of `_inputs`.
        self.batch.launch(actor.pilot(self._inputs), horizon)
        for _ in range(horizon):
            try:
                self.check()
            except BaseException:
                self.batch.call_off()
                raise
            self.batch.advance()
        flown = self.batch.land()
        self._under_way = True

        for actions, outputs, step in zip(flown.actions, flown.outputs, flown.steps, strict=True):
            timestep = _Timestep(self._inputs, {}, actor.decision(actions, outputs), step, self._count(step))
            self._set_inputs(step.inputs, step.flags[FRESH], step.rewards[:, 0])
            yield timestep
        self.seconds["inference"] += flown.acting_seconds
        self.seconds["env"] += time.perf_counter() - started - flown.acting_seconds

    def collect_episodes(
        self, actor: Actor, seeds: Sequence[int], memory_every: int = 0, horizon: int | None = None
    ) -> Rollout:
        """One whole episode for each seed, or as much as fits in a `horizon`. The seed's index is its job.

        An environment that finishes takes the next job.
        """
        return self._stacked(islice(self._episodes(actor, seeds), horizon), memory_every, True)

    def play(self, actor: Actor, seeds: Sequence[int], longest: int = 0) -> Iterator[list[Episode]]:
        """The same, keeping nothing: yields after every step, with the episodes that it finished.

        Unless `longest` is 0, an episode is cut off after that many actions.
        """
        places = spread(len(seeds), self.batch.size) if self.batch.restarts_singly else None
        return (timestep.episodes for timestep in self._episodes(actor, seeds, places, longest))

    def is_playing(self, job: int) -> bool:
        """During `play`: whether any agent is still in this episode."""
        return bool(self._active[self._jobs[:: self.seats] == job].any())

    def _episodes(
        self, actor: Actor, seeds: Sequence[int], places: list[int] | None = None, longest: int = 0
    ) -> Iterator[_Timestep]:
        """`places` are the environments to use, if not all."""
        self._under_way = False
        waiting = deque(enumerate(seeds))
        active = self._active = np.zeros(self.batch.size, bool)
        usable = np.arange(self.batch.size) if places is None else np.unique(places)
        while waiting or active.any():
            if waiting and not (active.all() if self.batch.restarts_singly else active.any()):
                starts = {}
                self._jobs = self._jobs.copy()  # Earlier inputs share its memory.
                for index in usable[~active[usable]][: len(waiting)].tolist():
                    job, starts[index] = waiting.popleft()
                    self._jobs[index * self.seats : (index + 1) * self.seats] = job
                    active[index] = True
                self._restart(starts)
            timestep = self._advance(actor, active)
            active &= ~_on_host(timestep.step.flags[FRESH])[:: self.seats]
            if longest and self._lengths.max() >= longest:
                overdue = (self._lengths >= longest).reshape(-1, self.seats).any(1)
                rows = (overdue.repeat(self.seats) & (self._lengths > 0)).nonzero()[0]
                timestep.episodes.extend(self._episode(row, {}) for row in rows.tolist())
                self._clear_totals(rows)
                active &= ~overdue
            yield timestep

    def _restart(self, seeds: dict[int, int]) -> None:
        started = time.perf_counter()
        restarted = np.isin(np.arange(self.rows) // self.seats, list(seeds))
        self._clear_totals(restarted)
        first = self._tensor(restarted)
        reward = torch.zeros(self.rows, device=self.device)
        if FIRST in self._inputs:
            first = first | self._inputs[FIRST]
            reward = self._inputs[LAST_REWARD]
        self._set_inputs(self.batch.restart(seeds), first, reward)
        self.seconds["env"] += time.perf_counter() - started

    def _tensor(self, array: Any) -> Tensor:
        tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
        return tensor if tensor.device == self.device else tensor.to(self.device)

    def _set_inputs(self, arrays: Arrays, first: Any, reward: Any) -> None:
        self._inputs = {key: self._tensor(array) for key, array in arrays.items()}
        self._inputs[JOB] = self._tensor(self._jobs)
        if self._memory:
            self._inputs[FIRST] = self._tensor(first)
            self._inputs[LAST_REWARD] = self._float(reward).masked_fill(self._inputs[FIRST], 0)

    def _float(self, array: Any) -> Tensor:
        return self._tensor(array.float() if isinstance(array, Tensor) else array.astype(np.float32))

    def _act(self, actor: Actor, active: np.ndarray | None) -> tuple[Tensors, Tensors, Decision]:
        """Choose actions and send them. Gives the inputs and the memory that they were chosen from too."""
        self.check()
        inputs = self._inputs
        memory = self._memory
        started = time.perf_counter()
        with torch.inference_mode():
            decision = actor(inputs, memory)
        decided = time.perf_counter()
        self.batch.send(decision.actions, active)
        self._memory = decision.memory
        self.seconds["inference"] += decided - started
        self.seconds["env"] += time.perf_counter() - decided
        return inputs, memory, decision

    def _advance(self, actor: Actor, active: np.ndarray | None) -> _Timestep:
        inputs, memory, decision = self._act(actor, active)
        started = time.perf_counter()
        step = self.batch.receive()
        if active is not None and not self.batch.restarts_singly:
            step = self._only(step, active)
        episodes = self._count(step)
        if self._rotates_jobs and active is None:
            self._jobs = self._jobs + self.batch.size * _on_host(step.flags[FRESH])
        self._set_inputs(step.inputs, step.flags[FRESH], step.rewards[:, 0])
        self.seconds["env"] += time.perf_counter() - started
        return _Timestep(inputs, memory, decision, step, episodes)

    def _only(self, step: Step, active: np.ndarray) -> Step:
        """Void the steps of environments that have no job but cannot stand still."""
        flags = _on_host(step.flags)
        kept = active[flags[TERMINATED] | flags[TRUNCATED]].nonzero()[0]
        finals = {key: array[kept] for key, array in step.finals.items()} if step.finals and len(kept) else None
        return Step(step.inputs, _on_host(step.rewards) * active[:, None], flags & active, finals, step.infos)

    def _count(self, step: Step) -> list[Episode]:
        flags = _on_host(step.flags)
        self._returns += _on_host(step.rewards)[:, 0]
        valid = flags[VALID]
        self._lengths += valid
        has_stepped = valid if self.seats == 1 else valid.reshape(-1, self.seats).any(1)
        self.steps += self.repeat * int(np.count_nonzero(has_stepped))
        if step.finals is None:
            return []
        rows = (flags[TERMINATED] | flags[TRUNCATED]).nonzero()[0]
        episodes = [self._episode(row, step.infos.get(row, {})) for row in rows.tolist()]
        self._clear_totals(rows)
        return episodes

    def _clear_totals(self, rows: np.ndarray) -> None:
        self._returns[rows] = 0
        self._lengths[rows] = 0

    def _episode(self, row: int, info: Mapping[str, float]) -> Episode:
        reward, length = float(self._returns[row]), int(self._lengths[row])
        return Episode(int(self._jobs[row]), reward, length, info, row)

    @phases.COLLECTING
    def _stacked(self, stream: Iterator[_Timestep], memory_every: int, restarted: bool) -> Rollout:
        timesteps = []
        memories = []
        for index, timestep in enumerate(stream):
            if memory_every and index % memory_every == 0:
                memories.append(timestep.memory)
            # A transformer's memory is large, so only the ones that training starts from are kept.
            if timestep.memory:
                timestep = timestep._replace(memory={}, decision=timestep.decision._replace(memory={}))
            timesteps.append(timestep)
        episodes = [episode for timestep in timesteps for episode in timestep.episodes]
        self.finished += [episode for episode in episodes if episode.row // self.seats not in self.unreported]

        steps = [timestep.step for timestep in timesteps]
        flags = self._tensor(_stack([step.flags for step in steps]))
        finals = [step.finals for step in steps if step.finals]
        final_keys = finals[0] if finals else ()
        return Rollout(
            inputs=_stack_by_key([*(timestep.inputs for timestep in timesteps), self._inputs]),
            finals={key: self._tensor(_concatenate([final[key] for final in finals])) for key in final_keys},
            memory=_stack_by_key(memories),
            actions=torch.stack([timestep.decision.actions for timestep in timesteps]),
            notes=_stack_by_key([timestep.decision.notes for timestep in timesteps]),
            rewards=self._float(_stack([step.rewards for step in steps])),
            terminated=flags[:, TERMINATED],
            ended=flags[:, TERMINATED] | flags[:, TRUNCATED],
            valid=flags[:, VALID],
            episodes=episodes,
            restarted=restarted,
        )
