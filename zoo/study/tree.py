"""A small decision tree that imitates a policy, and is itself a rule."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from zoo.spaces.actions import ActionDecoder
from zoo.spaces.masks import mask_in
from zoo.spaces.spaces import Spaces

LEAVES = 12
DEPTH = 5


class Branch(NamedTuple):
    column: int
    threshold: float
    below: "Branch | Leaf"
    above: "Branch | Leaf"


class Leaf(NamedTuple):
    row: np.ndarray
    """The action, as a policy would give it."""
    share: float


def flat(inputs: dict[str, np.ndarray], spaces: Spaces) -> np.ndarray:
    """A column for each number of the observation, in its own units."""
    parts = [inputs[leaf.key] + (0 if leaf.offset is None else leaf.offset) for leaf in spaces.observation_leaves]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype=np.float64)


class Tree:
    def __init__(self, spaces: Spaces, table: np.ndarray, actions: np.ndarray) -> None:
        self.spaces = spaces
        self.decoder = ActionDecoder(spaces)
        self.is_discrete = isinstance(spaces.action, Discrete)
        self.is_choice = self.choice_columns(spaces)
        self.centre = table.mean(0)  # The library works in float32.
        kind = DecisionTreeClassifier if self.is_discrete else DecisionTreeRegressor
        self.fitted = kind(max_leaf_nodes=LEAVES, max_depth=DEPTH, min_samples_leaf=0.002, random_state=0)
        self.fitted.fit(table - self.centre, actions[:, 0] if self.is_discrete else actions)

    @staticmethod
    def choice_columns(spaces: Spaces) -> np.ndarray:
        """Whether each element of an action is discrete."""
        parts = ActionDecoder(spaces).parts
        return np.repeat(
            [part.scale is None for part in parts], [part.columns.stop - part.columns.start for part in parts]
        )

    def rows(self, table: np.ndarray) -> np.ndarray:
        return self._whole(self.fitted.predict(table - self.centre).reshape(len(table), -1))

    def _whole(self, rows: np.ndarray) -> np.ndarray:
        return np.where(self.is_choice, rows.round(), rows)

    def __call__(self, observation: Any, info: Any = None) -> Any:
        """Where its choice is not allowed, it takes the likeliest one that is."""
        numbers = flat(self.spaces.stack([observation]), self.spaces)[0] - self.centre
        tree, node = self.fitted.tree_, 0
        while tree.children_left[node] >= 0:
            node = (tree.children_left if numbers[tree.feature[node]] <= tree.threshold[node] else tree.children_right)[
                node
            ]
        mask = mask_in(info) if self.spaces.masked and self.is_discrete else None
        return self.decoder.each(self._row(node, mask)[None].astype(np.float32))[0]

    def _row(self, node: int, mask: Any = None) -> np.ndarray:
        value = self.fitted.tree_.value[node]
        if not self.is_discrete:
            return self._whole(value[:, 0])
        odds = np.zeros(self.spaces.mask_size)
        odds[self.fitted.classes_.astype(int)] = value[0]
        return np.array([np.where(self.spaces.read_mask(mask), odds, -1).argmax()], float)

    def outline(self, node: int = 0) -> Branch | Leaf:
        """A question whose answers lead to the same action is left out."""
        tree = self.fitted.tree_
        if tree.children_left[node] < 0:
            return Leaf(self._row(node), tree.n_node_samples[node] / tree.n_node_samples[0])
        below, above = self.outline(tree.children_left[node]), self.outline(tree.children_right[node])
        if isinstance(below, Leaf) and isinstance(above, Leaf) and np.array_equal(below.row, above.row):
            return Leaf(below.row, below.share + above.share)
        column = int(tree.feature[node])
        return Branch(column, float(tree.threshold[node] + self.centre[column]), below, above)
