"""The places that a search has reached, each with the shortest known way there."""

from typing import NamedTuple

import numpy as np

GRIDS = (32, 24, 16, 12, 8, 6)
"""Cells along each element of an observation, from the finest to the coarsest."""
MOST_CELLS = 1500


class Places(NamedTuple):
    """Arrays with a row for each place."""

    observations: np.ndarray
    episodes: np.ndarray
    """The number of an episode that got there."""
    steps: np.ndarray
    """How many of that episode's steps it took."""
    visits: np.ndarray

    def take(self, rows: np.ndarray) -> "Places":
        return Places(*(column[rows] for column in self))


def cells_of(observations: np.ndarray, is_category: np.ndarray, grid: int) -> np.ndarray:
    """Numbers from 0, equal for observations that share a cell of a grid that spans them all.

    `is_category` marks the elements whose values have no order, and so never share a cell.
    """
    lowest = observations.min(0)
    span = np.maximum(observations.max(0) - lowest, 1e-30)
    corners = ((observations - lowest) / span * (grid - 1)).round()
    corners = np.where(is_category, observations, corners).astype(np.int32)
    # Sorting whole rows as bytes is several times quicker than sorting them element by element.
    rows = np.ascontiguousarray(corners).view(f"V{corners[0].nbytes}")[:, 0]
    return np.unique(rows, return_inverse=True)[1]


def without_loops(cells: np.ndarray) -> list[int]:
    """The steps of a way, except those that only lead back to an earlier cell. `cells` are where each step ends."""
    last_visits = {cell: step for step, cell in enumerate(cells.tolist())}
    kept = [0]
    while (following := last_visits[cells[kept[-1]]] + 1) < len(cells):
        kept.append(following)
    return kept


class Archive:
    """Keeps one place for each cell of a grid, which coarsens as it fills."""

    def __init__(self, is_category: np.ndarray) -> None:
        self.is_category = is_category
        self.places = Places(np.zeros((0, len(is_category)), np.float32), *np.zeros((3, 0), np.int64))
        self.grids = list(GRIDS)

    @property
    def has_overflowed(self) -> bool:
        """Whether there are too many places to visit them all."""
        return len(self.places.visits) > MOST_CELLS

    def add(self, reached: Places) -> bool:
        """Whether any of these lies in a new cell."""
        known = len(self.places.visits)
        places = Places(*(np.concatenate(pair) for pair in zip(self.places, reached, strict=True)))
        if not len(places.visits):
            return False
        cells = cells_of(places.observations, self.is_category, self.grids[0])
        while cells.max() >= MOST_CELLS and len(self.grids) > 1:
            self.grids.pop(0)
            cells = cells_of(places.observations, self.is_category, self.grids[0])

        by_distance = np.argsort(places.steps, kind="stable")
        _, nearest = np.unique(cells[by_distance], return_index=True)
        visits = np.bincount(cells, places.visits).astype(np.int64)
        self.places = places.take(by_distance[nearest])._replace(visits=visits)
        return not np.isin(cells[known:], cells[:known]).all()

    def choose(self, rng: np.random.Generator) -> tuple[int, int]:
        """The episode and the steps that lead to a place. Rarely visited ones are far likelier."""
        odds = self.places.visits**-2.0
        row = rng.choice(len(odds), p=odds / odds.sum())
        self.places.visits[row] += 1  # In a random world the way may not lead there again.
        return int(self.places.episodes[row]), int(self.places.steps[row])
