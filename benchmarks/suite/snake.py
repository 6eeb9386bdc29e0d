"""Snake, on a small board."""

from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

SIDE, STEPS = 8, 300
EMPTY, BODY, HEAD, FOOD = range(4)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


def is_free(board: np.ndarray, row: int, column: int) -> bool:
    return 0 <= row < SIDE and 0 <= column < SIDE and board[row, column] in (EMPTY, FOOD)


class Snake(gymnasium.Env):
    """Food pays 1. Running into a wall or the body costs 1 and ends the game."""

    def __init__(self) -> None:
        self.observation_space = Box(EMPTY, FOOD, (SIDE, SIDE), np.int8)
        self.action_space = Discrete(len(MOVES))

    def _place_food(self) -> None:
        empty = np.flatnonzero(self.board == EMPTY)
        if len(empty):
            self.board.flat[empty[self.np_random.integers(len(empty))]] = FOOD

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.time = 0
        self.board = np.zeros((SIDE, SIDE), np.int8)
        self.body = deque([(SIDE // 2, 2), (SIDE // 2, 3)])
        self.board[self.body[0]], self.board[self.body[1]] = BODY, HEAD
        self._place_food()
        return self.board.copy(), {}

    def step(self, action: int) -> tuple:
        neck = self.body[-1]
        head = (neck[0] + MOVES[action][0], neck[1] + MOVES[action][1])
        if not is_free(self.board, *head):
            return self.board.copy(), -1.0, True, False, {}
        eats = self.board[head] == FOOD
        self.body.append(head)
        self.board[neck], self.board[head] = BODY, HEAD
        if eats:
            self._place_food()
        else:
            self.board[self.body.popleft()] = EMPTY
        self.time += 1
        return self.board.copy(), float(eats), False, self.time == STEPS, {}


def towards_food() -> Callable:
    """The move that gets nearest the food, of those that neither die nor enter a cell with no way out."""

    def act(board: np.ndarray) -> int:
        head, food = (divmod(int(np.argmax(board == kind)), SIDE) for kind in (HEAD, FOOD))

        def badness(action: int) -> tuple[bool, bool, int]:
            row, column = head[0] + MOVES[action][0], head[1] + MOVES[action][1]
            has_exit = any(is_free(board, row + down, column + right) for down, right in MOVES)
            return not is_free(board, row, column), not has_exit, abs(row - food[0]) + abs(column - food[1])

        return min(range(len(MOVES)), key=badness)

    return act
