"""In which order a van visits its stops, whose number differs from day to day."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence

REGION_KM = 40.0
DEPOT = np.float32([20, 20])


class Route(gymnasium.Env):
    """It shows the van's place and the stops that are left. The action is a stop's position in that list.

    The reward is minus the km, with the way back to the depot. An action past the list's end only costs a fine.
    """

    def __init__(self, most_stops: int = 16) -> None:
        self.most_stops = most_stops
        self.observation_space = Dict(van=Box(0, REGION_KM, (2,)), stops=Sequence(Box(0, REGION_KM, (2,)), stack=True))
        self.action_space = Discrete(most_stops)

    def _observation(self) -> dict[str, np.ndarray]:
        return {"van": self.van.copy(), "stops": self.stops.copy()}

    def _info(self) -> dict[str, np.ndarray]:
        return {"action_mask": np.arange(self.most_stops) < len(self.stops)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        count = self.np_random.integers(self.most_stops // 2, self.most_stops + 1)
        self.stops = self.np_random.uniform(0, REGION_KM, (count, 2)).astype(np.float32)
        self.van, self.time = DEPOT, 0
        return self._observation(), self._info()

    def step(self, action: int) -> tuple:
        km = REGION_KM
        if action < len(self.stops):
            km = np.hypot(*(self.stops[action] - self.van))
            self.van, self.stops = self.stops[action], np.delete(self.stops, action, axis=0)
        is_done = not len(self.stops)
        if is_done:
            km += np.hypot(*(DEPOT - self.van))
        self.time += 1
        return self._observation(), -float(km), is_done, self.time == 3 * self.most_stops, self._info()


def nearest_neighbour() -> Callable:
    return lambda observation: int(np.hypot(*(observation["stops"] - observation["van"]).T).argmin())
