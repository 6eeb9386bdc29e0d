"""Deciding which parts of an observation are sets of rows and which are boards, from the spaces and a few steps.

A flat network can learn either, but slowly. The wrong structure may learn nothing, so an unclear part stays flat.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from zoo.errors import UsageError
from zoo.spaces.leaves import Leaf, board_layout, choice_counts
from zoo.spaces.lists import MOST_ROWS
from zoo.spaces.masks import MASK_KEYS
from zoo.spaces.pointing import Choices, first_action_by_evidence
from zoo.spaces.spaces import Board, RowSet, Spaces

FEWEST_ROWS = 3
MANY_ROWS = 10
"""An action space that happens to have as many choices as this many rows is no coincidence."""
MOST_OTHER_ACTIONS = 3
MOST_PIECES = 16
ROOM_TO_GROW = 2


class Played(NamedTuple):
    """Steps of a probe, as the environment gave them. There is one more observation than actions."""

    observations: Sequence[Any]
    masks: Sequence[Any]
    actions: Sequence[Any]
    rewards: Sequence[Any]


def _row_groups(spaces: Spaces) -> list[list[Leaf]]:
    """Each list, and the tables and columns that have equally many rows."""
    groups: dict[Any, list[Leaf]] = {}
    for leaf in spaces.observation_leaves:
        is_table = len(leaf.shape) in (1, 2) and leaf.shape[0] >= FEWEST_ROWS and not leaf.is_sentence
        if leaf.list_space is not None:
            groups[leaf.key] = [leaf]
        elif is_table and not is_mask(leaf):
            groups.setdefault(leaf.shape[0], []).append(leaf)
    return list(groups.values())


def is_mask(leaf: Leaf) -> bool:
    return bool(leaf.path) and leaf.path[-1] in MASK_KEYS


def other_actions(spaces: Spaces, rows: int) -> int | None:
    """How many choices are left over if each row has its own part of the action. None if the sizes rule that out."""
    action, *more = spaces.action_leaves
    if more:
        return None
    if isinstance(action.space, Discrete):
        others = int(action.space.n) - rows
        return others if 0 <= others <= MOST_OTHER_ACTIONS else None
    has_equal_elements = all((bound == bound.flat[0]).all() for bound in action.bounds)
    return 0 if action.shape == (rows,) and has_equal_elements else None


def may_have_structure(spaces: Spaces) -> bool:
    """Whether the setting `structure` can make any difference to it."""
    leaves = [list(filter(_may_be_rows, group)) for group in _row_groups(spaces)]
    has_table = any(len(group) > 1 or len(leaf.shape) > 1 for group in leaves for leaf in group)
    return has_table or any(board_layout(leaf.space) for leaf in spaces.observation_leaves)


def needs_long_probe(spaces: Spaces) -> bool:
    """Whether more steps would show how long its lists get, or what its actions point at."""
    tables = [group[0] for group in _row_groups(spaces) if len(group) > 1 or len(group[0].shape) > 1]
    return any(leaf.is_converted or other_actions(spaces, leaf.shape[0]) is not None for leaf in tables)


def with_list_rows(spaces: Spaces, observations: Sequence[Any], max_rows: int) -> Spaces:
    """Each list gets a row for every action that may point at one, or else room to grow."""
    list_rows = {}
    choices = int(spaces.action.n) if isinstance(spaces.action, Discrete) else 0
    for leaf in spaces.observation_leaves:
        if leaf.list_space is not None:
            lengths = [leaf.rows_in(leaf.pick(observation)) for observation in observations]
            longest = max(lengths)
            is_fixed = len(lengths) > 1 and min(lengths) == longest
            wanted = longest if is_fixed else choices if choices >= longest else ROOM_TO_GROW * longest
            list_rows[leaf.key] = max_rows or min(max(wanted, FEWEST_ROWS), MOST_ROWS)
    return replace(spaces, list_rows=list_rows) if list_rows else spaces


def _values(leaves: Sequence[Leaf], observations: Sequence[Any]) -> np.ndarray:
    """[steps, rows, columns]"""
    parts = [np.array([leaf.read(observation) for observation in observations], np.float64) for leaf in leaves]
    return np.nan_to_num(np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], -1))


def _is_window(values: np.ndarray) -> bool:
    """Whether most steps that change it move its rows along by one, as in a stack of the latest observations."""
    before, after = values[:-1], values[1:]
    has_changed = (before != after).any((1, 2))
    shifts = (before[:, 1:] == after[:, :-1]).all((1, 2)), (before[:, :-1] == after[:, 1:]).all((1, 2))
    return any(2 * (is_shifted & has_changed).sum() > has_changed.sum() for is_shifted in shifts)


def is_padding(rows: Any) -> Any:
    """For arrays and tensors alike. [..., columns] -> [...]"""
    return (rows == 0).all(-1) | (rows == -1).all(-1)


def _levels(leaf: Leaf, values: np.ndarray) -> int:
    """How many whole numbers its elements may be, if those are few and the same for all. Otherwise 0."""
    low, high = leaf.bounds
    is_uniform = (low == low.flat[0]).all() and (high == high.flat[0]).all()
    count = high.flat[0] - low.flat[0] + 1
    return int(count) if is_uniform and count <= MOST_PIECES and (values % 1 == 0).all() else 0


def _board(leaf: Leaf, spaces: Spaces, played: Played, is_asked_for: bool) -> Board | None:
    if leaf.is_converted or leaf.offset is not None or is_mask(leaf) or not board_layout(leaf.space):
        return None
    values = _values([leaf], played.observations)
    levels = _levels(leaf, values)
    if len(leaf.shape) == 2 and not is_asked_for:
        rows, columns = leaf.shape
        is_long_table = rows >= 2 * columns and other_actions(spaces, rows) is not None
        has_few_values = len(np.unique(values)) <= MOST_PIECES / 2 and len(np.unique(values[0])) < values[0].size / 2
        if is_long_table or not (levels or has_few_values) or _is_window(values):
            return None
    return Board(leaf.key, levels if levels > 2 else 0)


def _choices(spaces: Spaces, played: Played) -> Choices | None:
    if not isinstance(spaces.action, Discrete) or not played.actions:
        return None
    has_masks = len(played.masks) == len(played.observations)
    return Choices(
        np.array(played.actions) - spaces.action.start,
        np.array([np.ravel(reward)[0] for reward in played.rewards]),
        np.array([spaces.read_mask(mask) for mask in played.masks]) if has_masks else None,
    )


def _row_set(leaves: list[Leaf], spaces: Spaces, played: Played, is_asked_for: bool, where: str) -> RowSet | None:
    rows = leaves[0].shape[0]
    is_list = leaves[0].list_space is not None
    values = _values(leaves, played.observations)
    have_equal_bounds = all((bound == bound[:1]).all() for leaf in leaves for bound in leaf.bounds)
    is_plausible = have_equal_bounds and values.shape[-1] > 1 and (is_list or not _is_window(values))
    if any(leaf.offset is not None for leaf in leaves) or not (is_plausible or is_asked_for):
        return None

    keys = tuple(leaf.key for leaf in leaves)
    others = None if where == "none" else other_actions(spaces, rows)
    if others is None:
        is_padded = is_list or (values.shape[-1] > 1 and len(leaves[0].shape) > 1 and is_padding(values).any())
        is_table = any(len(leaf.shape) > 1 for leaf in leaves)
        return RowSet(keys) if is_padded or (is_asked_for and is_table) else None
    if where != "auto":
        return RowSet(keys, 0 if where == "first" else others)
    choices = _choices(spaces, played)
    first = choices and first_action_by_evidence(values, is_padding(values), choices, others)
    if first is None and (is_asked_for or rows >= MANY_ROWS):
        first = 0
    return None if first is None else RowSet(keys, first)


def with_structure(spaces: Spaces, played: Played, structure: str, row_actions: str) -> Spaces:
    """`structure` and `row_actions` are those settings."""
    if structure == "none":
        return spaces
    boards = []
    if structure != "rows":
        found = (_board(leaf, spaces, played, structure == "board") for leaf in spaces.observation_leaves)
        boards = list(filter(None, found))

    row_sets: list[RowSet] = []
    for group in _row_groups(spaces) if structure != "board" else ():
        leaves = [leaf for leaf in group if leaf.key not in dict(boards) and _may_be_rows(leaf)]
        is_pointed_at = any(row_set.first_action is not None for row_set in row_sets)
        where = "none" if is_pointed_at else row_actions
        if leaves and (row_set := _row_set(leaves, spaces, played, structure == "rows", where)):
            row_sets.append(row_set)
    if structure != "auto" and not (boards or row_sets):
        raise UsageError(f"structure={structure} fits no part of this observation. Leave it at auto.")
    spaces = replace(spaces, row_sets=tuple(row_sets), boards=tuple(boards))
    return spaces if row_actions == "none" or spaces.pointed_set else replace(spaces, board_moves=_board_moves(spaces))


def _board_moves(spaces: Spaces) -> str:
    """A few choices may match a board's width by chance, so columns also need the masks that a full one brings."""
    places = spaces.board_places if isinstance(spaces.action, Discrete) else {}
    if places and other_actions(spaces, places["cells"]) is not None:
        return "cells"
    return "columns" if spaces.masked and places.get("columns") == spaces.mask_size else ""


def _may_be_rows(leaf: Leaf) -> bool:
    """Not a picture, nor codes of which each has another number of values."""
    is_picture = isinstance(leaf.space, Box) and leaf.is_brightness and math.prod(leaf.shape[1:]) > 1
    return not is_picture and len(set(choice_counts(leaf.space))) <= 1
