"""Steps environments for any agent: fixed horizons or whole episodes, with their statistics and step counts."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.collect.rollout import Episode, Rollout
from zoo.envs.backends.batch import FRESH, TERMINATED, TRUNCATED, VALID, Arrays, EnvBatch, Step
from zoo.errors import ZooError
from zoo.policy import FIRST, JOB, LAST_REWARD, Actor, Decision, Policy, Tensors


class _Moment(NamedTuple):
    inputs: Tensors
    memory: Tensors
    decision: Decision
    step: Step
    episodes: list[Episode]


def _on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def _require_finite(name: str, array: Any) -> None:
    finite = np.isfinite(array) if isinstance(array, np.ndarray) else _on_host(array.isfinite().all())
    if np.count_nonzero(finite) < finite.size:
        raise ZooError(f"The environment gave a non-finite {name} (NaN or infinity).")


class Collector:
    def __init__(
        self, batch: EnvBatch, policy: Policy, seed: int = 0, check: Callable[[], None] = lambda: None, repeat: int = 1
    ) -> None:
        """`check` runs before every step, and may raise to stop early. Each action counts as `repeat` steps."""
        self.batch, self.policy, self.seed, self.check, self.repeat = batch, policy, seed, check, repeat
        self.seats, self.device = policy.spaces.seats, policy.device
        self.rows = batch.size * self.seats
        self.steps = 0
        """Environment steps taken; several agents moving at once count as one."""
        self.counted = 0
        """How many of them the training loop has charged to the budget."""
        self.finished: list[Episode] = []
        """Episodes of `collect` and `collect_episodes`, until the training loop takes them."""
        self.seconds = {"env": 0.0, "inference": 0.0}
        self.spare: Callable[[], EnvBatch] = lambda: batch
        """Gives environments for `play_aside`."""
        self._under_way = False
        self._returns, self._lengths = np.zeros(self.rows), np.zeros(self.rows, np.int64)
        self._jobs = np.arange(self.rows) // self.seats
        self._inputs: Tensors = {}
        self._memory = policy.initial_memory(self.rows)

    def abandon_episodes(self) -> None:
        """Make the next `collect` start afresh, because someone else has used the environments."""
        self._under_way = False

    def collect(self, actor: Actor, horizon: int, memory_every: int = 0) -> Rollout:
        """The next `horizon` steps of every environment."""
        if restarted := not self._under_way:
            first_seed = self.seed + self.steps
            self._jobs = np.arange(self.rows) // self.seats
            self._restart({index: first_seed + index for index in range(self.batch.size)})
            self._under_way = True
        return self._stacked((self._advance(actor, None) for _ in range(horizon)), memory_every, restarted)

    def collect_episodes(self, actor: Actor, seeds: Sequence[int], memory_every: int = 0) -> Rollout:
        """One whole episode for each seed; its index is its job. An environment that finishes takes the next job."""
        return self._stacked(self._episodes(actor, seeds), memory_every, True)

    def play(self, actor: Actor, seeds: Sequence[int]) -> Iterator[list[Episode]]:
        """The same, keeping nothing: yields after every step, with the episodes that it finished."""
        return (moment.episodes for moment in self._episodes(actor, seeds))

    def play_aside(self, actor: Actor, seeds: Sequence[int]) -> list[Episode]:
        """`play` on spare environments, so that episodes in progress go on afterwards. The steps count as ours."""
        other = Collector(self.spare(), self.policy, check=self.check, repeat=self.repeat)
        episodes = [episode for step in other.play(actor, seeds) for episode in step]
        self.steps += other.steps
        self.seconds = {part: spent + other.seconds[part] for part, spent in self.seconds.items()}
        return episodes

    def _episodes(self, actor: Actor, seeds: Sequence[int]) -> Iterator[_Moment]:
        self._under_way = False
        waiting, active = deque(enumerate(seeds)), np.zeros(self.batch.size, bool)
        while waiting or active.any():
            if waiting and not (active.all() if self.batch.restarts_singly else active.any()):
                starts, self._jobs = {}, self._jobs.copy()
                for index in (~active).nonzero()[0][: len(waiting)].tolist():
                    self._jobs[index * self.seats : (index + 1) * self.seats], starts[index] = waiting.popleft()
                    active[index] = True
                self._restart(starts)
            moment = self._advance(actor, active)
            active &= ~_on_host(moment.step.flags[FRESH])[:: self.seats]
            yield moment

    def _restart(self, seeds: dict[int, int]) -> None:
        started = time.perf_counter()
        restarted = np.isin(np.arange(self.rows) // self.seats, list(seeds))
        self._returns[restarted] = self._lengths[restarted] = 0
        first, reward = self._tensor(restarted), torch.zeros(self.rows, device=self.device)
        if FIRST in self._inputs:
            first, reward = first | self._inputs[FIRST], self._inputs[LAST_REWARD]
        self._look(self.batch.restart(seeds), first, reward)
        self.seconds["env"] += time.perf_counter() - started

    def _tensor(self, array: Any) -> Tensor:
        tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
        return tensor if tensor.device == self.device else tensor.to(self.device)

    def _look(self, arrays: Arrays, first: Any, reward: Any) -> None:
        for key, array in arrays.items():
            _require_finite(key, array)
        self._inputs = {key: self._tensor(array) for key, array in {**arrays, JOB: self._jobs}.items()}
        if self._memory:
            self._inputs[FIRST] = self._tensor(first)
            self._inputs[LAST_REWARD] = self._float(reward).masked_fill(self._inputs[FIRST], 0)

    def _float(self, array: Any) -> Tensor:
        return self._tensor(array.float() if isinstance(array, Tensor) else array.astype(np.float32))

    def _advance(self, actor: Actor, active: np.ndarray | None) -> _Moment:
        self.check()
        inputs, memory = self._inputs, self._memory
        started = time.perf_counter()
        with torch.inference_mode():
            decision = actor(inputs, memory)
        decided = time.perf_counter()
        self.batch.send(decision.actions, active)
        step = self.batch.receive()
        if active is not None and not self.batch.restarts_singly:
            step = self._only(step, active)
        _require_finite("reward", step.rewards)
        self._memory = decision.memory
        self._look(step.inputs, step.flags[FRESH], step.rewards[:, 0])
        episodes = self._tally(step)
        self.seconds["inference"] += decided - started
        self.seconds["env"] += time.perf_counter() - decided
        return _Moment(inputs, memory, decision, step, episodes)

    def _only(self, step: Step, active: np.ndarray) -> Step:
        """Void the steps of environments that have no job but cannot stand still."""
        flags = _on_host(step.flags)
        kept = active[flags[TERMINATED] | flags[TRUNCATED]].nonzero()[0]
        finals = {key: array[kept] for key, array in step.finals.items()} if step.finals and len(kept) else None
        return Step(step.inputs, _on_host(step.rewards) * active[:, None], flags & active, finals, step.infos)

    def _tally(self, step: Step) -> list[Episode]:
        flags = _on_host(step.flags)
        self._returns += _on_host(step.rewards)[:, 0]
        self._lengths += flags[VALID]
        self.steps += self.repeat * int(
            np.count_nonzero(flags[VALID] if self.seats == 1 else flags[VALID].reshape(-1, self.seats).any(1))
        )
        if step.finals is None:
            return []
        for key, array in step.finals.items():
            _require_finite(key, array)
        rows = (flags[TERMINATED] | flags[TRUNCATED]).nonzero()[0]
        episodes = [
            Episode(
                int(self._jobs[row]), float(self._returns[row]), int(self._lengths[row]), step.infos.get(row, {}), row
            )
            for row in rows.tolist()
        ]
        self._returns[rows] = self._lengths[rows] = 0
        return episodes

    def _stacked(self, moments: Iterator[_Moment], memory_every: int, restarted: bool) -> Rollout:
        inputs, memories, actions, notes, steps, episodes = [], [], [], [], [], []
        for index, moment in enumerate(moments):
            inputs.append(moment.inputs)
            actions.append(moment.decision.actions)
            notes.append(moment.decision.notes)
            steps.append(moment.step)
            episodes += moment.episodes
            if memory_every and index % memory_every == 0:
                memories.append(moment.memory)
        self.finished += episodes

        def joined(arrays: list[Any], how: str) -> Any:
            return getattr(torch if isinstance(arrays[0], Tensor) else np, how)(arrays)

        def stacked(tables: list[Tensors]) -> Tensors:
            return {key: torch.stack([table[key] for table in tables]) for key in tables[0]} if tables else {}

        flags = self._tensor(joined([step.flags for step in steps], "stack"))
        finals = [step.finals for step in steps if step.finals]
        return Rollout(
            inputs=stacked([*inputs, self._inputs]),
            finals={
                key: self._tensor(joined([final[key] for final in finals], "concatenate"))
                for key in (finals[0] if finals else ())
            },
            memory=stacked(memories),
            actions=torch.stack(actions),
            notes=stacked(notes),
            rewards=self._float(joined([step.rewards for step in steps], "stack")),
            terminated=flags[:, TERMINATED],
            ended=flags[:, TERMINATED] | flags[:, TRUNCATED],
            valid=flags[:, VALID],
            episodes=episodes,
            restarted=restarted,
        )
