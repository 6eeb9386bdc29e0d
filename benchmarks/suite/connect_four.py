"""Connect four against an opponent that wins if it can, blocks if it must, and otherwise plays at random."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

ROWS, COLUMNS = 6, 7
STRIDE = ROWS + 1
"""A player's stones are the bits of a number, column by column. A spare bit keeps the columns apart."""
CENTRE_FIRST = (3, 2, 4, 1, 5, 0, 6)


def bit(row: int, column: int) -> int:
    return 1 << (STRIDE * column + row)


def winning_cells(stones: int) -> int:
    """The cells that would complete a line of four."""
    cells = 0
    for way in (1, STRIDE - 1, STRIDE, STRIDE + 1):
        before, after = stones << way & stones << 2 * way, stones >> way & stones >> 2 * way
        cells |= before & (stones << 3 * way | stones >> way) | after & (stones >> 3 * way | stones << way)
    return cells


def winning_columns(stones: int, heights: list[int]) -> list[int]:
    cells = winning_cells(stones)
    return [column for column, row in enumerate(heights) if row < ROWS and cells & bit(row, column)]


class ConnectFour(gymnasium.Env):
    """The agent's stones are 1 and the opponent's -1, and row 0 is the bottom. Either may begin.

    A win pays 1 and a loss -1. Choosing a full column loses.
    """

    def __init__(self) -> None:
        self.observation_space = Box(-1, 1, (ROWS, COLUMNS), np.int8)
        self.action_space = Discrete(COLUMNS)

    def _drop(self, player: int, column: int) -> bool:
        """Whether the move wins."""
        row = self.heights[column]
        wins = bool(winning_cells(self.stones[player]) & bit(row, column))
        self.stones[player] |= bit(row, column)
        self.board[row, column] = player
        self.heights[column] += 1
        return wins

    def _open_columns(self) -> list[int]:
        return [column for column, row in enumerate(self.heights) if row < ROWS]

    def _reply(self) -> bool:
        urgent = winning_columns(self.stones[-1], self.heights) or winning_columns(self.stones[1], self.heights)
        choices = urgent or self._open_columns()
        return self._drop(-1, choices[self.np_random.integers(len(choices))])

    def _info(self) -> dict[str, np.ndarray]:
        return {"action_mask": self.board[-1] == 0}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.board = np.zeros((ROWS, COLUMNS), np.int8)
        self.heights, self.stones = [0] * COLUMNS, {1: 0, -1: 0}
        if self.np_random.random() < 0.5:
            self._reply()
        return self.board.copy(), self._info()

    def step(self, action: int) -> tuple:
        if self.heights[action] == ROWS:
            result = -1
        elif self._drop(1, int(action)):
            result = 1
        else:
            result = -1 if self._open_columns() and self._reply() else 0
        return self.board.copy(), float(result), result != 0 or not self._open_columns(), False, self._info()


def win_block_centre() -> Callable:
    """Win, or else block, or else play nearest the centre where the opponent cannot win on top."""

    def act(board: np.ndarray) -> int:
        own, other = (sum(bit(*cell) for cell in np.argwhere(board == player).tolist()) for player in (1, -1))
        heights = np.count_nonzero(board, axis=0).tolist()
        legal = [column for column in CENTRE_FIRST if heights[column] < ROWS]
        risky = winning_columns(other, [row + 1 for row in heights])
        safe = [column for column in legal if column not in risky]
        return (winning_columns(own, heights) or winning_columns(other, heights) or safe or legal)[0]

    return act
