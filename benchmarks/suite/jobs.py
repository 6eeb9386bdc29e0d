"""Which waiting job a machine does next, when jobs have due times and a change of tool takes time."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

SHIFT, MEAN_GAP, TOOL_CHANGE, IDLE = 600, 11.0, 5, 3
"""In minutes."""
FIRST_JOBS, TURNED_AWAY_COST = 5, 200.0


class Jobs(gymnasium.Env):
    """A row has a job's minutes of work, the minutes until it is due, its cost for each minute late and its tool,
    which is 1 or 2. Unused rows are zero. The last action leaves the machine idle, and so does an unused row.
    """

    def __init__(self, slots: int = 15) -> None:
        self.slots = slots
        self.observation_space = Dict(
            jobs=Box(-np.inf, np.inf, (slots, 4)),
            machine=Box(np.float32([0, 1]), np.float32([SHIFT, 2])),  # The clock, and the tool that is fitted.
        )
        self.action_space = Discrete(slots + 1)

    def _new_job(self, arrival: float) -> tuple[float, ...]:
        work, slack, cost, tool = self.np_random.random(4).tolist()
        minutes = 2 + int(15 * work)
        return minutes, arrival + minutes + 60 * slack, 1 + int(5 * cost), 1 + int(2 * tool)

    def _observation(self) -> dict[str, np.ndarray]:
        rows = np.zeros((self.slots, 4), np.float32)
        if self.queue:
            rows[: len(self.queue)] = self.queue
            rows[: len(self.queue), 1] -= self.clock
        return {"jobs": rows, "machine": np.array([self.clock, self.tool], np.float32)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.clock, self.tool = 0, 1
        self.queue = [self._new_job(0) for _ in range(FIRST_JOBS)]
        self.next_arrival = self.np_random.exponential(MEAN_GAP)
        return self._observation(), {}

    def step(self, action: int) -> tuple:
        started, minutes = [], IDLE
        if action < len(self.queue):
            started = [self.queue.pop(action)]
            work, _, _, tool = started[0]
            minutes, self.tool = work + TOOL_CHANGE * (tool != self.tool), tool
        end, cost = min(self.clock + minutes, SHIFT), 0.0
        while self.next_arrival <= end:
            job = self._new_job(self.next_arrival)
            if len(self.queue) < self.slots:
                self.queue.append(job)
            else:
                cost += TURNED_AWAY_COST
            self.next_arrival += self.np_random.exponential(MEAN_GAP)
        cost += sum(rate * (end - max(due, self.clock)) for _, due, rate, _ in self.queue + started if due < end)
        self.clock = end
        return self._observation(), -cost, end == SHIFT, False, {}


def apparent_tardiness_cost(slack_scale: float = 30.0, change_penalty: float = 1.5) -> Callable:
    """The usual priority of job shops: cost for each minute of work, less for slack and for a change of tool."""

    def act(observation: dict[str, np.ndarray]) -> int:
        rows = observation["jobs"]
        work, due, rate, tool = rows[rows[:, 0] > 0].T
        change = tool != observation["machine"][1]
        priority = np.log(rate / work) - np.maximum(due - work, 0) / slack_scale - change_penalty * change
        return int(priority.argmax()) if len(work) else len(rows)

    return act
