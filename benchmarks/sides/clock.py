"""How every side of speed.py is timed, so that they are all timed alike. It imports no library."""

import json
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

WARM_UP_SHARE = 0.4
LEAST_TICKS = 2


class SteadyRate:
    """Steps a second over whole cycles of learning, after a warm-up that holds any recording or compiling."""

    def __init__(self, seconds: float, learning_starts: int) -> None:
        self.seconds = seconds
        self.learning_starts = learning_starts
        self.is_warm = False
        self.ticks: list[tuple[float, int]] = []

    def tick(self, steps: int) -> bool:
        """Call it at the same point of every cycle. Returns whether to go on."""
        if steps <= self.learning_starts:
            return True
        self.ticks.append((time.perf_counter(), steps))
        elapsed = self.ticks[-1][0] - self.ticks[0][0]
        if self.is_warm:
            return len(self.ticks) < LEAST_TICKS or elapsed < self.seconds
        if len(self.ticks) >= LEAST_TICKS and elapsed >= WARM_UP_SHARE * self.seconds:
            self.is_warm = True
            self.ticks = self.ticks[-1:]
        return True

    @property
    def rate(self) -> float:
        (start, first_step), (end, last_step) = self.ticks[0], self.ticks[-1]
        return (last_step - first_step) / (end - start)


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=200, repeat=20)) / 200 * 1e6


def serve(*jobs: Callable[..., Any]) -> None:
    """Run the job that the command line names on the JSON of its keyword arguments, and print its result as JSON."""
    name, arguments = sys.argv[1:]
    job = {job.__name__: job for job in jobs}[name]
    print(json.dumps(job(**json.loads(arguments))))
