"""Rows as a set (arXiv 1703.06114): the same weights read every row, whatever their order and their number."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.nn.layers import linear
from zoo.nn.normalisers import InputNormaliser
from zoo.policy import Tensors
from zoo.spaces.leaves import Leaf
from zoo.spaces.lists import link_size
from zoo.spaces.structure import is_padding

WIDTH = 32
ROUNDS = 1
GRAPH_ROUNDS = 2


class RowReader(nn.Module):
    """Joins the parts of a set into one table, and standardises each column over all rows together.

    A row of its result holds whether it is there, how many rows are, its own numbers, and then any links.
    """

    def __init__(self, leaves: Sequence[Leaf], normalise: bool) -> None:
        super().__init__()
        self.dimensions = {leaf.key: len(leaf.shape) for leaf in leaves}
        self.rows = leaves[0].shape[0]
        self.link_size = link_size(leaves[0].list_space)
        self.columns = sum(math.prod(leaf.shape[1:]) for leaf in leaves) - self.rows * self.link_size
        self.size = self.rows * (2 + self.columns + self.rows * self.link_size)
        self.moments = InputNormaliser(self.columns) if normalise else None
        self.count_moments = InputNormaliser(1)
        self.edge_moments = InputNormaliser(self.link_size - 1) if normalise and self.link_size > 1 else None

    def _table(self, inputs: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """[..., rows, columns], whether each row is there as [..., rows, 1], and [..., rows, rows, link_size]."""
        parts = [inputs[key] if axes > 1 else inputs[key][..., None] for key, axes in self.dimensions.items()]
        table = torch.cat([part.to(self.count_moments.mean.dtype) for part in parts], -1)
        numbers = table[..., : self.columns]
        links = table[..., self.columns :].reshape(*table.shape[:-1], self.rows, self.link_size)
        is_there = ~is_padding(numbers) if self.columns > 1 else torch.ones_like(numbers[..., 0], dtype=torch.bool)
        return numbers, is_there[..., None].to(table.dtype), links

    def observe(self, inputs: Tensors, team: Team) -> None:
        if not self.dimensions.keys() <= inputs.keys():  # Hindsight shows its goals alone.
            return
        numbers, is_there, links = self._table(inputs)
        self.count_moments.update(is_there.sum(-2), team)
        if self.moments is not None:
            self.moments.update(numbers[is_there[..., 0] > 0], team)
        if self.edge_moments is not None:
            self.edge_moments.update(links[links[..., 0] > 0][:, 1:], team)

    def forward(self, inputs: Tensors) -> Tensor:
        numbers, is_there, links = self._table(inputs)
        count = self.count_moments(is_there.sum(-2, keepdim=True))
        parts = [is_there, count * is_there, (self.moments(numbers) if self.moments else numbers) * is_there]
        if self.edge_moments is not None:
            exists = links[..., :1]
            links = torch.cat([exists, self.edge_moments(links[..., 1:]) * (exists > 0)], -1)
        return torch.cat([*parts, links.flatten(-2)] if self.link_size else parts, -1).flatten(-2)


class SetNetwork(nn.Module):
    """Embeds each row beside the rest of the observation, and then lets it see the other rows and its neighbours."""

    def __init__(self, reader: RowReader, context_size: int) -> None:
        super().__init__()
        self.rows = reader.rows
        self.link_size = reader.link_size
        self.row_size = 2 + reader.columns
        rounds = GRAPH_ROUNDS if self.link_size else ROUNDS
        self.embed = linear(self.row_size, WIDTH)
        self.context = linear(context_size, WIDTH, 1.0) if context_size else None
        self.own = nn.ModuleList(linear(WIDTH + 2 * self.link_size * WIDTH, WIDTH, 1.0) for _ in range(rounds))
        self.shared = nn.ModuleList(linear(2 * WIDTH, WIDTH, 0.5) for _ in range(rounds))
        self.size = 2 * WIDTH

    def forward(self, prepared: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """A summary of the set, and the features of each row: [..., size] and [..., rows, WIDTH]."""
        table = prepared.reshape(*prepared.shape[:-1], self.rows, -1)
        is_there = table[..., :1]
        shares = (is_there / is_there.sum(-2, keepdim=True).clamp(min=1)).transpose(-1, -2)
        links = self._mean_weights(table[..., self.row_size :]) if self.link_size else None

        def pooled(rows: Tensor) -> Tensor:
            """No feature is negative, so padding that is set to 0 is never the greatest."""
            return torch.cat([(shares @ rows)[..., 0, :], (rows * is_there).max(-2).values], -1)

        rows = self.embed(table[..., : self.row_size])
        rows = (rows + self.context(context)[..., None, :] if self.context else rows).relu()
        for own, shared in zip(self.own, self.shared, strict=True):
            seen = rows if links is None else torch.cat([rows, (links @ rows).reshape(*rows.shape[:-1], -1)], -1)
            rows = rows + (own(seen) + shared(pooled(rows))[..., None, :]).relu()
        return pooled(rows), rows

    def _mean_weights(self, links: Tensor) -> Tensor:
        """What averages over a node's edges, out and in, weighted by each number of an edge. [..., rows·kinds, rows]"""
        outward = links.reshape(*links.shape[:-1], self.rows, self.link_size)
        inward = outward.transpose(-2, -3)
        both = [edges / edges[..., :1].sum(-2, keepdim=True).clamp(min=1) for edges in (outward, inward)]
        return torch.cat(both, -1).transpose(-1, -2).reshape(*links.shape[:-2], -1, self.rows)


class Pointer(NamedTuple):
    """Where the outputs for each row lie among all of a network's outputs."""

    rows: int
    per_row: int
    first: int

    @property
    def size(self) -> int:
        """Of the features of all the rows."""
        return self.rows * WIDTH


class PointerOutput(nn.Module):
    """An output layer in which a row's outputs are the products of its features with a query (arXiv 1506.03134)."""

    def __init__(self, inputs: int, outputs: int, gain: float, pointer: Pointer) -> None:
        super().__init__()
        self.pointer = pointer
        self.query = linear(inputs, WIDTH * pointer.per_row, gain)
        others = outputs - pointer.rows * pointer.per_row
        self.others = linear(inputs, others, gain) if others else None

    def forward(self, hidden: Tensor, features: Tensor) -> Tensor:
        """`features` end in those of the rows."""
        rows = features[..., -self.pointer.size :].unflatten(-1, (-1, WIDTH))
        outputs = (rows @ self.query(hidden).unflatten(-1, (WIDTH, -1))).flatten(-2) / math.sqrt(WIDTH)
        if self.others is None:
            return outputs
        others = self.others(hidden)
        return torch.cat([others[..., : self.pointer.first], outputs, others[..., self.pointer.first :]], -1)
