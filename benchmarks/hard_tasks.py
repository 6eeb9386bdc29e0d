"""Small tasks that are hard in one way each: sparse, deceptive, noisy or long. untuned.py trains on them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Decoy(gymnasium.Env):
    """A prize of 0.2 lies three steps from the start, and one of 1 in the far corner. Either ends the episode."""

    SIDE, LIMIT = 15, 100
    observation_space = Box(0, SIDE - 1, (2,))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.array([2, 1])
        self.time = 0
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place = (self.place + MOVES[action]).clip(0, self.SIDE - 1)
        self.time += 1
        reward = {0: 0.2, 2 * self.SIDE - 2: 1.0}.get(self.place.sum(), 0.0)
        return self.place.astype(np.float32), reward, reward > 0, self.time == self.LIMIT, {}


class Zigzag(gymnasium.Env):
    """A point must pass two walls, at opposite ends, to reach the only reward. Moving costs a little."""

    SPEED, LIMIT = 0.04, 300
    observation_space = Box(0, 1, (2,))
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(0.05, 0.15, 2)
        self.time = 0
        return self.place.astype(np.float32), {}

    def step(self, action):
        x, y = (self.place + self.SPEED * action).clip(0, 1)
        rooms = {min(int(3 * y), 2), min(int(3 * self.place[1]), 2)}
        is_blocked = (rooms == {0, 1} and x < 0.8) or (rooms == {1, 2} and x > 0.2)
        self.place = np.array([x, self.place[1] if is_blocked else y])
        self.time += 1
        arrived = bool(self.place.min() > 0.85)
        reward = arrived - 1e-4 * float(action @ action)
        return self.place.astype(np.float32), reward, arrived, self.time == self.LIMIT, {}


class Rooms(gymnasium.Env):
    """The prize is three narrow doors away. Each step costs a little, and walking into a wall costs more."""

    SIDE, LIMIT = 21, 250
    DOORS, PRIZE = ((3, 10), (10, 17), (17, 10)), (19, 1)
    observation_space = Box(0, SIDE - 1, (2,))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = (1, 1)
        self.time = 0
        return np.float32(self.place), {}

    def step(self, action):
        target = tuple((self.place + MOVES[action]).tolist())
        is_inside = min(target) >= 0 and max(target) < self.SIDE
        is_free = is_inside and (self.SIDE // 2 not in target or target in self.DOORS)
        self.place = target if is_free else self.place
        self.time += 1
        arrived = self.place == self.PRIZE
        reward = 10.0 * arrived - (0.01 if is_free else 0.06)
        return np.float32(self.place), reward, arrived, self.time == self.LIMIT, {}


class Trap(gymnasium.Env):
    """Each step costs the distance to a target, and the straight way there ends in a cup. Staying in it scores -123."""

    SPEED, LIMIT = 0.04, 200
    observation_space = Box(-1, 1, (4,))
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.array([self.np_random.uniform(-0.03, 0.03), -0.2])
        self.velocity = np.zeros(2)
        self.time = 0
        return np.float32([*self.place, *self.velocity]), {}

    def step(self, action):
        self.velocity = 0.7 * self.velocity + 0.3 * action
        x, y = (self.place + self.SPEED * self.velocity).clip(-1, 1)
        is_wall = abs(x) < 0.5 and -0.4 < y < 0.3 and (abs(x) > 0.4 or y > 0.2)
        self.place = self.place if is_wall else np.array([x, y])
        self.time += 1
        distance = float(np.linalg.norm(self.place - [0, 0.8]))
        return np.float32([*self.place, *self.velocity]), -distance, False, self.time == self.LIMIT, {}


class DeepSea(gymnasium.Env):
    """Only moving right on every step pays, and each such move costs. Which action means right varies by cell."""

    DEPTH = 12
    observation_space = Discrete((DEPTH + 1) ** 2)
    action_space = Discrete(2)
    RIGHT = np.random.default_rng(0).integers(2, size=(DEPTH, DEPTH))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = 0
        return 0, {}

    def step(self, action):
        goes_right = int(action == self.RIGHT[self.row, self.column])
        self.column = self.column + 1 if goes_right else max(0, self.column - 1)
        self.row += 1
        reward = (self.column == self.DEPTH) - 0.01 * goes_right / self.DEPTH
        return self.row * (self.DEPTH + 1) + self.column, reward, self.row == self.DEPTH, False, {}


class Noisy(gymnasium.Wrapper):
    """Adds eight numbers of pure noise to each observation, and noise to each reward."""

    EXTRA = 8

    def __init__(self, env, spread):
        super().__init__(env)
        self.spread = spread
        self.observation_space = Box(-np.inf, np.inf, (env.observation_space.shape[0] + self.EXTRA,))

    def _extended(self, observation):
        return np.append(observation, self.np_random.normal(size=self.EXTRA)).astype(np.float32)

    def reset(self, **how):
        observation, info = self.env.reset(**how)
        return self._extended(observation), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return self._extended(observation), reward + self.np_random.normal(0, self.spread), *rest


def noisy_cartpole():
    return Noisy(gymnasium.make("CartPole-v1"), 3.0)


def noisy_acrobot():
    return Noisy(gymnasium.make("Acrobot-v1"), 1.0)


class SparsePendulum(gymnasium.Wrapper):
    """Starts hanging down, and pays 1 for each step within 0.2 radians of the top."""

    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1"))

    def reset(self, **how):
        _, info = self.env.reset(**how)
        angle = np.pi + self.np_random.uniform(-0.1, 0.1)
        self.unwrapped.state = np.array([angle, 0.0])
        return np.float32([np.cos(angle), np.sin(angle), 0]), info

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, float(observation[0] > np.cos(0.2)), *rest


class KeyCorridor(gymnasium.Env):
    """The key lies at one end of a long corridor and the door at the other. Opening it is the only reward."""

    LENGTH, LIMIT = 50, 250
    observation_space = Box(np.float32([0, 0]), np.float32([LENGTH, 1]))
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.LENGTH // 2
        self.has_key = False
        self.time = 0
        return np.float32([self.place, self.has_key]), {}

    def step(self, action):
        self.place = min(max(self.place + action - 1, 0), self.LENGTH)
        self.has_key |= self.place == 0
        self.time += 1
        is_open = bool(self.has_key and self.place == self.LENGTH)
        return np.float32([self.place, self.has_key]), float(is_open), is_open, self.time == self.LIMIT, {}
