"""Holding a tank's level at a changing set point, through a long pipe and against an unknown drain."""

from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

HEIGHT_CM, DELAY, STEPS, STEPS_A_SET_POINT = 200.0, 4, 200, 50
INFLOW_CM, OUTFLOW, MOVING_COST = 0.08, 0.3, 0.05


class Tank(gymnasium.Env):
    """It shows the measured level and the set point in cm, and the valve. The action opens the valve, in percent.

    A step costs the cm of error, and a little for moving the valve.
    """

    def __init__(self) -> None:
        self.observation_space = Box(np.float32([-10, 0, 0]), np.float32([HEIGHT_CM + 10, HEIGHT_CM, 100]))
        self.action_space = Box(0, 100, (1,))

    def _observation(self) -> np.ndarray:
        if self.time % STEPS_A_SET_POINT == 0:
            self.set_point = self.np_random.uniform(60, 140)
        return np.array([self.level + self.np_random.normal(0, 0.3), self.set_point, self.pipe[-1]], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.time = 0
        self.level = self.np_random.uniform(60, 140)
        self.drain = self.np_random.uniform(0, 2)
        self.pipe = deque([50.0] * DELAY)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple:
        valve = min(max(float(action[0]), 0.0), 100.0)
        moved = abs(valve - self.pipe[-1])
        self.pipe.append(valve)
        self.drain = min(max(self.drain + self.np_random.normal(0, 0.08), 0.0), 2.0)
        change = INFLOW_CM * self.pipe.popleft() - OUTFLOW * self.level**0.5 - self.drain
        self.level = min(max(self.level + change, 0.0), HEIGHT_CM)
        cost = abs(self.level - self.set_point) + MOVING_COST * moved
        self.time += 1
        return self._observation(), -cost, False, self.time == STEPS, {}


def pid(proportional: float = 3.0, integral: float = 0.13, derivative: float = 5.0) -> Callable:
    """The derivative is of the measurement, and the integral rests while the valve is at a stop."""
    bias, last_level = 50.0, None

    def act(observation: np.ndarray) -> np.ndarray:
        nonlocal bias, last_level
        level, set_point, _ = observation.tolist()
        rise, last_level = 0.0 if last_level is None else level - last_level, level
        valve = bias + proportional * (set_point - level) - derivative * rise
        if 0 < valve < 100:
            bias += integral * (set_point - level)
        return np.float32([valve]).clip(0, 100)

    return act
