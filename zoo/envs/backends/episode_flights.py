"""Flights of whole episodes: each process plays its share of them, and keeps only their totals.

They play in short stretches, called legs. The processes meet after each, so that errors and signals are noticed.
Where a leg ends changes no result.
"""

import math
import time
from collections import deque
from collections.abc import Sequence

import numpy as np

from zoo.envs.backends.batch import Leg, Pilot, Played, checked, spread
from zoo.envs.backends.shard import Shard
from zoo.spaces.checks import ValueCheck

LEG_SECONDS = 0.2


class EpisodeFlight:
    """One shard's part. Each environment must have one agent."""

    def __init__(self, shard: Shard, pilot: Pilot, seeds: Sequence[int], check: ValueCheck) -> None:
        self.shard = shard
        self.pilot = pilot
        self.seeds = seeds
        self.check = check
        self.rows = slice(shard.indices.start, shard.indices.stop)
        self.own = shard.buffers.of_rows(self.rows)
        self.steps = 0
        shard.buffers.is_called_off[:] = False
        size = len(shard.buffers.active)
        self._returns = np.zeros(size)
        self._first_steps = dict.fromkeys(shard.indices, 0)
        self._jobs: dict[int, deque[int]] = {row: deque() for row in shard.indices}
        """By row, with the one in progress first."""
        for job, row in enumerate(spread(len(seeds), size)):
            if row in shard.indices:
                self._jobs[row].append(job)
        for row in shard.indices:
            self._start_next(row)

    def leg(self, until: int) -> Leg:
        """Fly for a moment. Unless `until` is 0, go no further than that step of the flight."""
        buffers = self.shard.buffers
        deadline = time.perf_counter() + LEG_SECONDS
        last_step = until or math.inf
        steps_before = self.steps
        played: list[Played] = []
        while buffers.active[self.rows].any() and self.steps < last_step:
            try:
                played += self._step()
            except BaseException:
                buffers.is_called_off[:] = True  # A worker that is still busy would be killed, not closed.
                raise
            if buffers.is_called_off or time.perf_counter() > deadline:
                break
        return Leg(played, has_moved=self.steps > steps_before)

    def _step(self) -> list[Played]:
        # For all rows, since the rounding of a product may depend on its size, and so on the number of workers.
        actions, _ = self.pilot(self.shard.buffers.inputs, 0)
        self.own.begin_step(actions[self.rows])
        infos = self.shard.step(auto_reset=False)
        checked(self.own.outcome(infos), self.check)
        self.steps += 1
        self._returns[self.rows] += self.own.rewards[:, 0]

        played = []
        for row, info in infos.items():  # A row has one exactly when its episode has ended.
            length = self.steps - self._first_steps[row]
            played.append(Played(self._jobs[row].popleft(), float(self._returns[row]), length, info))
            self._start_next(row)
        return played

    def _start_next(self, row: int) -> None:
        jobs = self._jobs[row]
        self.shard.buffers.active[row] = bool(jobs)
        if jobs:
            self._returns[row] = 0
            self._first_steps[row] = self.steps
            self.shard.restart({row: self.seeds[jobs[0]]})
            self.check({key: array[row : row + 1] for key, array in self.shard.buffers.inputs.items()})
