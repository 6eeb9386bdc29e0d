"""Which of twenty couriers gets each order."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

CITY_KM, ORDERS, ORDERS_A_COURIER_HOUR = 10.0, 100, 2.4


class Dispatch(gymnasium.Env):
    """A row has the km east and north to the pickup from where a courier will be free, the minutes until then, and
    the courier's km/h. An order costs the minutes until it is picked up.
    """

    def __init__(self, couriers: int = 20) -> None:
        self.couriers = couriers
        low, high = np.float32([-CITY_KM, -CITY_KM, 0, 15]), np.float32([CITY_KM, CITY_KM, np.inf, 45])
        self.observation_space = Box(np.tile(low, (couriers, 1)), np.tile(high, (couriers, 1)))
        self.action_space = Discrete(couriers)

    def _next_order(self) -> np.ndarray:
        self.pickup, self.drop = self.np_random.uniform(0, CITY_KM, (2, 2))
        return np.column_stack([self.pickup - self.places, self.busy, self.speeds]).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.places = self.np_random.uniform(0, CITY_KM, (self.couriers, 2))
        self.speeds = self.np_random.uniform(15, 45, self.couriers)
        self.busy = self.np_random.uniform(-10, 15, self.couriers).clip(0)
        self.orders = 0
        return self._next_order(), {}

    def step(self, action: int) -> tuple:
        minutes_a_km = 60 / self.speeds[action]
        wait = self.busy[action] + minutes_a_km * np.hypot(*(self.pickup - self.places[action]))
        self.busy[action] = wait + minutes_a_km * np.hypot(*(self.drop - self.pickup))
        self.places[action] = self.drop
        gap = self.np_random.exponential(60 / (ORDERS_A_COURIER_HOUR * self.couriers))
        self.busy = np.maximum(self.busy - gap, 0)
        self.orders += 1
        return self._next_order(), -float(wait), False, self.orders == ORDERS, {}


def soonest_arrival(driving_weight: float = 0.8) -> Callable:
    """The minutes until a courier is free, and a weight times those of the drive."""

    def act(rows: np.ndarray) -> int:
        east, north, busy, speed = rows.T
        return int(np.argmin(busy + driving_weight * 60 * np.hypot(east, north) / speed))

    return act
