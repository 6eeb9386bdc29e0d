"""Small tasks whose best return under a limit, or from a log, is known."""

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete
from scipy.optimize import linprog

DAYS = 10
PRICES = (1.0, 2.0, 4.0)
HOURS = np.arange(4)


class Overtime(gymnasium.Env):
    """Each day, `h` hours of overtime earn the day's price times √h. A `bonus` is added to every day."""

    observation_names = ("price",)
    action_names = ("none", "one hour", "two hours", "<b>three</b>")

    def __init__(self, bonus=0.0, flipped=False):
        self.observation_space = Box(0, 4, (1,))
        self.action_space = Discrete(len(HOURS))
        self.bonus = bonus
        self.flipped = flipped

    def _day(self):
        self.price = PRICES[self.np_random.integers(len(PRICES))]
        return np.float32([self.price])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.days = (options or {}).get("days", DAYS)
        return self._day(), {}

    def step(self, hours):
        reward = self.price * (3 - hours if self.flipped else hours) ** 0.5 + self.bonus
        self.days -= 1
        return self._day(), reward, self.days == 0, False, {"overtime": hours, "late": hours == 3}


def best_overtime(overtime, late=DAYS):
    """By linear programming, over the chance of each action at each price."""
    days = DAYS / len(PRICES)
    rewards = days * np.outer(PRICES, HOURS**0.5).ravel()
    costs = days * np.array([np.tile(HOURS, len(PRICES)), np.tile(HOURS == 3, len(PRICES))])
    one_action = np.kron(np.eye(len(PRICES)), np.ones(len(HOURS)))
    return -linprog(-rewards, costs, [overtime, late], one_action, np.ones(len(PRICES))).fun


class Throttle(gymnasium.Env):
    """Speed `v` earns the slope times `v`, and burns `v`² of fuel."""

    def __init__(self):
        self.observation_space = Box(0, 2, (1,))
        self.action_space = Box(0, 3, (1,))

    def _road(self):
        self.slope = self.np_random.uniform(0, 2)
        return np.float32([self.slope])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 20
        return self._road(), {}

    def step(self, action):
        speed = float(action[0])
        reward = self.slope * speed
        self.left -= 1
        return self._road(), reward, self.left == 0, False, {"fuel": speed**2}


def best_throttle(fuel):
    """By Cauchy and Schwarz, the speed is in proportion to the slope, whose mean square is 4/3."""
    return (20 * 4 / 3 * fuel) ** 0.5


class Room(gymnasium.Env):
    """Heating costs a little and works a step later. The draught is shown, and matters to nothing."""

    observation_names = ("temperature", "draught")

    def __init__(self):
        self.observation_space = Box(-50, 50, (2,))
        self.action_space = Discrete(2)

    def _seen(self):
        return np.float32([self.temperature, self.np_random.normal()]).round(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.left = self.np_random.uniform(16, 24), 20
        return self._seen(), {}

    def step(self, heats):
        reward = -abs(self.temperature - 20) - 0.1 * heats
        self.temperature += heats - 0.5 + self.np_random.normal(0, 0.1)
        self.left -= 1
        return self._seen(), round(reward, 3), False, self.left == 0, {}


def steady(observation):
    return 1


def chilly(observation):
    return int(observation[0] < 17.5)


def room_log(episodes, random_share=0.4):
    env, rng, rows = Room(), np.random.default_rng(0), []
    for episode in range(episodes):
        observation, _ = env.reset(seed=5000 + episode)
        for step in range(20):
            action = int(rng.integers(2)) if rng.random() < random_share else chilly(observation)
            following, reward, *_ = env.step(action)
            rows.append((episode, step, *(round(float(one), 2) for one in observation), action, reward))
            observation = following
    return pd.DataFrame(rows, columns=["episode", "step", *Room.observation_names, "action", "reward"])
