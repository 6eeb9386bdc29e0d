"""Rules for the tasks of other people's packages."""

from collections import deque
from collections.abc import Callable
from itertools import count

import numpy as np

LEFT, IDLE, RIGHT, FASTER, SLOWER = range(5)
"""highway-env's actions."""


def keep_a_gap(safe_metres: float = 15.0, free_metres: float = 25.0, seconds: float = 1.0) -> Callable:
    """On the highway: speed up in a free lane, move to a freer one if there is room, and otherwise brake.

    A gap is what will be left of it in `seconds`.
    """

    def act(rows: np.ndarray) -> int:
        lane = round(float(rows[0, 2]) * 3)
        cars = [(200 * x, 12 * y, 80 * speed) for present, x, y, speed, _ in rows[1:].tolist() if present]

        def gap(side: int, behind: float) -> float:
            soon = [x + seconds * min(speed, 0) for x, y, speed in cars if abs(y - 4 * side) < 3 and x > -behind]
            return min(soon, default=200.0)

        ahead = gap(0, 0)
        if ahead > free_metres:
            return FASTER
        sides = [(gap(side, 8), IDLE + side) for side in (-1, 1) if 0 <= lane + side < 3]
        room, turn = max(sides)
        if room > max(ahead, safe_metres):
            return turn
        return SLOWER if ahead < safe_metres else IDLE

    return act


def give_way(seconds: float = 2.0, metres: float = 13.0) -> Callable:
    """At the roundabout: brake if a car ahead will come near, should both keep their velocities."""

    def act(rows: np.ndarray) -> int:
        states = rows[rows[:, 0] > 0, 1:] * [100, 100, 15, 15]
        offsets, closing = np.hsplit(states[1:] - states[0], 2)
        paths = offsets + np.linspace(0, seconds, 9)[:, None, None] * closing
        is_near = np.linalg.norm(paths, axis=-1).min(0) < metres
        return SLOWER if (is_near & (offsets @ states[0, 2:] >= 0)).any() else FASTER

    return act


def repeat_previous() -> Callable:
    suits: deque[int] = deque(maxlen=4)

    def act(suit: int) -> int:
        suits.append(suit)
        return suits[0]

    return act


def balance_by_differences() -> Callable:
    """A linear controller, with the differences of positions for the hidden velocities."""
    seen: deque[np.ndarray] = deque(maxlen=2)

    def act(positions: np.ndarray) -> int:
        seen.append(positions)
        return int(positions @ [0.1, 3.0] + (positions - seen[0]) @ [10.0, 40.0] > 0)

    return act


def meet_the_ball(lead: int = 3, centring: float = 0.5) -> Callable:
    """In Breakout: go to where a falling ball will reach the paddle's row, and wait ahead of a rising one."""

    def act(board: np.ndarray) -> int:
        (_, paddle), (row, column), (last_row, last_column) = (
            divmod(int(board[..., c].argmax()), 10) for c in range(3)
        )
        heading = column - last_column or (1 if column == 0 else -1)
        unfolded = (column + heading * (8 - row if row > last_row else lead)) % 20
        target = min(unfolded, 19 - unfolded)
        if row <= last_row:
            target = round(target + centring * (4.5 - target))
        return 0 if target == paddle else 1 if target < paddle else 2

    return act


def cross_when_clear(margin: int = 2) -> Callable:
    """In Freeway: go up, unless a car in the next lane may reach the chicken's column within `margin` steps."""

    def act(board: np.ndarray) -> int:
        def is_dangerous(lane: int) -> bool:
            if not 1 <= lane <= 8:
                return False
            car = int(board[lane, :, 1].argmax())
            trail, speed = divmod(int(board[lane, :, 2:].argmax()), 5)
            cells = (4 - car) % 10 if (car - trail) % 10 == 1 else (car - 4) % 10
            return (cells - 1) * (speed + 2) < margin

        lane = int(board[:, 4, 0].argmax())
        if not is_dangerous(lane - 1):
            return 1
        return 2 if is_dangerous(lane) and not is_dangerous(lane + 1) else 0

    return act


def flap_above_the_pipe(clearance: float = 30.0, passed: float = 5.0) -> Callable:
    """Flap when the bird is about to sink too near the top of the next lower pipe. The constants are in pixels."""

    def act(observation: np.ndarray) -> int:
        pipes, (height, fall, _) = observation[:9].reshape(3, 3) * [288, 512, 512], observation[9:] * [512, 10, 1]
        floor = next(bottom for x, _, bottom in pipes if x > passed)
        return int(height + fall > (floor if floor < 512 else 260) - clearance)

    return act


def buy_and_hold(days: int = 2304) -> Callable:
    """It beats a tuned crossing of moving averages. A gain is paid only on selling, so it sells on the last day."""
    day = count(1)
    return lambda _: int(next(day) < days)


def straight_to_the_goal(gain: float = 30.0) -> Callable:
    def act(observation: dict[str, np.ndarray]) -> np.ndarray:
        move = gain * (observation["desired_goal"] - observation["achieved_goal"])
        return np.float32([*move, 0]).clip(-1, 1)

    return act
