"""How much to order each day, when deliveries take three days and demand follows the week."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

DEMAND = (6, 5, 6, 8, 13, 17, 4)
"""The mean, from Monday to Sunday."""
LEAD_DAYS, LARGEST_ORDER, SHELF, DAYS = 3, 20, 100, 91
HOLDING_COST, LOST_SALE_COST, DELIVERY_COST = 0.5, 6.0, 2.0


class Stock(gymnasium.Env):
    """It shows the weekday, the stock, and what arrives tomorrow and the day after. Unmet demand is lost."""

    def __init__(self) -> None:
        self.observation_space = Box(0, np.float32([6, SHELF, LARGEST_ORDER, LARGEST_ORDER]))
        self.action_space = Discrete(LARGEST_ORDER + 1)

    def _observation(self) -> np.ndarray:
        return np.array([self.day % 7, self.stock, *self.on_order], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.day = 0
        self.stock = int(self.np_random.integers(10, 30))
        self.on_order = [0] * (LEAD_DAYS - 1)
        return self._observation(), {}

    def step(self, action: int) -> tuple:
        demand = self.np_random.poisson(DEMAND[self.day % 7])
        sold = min(demand, self.stock)
        self.stock -= sold
        cost = HOLDING_COST * self.stock + LOST_SALE_COST * (demand - sold) + DELIVERY_COST * (action > 0)
        self.on_order.append(int(action))
        self.stock = min(self.stock + self.on_order.pop(0), SHELF)
        self.day += 1
        return self._observation(), -float(cost), False, self.day == DAYS, {}


def order_up_to(safety: float = 1.0, smallest: int = 3) -> Callable:
    """Cover the demand until the order after this one arrives, and `safety` standard deviations more."""

    def act(observation: np.ndarray) -> int:
        expected = sum(DEMAND[(int(observation[0]) + ahead) % 7] for ahead in range(LEAD_DAYS + 1))
        order = round(expected + safety * expected**0.5 - float(observation[1:].sum()))
        return min(order, LARGEST_ORDER) if order >= smallest else 0

    return act
