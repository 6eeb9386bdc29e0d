"""Tiny tasks whose observations are rows, lists, graphs and boards."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, MultiBinary, Sequence


class OneChoice(gymnasium.Env):
    """Each episode is one step, and the right action earns 1."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.draw(self.np_random)
        return self.shown, self.info()

    def info(self):
        return {}

    def step(self, action):
        return self.shown, float(self.reward(action)), True, False, self.info()


class Cheapest(OneChoice):
    """Pick the row with the least first column. `before` and `after` count the actions that pick none."""

    def __init__(self, rows=12, before=0, after=0, is_padded=False, is_masked=False):
        self.rows, self.before, self.is_padded, self.is_masked = rows, before, is_padded, is_masked
        self.observation_space = Box(0, 100, (rows, 3))
        self.action_space = Discrete(before + rows + after)

    def draw(self, rng):
        self.table = rng.uniform(1, 100, (self.rows, 3)).astype(np.float32)
        self.count = rng.integers(2, self.rows + 1) if self.is_padded else self.rows
        self.table[self.count :] = 0
        return self.table

    def info(self):
        mask = np.ones(self.action_space.n, bool)
        mask[self.before + self.count : self.before + self.rows] = False
        return {"action_mask": mask} if self.is_masked else {}

    def reward(self, action):
        row = action - self.before
        prices = self.table[: self.count, 0]
        return 1 - (prices[row] - prices.min()) / 30 if 0 <= row < self.count else -1


class CheapestInColumns(Cheapest):
    def __init__(self, rows=12):
        super().__init__(rows, after=1, is_padded=True, is_masked=True)
        column = Box(0, 100, (rows,))
        self.observation_space = Dict(price=column, weight=column, action_mask=MultiBinary(rows + 1))

    def draw(self, rng):
        table = super().draw(rng)
        return {"price": table[:, 0], "weight": table[:, 1], "action_mask": self.info()["action_mask"].astype(np.int8)}


class CheapestInList(Cheapest):
    def __init__(self, rows=12, stack=False):
        super().__init__(rows, is_padded=True, is_masked=True)
        self.stack = stack
        self.observation_space = Sequence(Dict(price=Box(0, 100, (1,)), kind=Discrete(2)), stack=stack)

    def draw(self, rng):
        table = super().draw(rng)[: self.count]
        prices, kinds = table[:, :1], (table[:, 1] > 50).astype(np.int64)
        if self.stack:
            return {"price": prices, "kind": kinds}
        return tuple({"price": price, "kind": kind} for price, kind in zip(prices, kinds, strict=True))


class Bargains(Cheapest):
    """An action for each row, which should be high where the row's first column is low."""

    def __init__(self, rows=12, continuous=False):
        super().__init__(rows)
        self.action_space = Box(0, 1, (rows,)) if continuous else MultiBinary(rows)

    def info(self):
        return {}

    def reward(self, action):
        return np.mean(1 - np.abs(action - (self.table[:, 0] < 50)))


class Crowd(OneChoice):
    """Is anyone in a list of any length taller than 0.85?"""

    observation_space = Sequence(Box(0, 1, (2,)), stack=True)
    action_space = Discrete(2)

    def __init__(self, most=8):
        self.most = most

    def draw(self, rng):
        return rng.random((rng.integers(self.most + 1), 2), np.float32)

    def reward(self, action):
        return action == (self.shown[:, 0] > 0.85).any()


class Neighbour(OneChoice):
    """Pick the node that the marked one leads to. Only the edges tell."""

    def __init__(self, rows=10):
        self.rows = rows
        self.observation_space = Graph(Box(0, 1, (1,)), Discrete(2))
        self.action_space = Discrete(rows)

    def draw(self, rng):
        ring = rng.permutation(self.rows)
        self.answer = ring[1]
        nodes = (np.arange(self.rows) == ring[0]).astype(np.float32)[:, None]
        return GraphInstance(nodes, rng.integers(2, size=self.rows), np.stack([ring, np.roll(ring, -1)], 1))

    def reward(self, action):
        return action == self.answer


class Touching(OneChoice):
    """Are the two pieces on a board side by side?"""

    observation_space = Box(0, 2, (9, 9), np.int8)
    action_space = Discrete(2)

    def draw(self, rng):
        board = np.zeros((9, 9), np.int8)
        row, column = rng.integers(2, 7, 2)
        self.gap = rng.integers(2)
        down, right = (1 + self.gap) * rng.choice([[0, 1], [1, 0], [0, -1], [-1, 0]])
        board[row, column], board[row + down, column + right] = 1, 2
        return board

    def reward(self, action):
        return action == self.gap


class Prices(gymnasium.Env):
    """The latest twelve days, in order. It has as many actions as rows by chance."""

    observation_space = Box(-10, 10, (12, 2))
    action_space = Discrete(12)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.days = self.np_random.normal(size=(12, 2)).astype(np.float32)
        return self.days, {}

    def step(self, action):
        self.days = np.concatenate([self.days[1:], self.np_random.normal(size=(1, 2)).astype(np.float32)])
        return self.days, 0.0, False, self.np_random.random() < 0.05, {}


class Steering(Cheapest):
    """A few rows, and as many actions that have nothing to do with them."""

    def __init__(self):
        super().__init__(rows=5)

    def reward(self, action):
        return action * self.table[0, 0] / 100


class Listed(Cheapest):
    """Choosing a row takes it off the list, and only the last step pays."""

    def __init__(self, before):
        super().__init__(rows=8, before=before, after=1 - before)

    def step(self, action):
        if 0 <= (row := action - self.before) < self.rows:
            fresh = self.np_random.uniform(1, 100, (1, 3)).astype(np.float32)
            self.table = np.concatenate([np.delete(self.table, row, 0), fresh])
        return self.table, 0.0, False, self.np_random.random() < 0.05, {}
