"""Finding two branches of a graph that can run side by side, such as an actor's and a critic's."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from zoo.accelerator.values import Value

LEAST_GAIN = 1500
"""In the units of `cost`. Waking another thread and waiting for it takes about a third of this."""
MOST_NODES = 10_000
MOST_CANDIDATES = 200

Branch = list[Value]
Stage = list[Branch]
"""One branch or two. They read only from earlier stages."""


def cost(node: Value) -> int:
    """Roughly tenths of a microsecond. It is not measured, since where a graph is cut may change its rounding."""
    products = node.size * node.inputs[0].shape[-1] if node.operator == "MatMul" else 0
    elements = 0 if node.operator in ("Reshape", "Transpose") else node.size
    return 4 + elements // 700 + products // 10_000


def _ancestors(nodes: Sequence[Value]) -> np.ndarray:
    """[i, j] is true if node i is node j or needs it."""
    places = {node: place for place, node in enumerate(nodes)}
    table = np.eye(len(nodes), dtype=bool)
    for place, node in enumerate(nodes):
        for operand in filter(places.__contains__, node.inputs):
            table[place] |= table[places[operand]]
    return table


def _furthest_apart(ancestors: np.ndarray, costs: np.ndarray) -> np.ndarray | None:
    """The ancestors of the two nodes that each need the most work that the other does not."""
    candidates = ancestors[:: -(len(ancestors) // MOST_CANDIDATES + 1)]
    shared = (candidates * costs) @ candidates.T
    own = shared.diagonal() - shared
    gains = np.minimum(own, own.T)
    return candidates[list(np.unravel_index(gains.argmax(), gains.shape))] if gains.max() >= LEAST_GAIN else None


def stages(nodes: Branch) -> list[Stage]:
    """What both branches need comes before them, and what needs both comes after."""
    costs = np.array([cost(node) for node in nodes], np.float64)
    if costs.sum() < 2 * LEAST_GAIN or len(nodes) > MOST_NODES:
        return [[nodes]]
    ancestors = _ancestors(nodes)
    if (pair := _furthest_apart(ancestors, costs)) is None:
        return [[nodes]]
    needs_first = ancestors[:, pair[0] & ~pair[1]].any(1)
    needs_second = ancestors[:, pair[1] & ~pair[0]].any(1)
    first = ancestors[needs_first & ~needs_second].any(0)
    second = ancestors[needs_second & ~needs_first].any(0)

    def those(chosen: Any) -> Branch:
        return list(compress(nodes, chosen))

    branches = [those(first & ~second), those(second & ~first)]
    branches.sort(key=lambda branch: -sum(map(cost, branch)))
    return [*stages(those(first & second)), branches, *stages(those(~(first | second)))]
