"""Finding out from random play whether a discrete action picks a row of the observation, and which."""

from typing import NamedTuple

import numpy as np

CLEAR = 4
"""Standard errors."""


class Choices(NamedTuple):
    actions: np.ndarray
    """Counted from 0."""
    rewards: np.ndarray
    masks: np.ndarray | None


def _significance(terms: np.ndarray) -> np.ndarray:
    """How many standard errors the mean of each column lies above 0."""
    return terms.sum(0) / np.sqrt(np.square(terms).sum(0) + 1e-12)


def _centred_by_action(values: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """What an action does wherever the rows stand says nothing about them."""
    centred = values.copy()
    for action in np.unique(actions):
        centred[actions == action] -= values[actions == action].mean(0)
    return centred


def _evidence(rows: np.ndarray, choices: Choices, first: int) -> float:
    """That the chosen row changes more than the one before it, or that the reward goes with its numbers."""
    chosen = choices.actions - first
    steps = np.flatnonzero((chosen >= 0) & (chosen < rows.shape[1]))
    chosen = chosen[steps]

    changes = np.abs(rows[steps + 1] - rows[steps]).sum(-1)
    index = np.arange(len(steps))
    by_change = _significance(np.sign(changes[index, chosen] - changes[index, chosen - 1]))

    features = np.concatenate([rows[steps], np.square(rows[steps])], -1)
    rewards = _centred_by_action(choices.rewards[steps], chosen)[:, None]
    own = _significance(_centred_by_action(features[index, chosen], chosen) * rewards)
    relative = _significance(_centred_by_action(features[index, chosen] - features.mean(1), chosen) * rewards)
    # The first alone may come from what all rows share, and the second from one row that always matters.
    by_reward = np.minimum(np.abs(relative), own * np.sign(relative)).max()
    return float(max(by_change, by_reward))


def _hides_padding(is_padding: np.ndarray, masks: np.ndarray, first: int) -> bool:
    return not (masks[:, first : first + is_padding.shape[1]] & is_padding).any()


def first_action_by_evidence(rows: np.ndarray, is_padding: np.ndarray, choices: Choices, others: int) -> int | None:
    """The action that picks the first row: 0, or the one after the `others`. None if the steps show no such thing.

    `rows` is [steps + 1, rows, columns].
    """
    candidates = sorted({0, others})
    if choices.masks is not None and is_padding.any():
        possible = [first for first in candidates if _hides_padding(is_padding, choices.masks, first)]
        if len(possible) == 1:
            return possible[0]
    standardised = (rows - rows.mean((0, 1))) / (rows.std((0, 1)) + 1e-12)
    evidence = {first: _evidence(standardised, choices, first) for first in candidates}
    best = max(evidence, key=evidence.__getitem__)
    return best if evidence[best] > CLEAR else None
