"""When a house with solar panels charges its battery, under prices that follow the time of day."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

CAPACITY_KWH, POWER_KW, EFFICIENCY, HOURS = 13.5, 5.0, 0.95, 168
PRICES = (12,) * 6 + (28,) * 3 + (22,) * 7 + (45,) * 5 + (22,) * 3
"""The mean cents for a kWh, by the hour."""
LOADS = (0.5,) * 6 + (1.6,) * 3 + (0.9,) * 7 + (2.4,) * 5 + (1.0,) * 3
EXPORT_SHARE, WEAR_CENTS = 0.3, 1.0


class Battery(gymnasium.Env):
    """It shows the hour, the kWh stored, the price, and the kW of the load and of the panels. The action is the kW
    of charging, and the reward is minus the bill in cents. What is fed into the grid earns a share of the price.
    """

    def __init__(self) -> None:
        self.observation_space = Box(0, np.float32([23, CAPACITY_KWH, 200, 10, 10]))
        self.action_space = Box(-POWER_KW, POWER_KW, (1,))

    def _next_hour(self) -> np.ndarray:
        hour = self.time % 24
        if hour == 0:
            self.sunshine = self.np_random.uniform(0.1, 1)
        price, load, sun = self.np_random.uniform(0.6, 1.4, 3).tolist()
        self.price, self.load = PRICES[hour] * price, LOADS[hour] * load
        self.solar = 3 * self.sunshine * sun * max(0.0, -math.cos(math.pi * hour / 12))
        return np.array([hour, self.stored, self.price, self.load, self.solar], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.time = 0
        self.stored = self.np_random.uniform(0, CAPACITY_KWH / 2)
        return self._next_hour(), {}

    def step(self, action: np.ndarray) -> tuple:
        most_in = min(POWER_KW, (CAPACITY_KWH - self.stored) / EFFICIENCY)
        most_out = min(POWER_KW, self.stored * EFFICIENCY)
        power = min(max(float(action[0]), -most_out), most_in)
        self.stored = max(0.0, self.stored + (power * EFFICIENCY if power > 0 else power / EFFICIENCY))
        bought = self.load - self.solar + power
        bill = bought * self.price * (1 if bought > 0 else EXPORT_SHARE) + WEAR_CENTS * abs(power)
        self.time += 1
        return self._next_hour(), -bill, False, self.time == HOURS, {}


def price_thresholds(cheap: float = 14.0, dear: float = 23.0) -> Callable:
    """Store spare sunshine, fill up when power is cheap, and cover the load when it is dear."""

    def act(observation: np.ndarray) -> np.ndarray:
        _, _, price, load, solar = observation
        power = solar - load if price > dear else max(solar - load, 0)
        if price < cheap:
            power = POWER_KW
        return np.float32([power]).clip(-POWER_KW, POWER_KW)

    return act
