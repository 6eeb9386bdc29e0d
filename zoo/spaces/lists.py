"""Gymnasium's Sequence and Graph, whose length varies, as tables of a fixed size.

A row of the table holds a 1, then an item's numbers, and then for a graph what links that node to each of the others.
The rows after the last item are 0.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Graph, Sequence, Space, flatdim, flatten

USUAL_ROWS = 32
"""Until a probe has shown how long the lists are."""
MOST_ROWS = 4096


def is_list_space(space: Space[Any]) -> bool:
    if isinstance(space, Graph):
        return True
    return isinstance(space, Sequence) and space.feature_space.is_np_flattenable


def _item_space(space: Any) -> Space[Any]:
    return space.node_space if isinstance(space, Graph) else space.feature_space


def link_size(space: Any) -> int:
    """The numbers that describe a possible edge: whether it exists, and its features. 0 for a Sequence."""
    if not isinstance(space, Graph):
        return 0
    return 1 + (0 if space.edge_space is None else flatdim(space.edge_space))


def table_space(space: Any, rows: int) -> Box:
    return Box(-np.inf, np.inf, (rows, 1 + flatdim(_item_space(space)) + rows * link_size(space)))


def _items(space: Any, value: Any) -> Any:
    if isinstance(space, Graph):
        return value.nodes
    is_stack_of_parts = space.stack and not isinstance(space.feature_space, Box | Discrete)
    return flatten(space, value) if is_stack_of_parts else value


def length(space: Any, value: Any) -> int:
    return len(_items(space, value))


def _numbers(space: Space[Any], items: Any) -> np.ndarray:
    """[items, numbers]"""
    is_flat = isinstance(space, Box) or (isinstance(items, np.ndarray) and not isinstance(space, Discrete))
    rows = items if is_flat else [flatten(space, item) for item in items]
    return np.asarray(rows, np.float32).reshape(len(items), flatdim(space))


def as_table(space: Any, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Items that find no room are left out."""
    rows = shape[0]
    numbers = _numbers(_item_space(space), _items(space, value)[:rows])
    count, width = numbers.shape
    table = np.zeros(shape, np.float32)
    table[:count, 0] = 1
    table[:count, 1 : 1 + width] = numbers
    if isinstance(space, Graph) and value.edge_links is not None:
        table[:, 1 + width :] = _links(space, value, rows).reshape(rows, -1)
    return table


def _links(space: Graph, graph: Any, rows: int) -> np.ndarray:
    """[from, to, link_size]. Of several edges between two nodes, the sum."""
    ends = np.asarray(graph.edge_links).reshape(-1, 2)
    features = np.ones((len(ends), link_size(space)), np.float32)
    if space.edge_space is not None:
        features[:, 1:] = _numbers(space.edge_space, graph.edges)
    has_room = (ends < rows).all(1)
    links = np.zeros((rows, rows, features.shape[1]), np.float32)
    np.add.at(links, tuple(ends[has_room].T), features[has_room])
    return links
