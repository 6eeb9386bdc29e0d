"""Which customers to accept, when machines are few and some customers pay more than others."""

from collections.abc import Callable
from functools import cache
from math import comb
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

MACHINES, CUSTOMERS, RETURN_CHANCE = 12, 200, 0.04
OFFERS = (15, 40, 70, 160)


class Admission(gymnasium.Env):
    """It shows the free machines, the offer, and the customers still to come with this one. Action 1 accepts."""

    def __init__(self) -> None:
        self.observation_space = Box(0, np.float32([MACHINES, max(OFFERS), CUSTOMERS]))
        self.action_space = Discrete(2)

    def _next_customer(self) -> np.ndarray:
        self.offer = OFFERS[self.np_random.integers(len(OFFERS))]
        return np.array([self.free, self.offer, self.left], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.free, self.left = MACHINES, CUSTOMERS
        return self._next_customer(), {}

    def step(self, action: int) -> tuple:
        is_accepted = bool(action and self.free)
        paid = float(self.offer * is_accepted)
        self.free -= is_accepted
        self.free += int(np.count_nonzero(self.np_random.random(MACHINES)[self.free :] < RETURN_CHANCE))
        self.left -= 1
        return self._next_customer(), paid, self.left == 0, False, {}


@cache
def solve() -> tuple[np.ndarray, float]:
    """By backward induction: the least offer to accept, by customers left and free machines, and the best return."""
    returning = np.zeros((MACHINES + 1, MACHINES + 1))
    for free in range(MACHINES + 1):
        busy = MACHINES - free
        for back in range(busy + 1):
            returning[free, free + back] = comb(busy, back) * RETURN_CHANCE**back * (1 - RETURN_CHANCE) ** (busy - back)
    least = np.full((CUSTOMERS + 1, MACHINES + 1), np.inf)
    value = np.zeros(MACHINES + 1)
    for left in range(1, CUSTOMERS + 1):
        afterwards = returning @ value
        least[left, 1:] = np.diff(afterwards)
        value = afterwards + np.maximum(np.array(OFFERS)[:, None] - least[left], 0).mean(0)
    return least, float(value[MACHINES])


def optimal() -> Callable:
    least, _ = solve()

    def act(observation: np.ndarray) -> int:
        free, offer, left = observation.astype(int)
        return int(offer > least[left, free])

    return act
