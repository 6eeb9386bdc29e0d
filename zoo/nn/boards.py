"""A small grid, on which every cell matters. The convolutions for pictures would halve it again and again."""

import math

import torch
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.nn.layers import linear, normal, orthogonal
from zoo.nn.normalisers import InputNormaliser
from zoo.nn.sets import WIDTH
from zoo.policy import Tensors
from zoo.spaces.leaves import Leaf, board_layout

FILTERS = 16
LAYERS = 2
SIZE = 128


class BoardReader(nn.Module):
    """Gives the cells in rows, each with its channels. A kind of piece becomes a channel of its own."""

    def __init__(self, leaf: Leaf, levels: int, normalise: bool) -> None:
        super().__init__()
        layout = board_layout(leaf.space)
        assert layout
        given_channels, height, width, self.channels_last = layout
        self.key = leaf.key
        self.dimensions = len(leaf.shape)
        self.levels = levels
        low, high = leaf.bounds
        self.lowest = float(low.min())
        self.shape = (height, width, given_channels * (levels or 1))
        self.size = math.prod(self.shape)
        is_in_range = levels or (low.min() >= -1 and high.max() <= 1)
        self.moments = InputNormaliser(given_channels) if normalise and not is_in_range else None

    def _cells(self, inputs: Tensors) -> Tensor:
        values = inputs[self.key].float()
        if self.dimensions == 2:
            return values[..., None]
        return values if self.channels_last else values.movedim(-3, -1)

    def observe(self, inputs: Tensors, team: Team) -> None:
        if self.moments is not None and self.key in inputs:
            self.moments.update(self._cells(inputs), team)

    def forward(self, inputs: Tensors) -> Tensor:
        cells = self._cells(inputs)
        if self.levels:  # A number between two levels is shared between them.
            distances = cells[..., None] - self.lowest - torch.arange(self.levels, device=cells.device)
            cells = (1 - distances.abs()).relu().flatten(-2)
        return (self.moments(cells) if self.moments else cells).flatten(-3)


class BoardNetwork(nn.Module):
    def __init__(self, reader: BoardReader) -> None:
        super().__init__()
        self.shape = height, width, channels = reader.shape
        layers = [nn.Conv2d(FILTERS if index else channels, FILTERS, 3, padding=1) for index in range(LAYERS)]
        self.convolutions = nn.ModuleList(map(orthogonal, layers))
        self.summary = linear(height * width * FILTERS, SIZE)
        self.size = SIZE

    def forward(self, prepared: Tensor) -> Tensor:
        maps = prepared.reshape(-1, *self.shape).permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            maps = convolution(maps).relu()
        cells = maps.permute(0, 2, 3, 1).reshape(*prepared.shape[:-1], -1)
        return self.summary(cells).relu()


class MoveNetwork(nn.Module):
    """For a board whose cells or columns are the moves. Each gets features, so a pattern is learned for them all."""

    def __init__(self, reader: BoardReader, moves: str) -> None:
        super().__init__()
        self.shape = height, width, channels = reader.shape
        self.has_columns = moves == "columns"
        self.moves = width if self.has_columns else height * width
        layers = nn.Conv2d(channels, WIDTH, 5, padding=2), nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.convolutions = nn.ModuleList(map(orthogonal, layers))
        self.places = nn.Parameter(0.1 * normal(self.moves, WIDTH))
        """They tell the moves apart, also if the action numbers them in another order."""
        self.summary = linear(self.moves * WIDTH, SIZE)
        self.size = SIZE

    def forward(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        """A summary, and the features of the moves, end to end."""
        maps = prepared.reshape(-1, *self.shape).permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            maps = convolution(maps).relu()
        cells = maps.permute(0, 2, 3, 1)
        moves = (cells.amax(1) if self.has_columns else cells).reshape(*prepared.shape[:-1], -1)
        return self.summary(moves).relu(), moves + self.places.flatten()
