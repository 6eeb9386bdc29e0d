"""From raw observations of any space to one vector of features."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from gymnasium.spaces import Box, Dict, Space
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.errors import UsageError, quoted
from zoo.nn.boards import BoardNetwork, BoardReader, MoveNetwork
from zoo.nn.normalisers import InputNormaliser
from zoo.nn.pictures import AS_GIVEN, LightPicture, Picture, PictureOptions
from zoo.nn.sets import Pointer, RowReader, SetNetwork
from zoo.policy import Tensors
from zoo.spaces.leaves import Leaf, assemble, choice_counts, image_layout, leaves
from zoo.spaces.spaces import Spaces
from zoo.spaces.structure import is_mask

EncoderFactory = Callable[[Space[Any]], nn.Module]
"""Given the observation space, makes a module from raw observations (tensors, nested alike) to [batch, size]."""


def _flattened(values: Tensor, dimensions: int) -> Tensor:
    """Merge the last `dimensions` axes into one."""
    if dimensions == 1:
        return values
    return values.flatten(-dimensions) if dimensions else values.unsqueeze(-1)


class _Numbers(nn.Module):
    def __init__(self, leaf: Leaf, normalise: bool) -> None:
        super().__init__()
        self.dimensions = len(leaf.shape)
        self.size = math.prod(leaf.shape)
        self.moments = InputNormaliser(self.size) if normalise and isinstance(leaf.space, Box) else None
        self.is_brightness = leaf.is_brightness

    def observe(self, values: Tensor, team: Team) -> None:
        if self.moments is not None:
            self.moments.update(values, team)

    def forward(self, values: Tensor) -> Tensor:
        values = _flattened(values, self.dimensions)
        moments = self.moments
        if moments is not None:
            return moments(values)
        return values / 255 if self.is_brightness else values


class _OneHot(nn.Module):
    """An element with very many values becomes three one-hot codes instead: its remainders by three primes.

    Those tell apart all the values that a space may have, so the first layer acts as a compact embedding table.
    """

    PRIMES = (251, 257, 263)
    elements: Tensor
    starts: Tensor
    widths: Tensor
    positions: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        codes = [
            (element, width)
            for element, count in enumerate(choice_counts(leaf.space))
            for width in ([count] if count <= leaf.largest_one_hot else self.PRIMES)
        ]
        elements, widths = torch.tensor(codes, device="cpu").unbind(1)
        starts = torch.as_tensor(leaf.bounds[0], device="cpu").flatten()[elements]
        self.dimensions = len(leaf.shape)
        self.size = int(widths.sum())
        self.is_shortened = len(codes) > math.prod(leaf.shape)
        buffers = {"elements": elements, "starts": starts, "widths": widths, "positions": widths.cumsum(0) - widths}
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def observe(self, values: Tensor, team: Team) -> None:
        """Codes need no statistics."""

    def forward(self, values: Tensor) -> Tensor:
        values = _flattened(values, self.dimensions)
        if self.is_shortened:
            indices = (values[..., self.elements] - self.starts) % self.widths
        else:
            indices = values - self.starts
        zeros = torch.zeros(*indices.shape[:-1], self.size, device=values.device)
        return zeros.scatter(-1, indices + self.positions, 1.0)


def _vector_encoder(leaf: Leaf, normalise: bool) -> nn.Module:
    return _OneHot(leaf) if choice_counts(leaf.space) else _Numbers(leaf, normalise)


class Encoder(nn.Module):
    """Works in two stages so that training, which sees each sample many times, repeats only the second.

    `prepare` does what has no weights: normalising, shrinking and one-hot codes. `forward` runs what learns.
    """

    _precision: Tensor
    pointer: Pointer | None = None

    def __init__(self, name: str, parts: Sequence[Leaf], normalise: bool, options: PictureOptions = AS_GIVEN) -> None:
        super().__init__()
        self.name = name
        self.vector_key = f"{name}/vector"
        vectors = [leaf for leaf in parts if not image_layout(leaf.space)]
        pictures = [leaf for leaf in parts if image_layout(leaf.space)]
        self.vectors = nn.ModuleList(_vector_encoder(leaf, normalise) for leaf in vectors)
        is_light = options != AS_GIVEN
        self.pictures = nn.ModuleList(
            LightPicture(leaf, normalise, options) if is_light else Picture(leaf, normalise) for leaf in pictures
        )
        self._vector_keys = [leaf.key for leaf in vectors]
        self._picture_keys = [leaf.key for leaf in pictures]
        # Pictures that stay as given keep their key, so that an actor and a critic share one copy of them.
        self._prepared_picture_keys = [f"{name}/{key}" if is_light else key for key in self._picture_keys]
        self.size: int = sum(part.size for _, part in self._parts())
        self.vector_size: int = sum(part.size for key, part in self._parts() if key in self._vector_keys)
        self.prepared_keys = ([self.vector_key] if vectors else []) + self._prepared_picture_keys
        # An encoder may have no weights, and its output must still follow `.to(dtype)`.
        self.register_buffer("_precision", torch.zeros(0, device="cpu"), persistent=False)

    def _parts(self) -> list[tuple[str, Any]]:
        return list(zip(self._vector_keys + self._picture_keys, [*self.vectors, *self.pictures], strict=True))

    def observe(self, inputs: Tensors, team: Team) -> None:
        """Add a batch to the normalisers' statistics. Demonstrations lack the parts that only a critic reads."""
        for key, part in self._parts():
            if key in inputs:
                part.observe(inputs[key], team)

    def prepare(self, inputs: Tensors) -> Tensors:
        pictures: Iterable[Any] = zip(self._picture_keys, self._prepared_picture_keys, self.pictures, strict=True)
        prepared = {prepared_key: part.prepare(inputs[key]) for key, prepared_key, part in pictures}
        vectors = [part(inputs[key]) for key, part in zip(self._vector_keys, self.vectors, strict=True)]
        if vectors:
            vector = vectors[0] if len(vectors) == 1 else torch.cat(vectors, -1)
            dtype = self._precision.dtype
            prepared[self.vector_key] = vector if vector.dtype == dtype else vector.to(dtype)
        return prepared

    def forward(self, prepared: Tensors) -> Tensor:
        if not self._picture_keys:
            return prepared[self.vector_key]
        vector = [prepared[self.vector_key]] if self._vector_keys else []
        pictures = [part(prepared[key]) for key, part in zip(self._prepared_picture_keys, self.pictures, strict=True)]
        return torch.cat(vector + pictures, -1)


class StructuredEncoder(Encoder):
    """Also reads sets of rows and boards. `prepare` appends their numbers to the vector, and `forward` takes them out.

    With a `pointer`, its result goes on after `size` with the features of the rows that the action refers to.
    """

    def __init__(
        self, name: str, parts: Sequence[Leaf], normalise: bool, options: PictureOptions, spaces: Spaces, points: bool
    ) -> None:
        by_key = {leaf.key: leaf for leaf in parts}
        row_sets = {row_set: [by_key[key] for key in row_set.keys if key in by_key] for row_set in spaces.row_sets}
        row_sets = {row_set: own for row_set, own in row_sets.items() if own}
        boards = [board for board in spaces.boards if board.key in by_key]
        taken = {key for row_set in row_sets for key in row_set.keys} | {board.key for board in boards}
        if spaces.pointed_set:  # A mask has the order and the number of the rows.
            taken |= {leaf.key for leaf in parts if is_mask(leaf)}
        super().__init__(name, [leaf for leaf in parts if leaf.key not in taken], normalise, options)

        row_readers = [RowReader(own, normalise) for own in row_sets.values()]
        board_readers = [BoardReader(by_key[key], levels, normalise) for key, levels in boards]
        self.readers = nn.ModuleList([*row_readers, *board_readers])
        set_networks = [SetNetwork(reader, self.vector_size) for reader in row_readers]
        has_moves = points and spaces.board_moves and spaces.boards[0] in boards
        self.moves = MoveNetwork(board_readers[0], spaces.board_moves) if has_moves else None
        board_networks = list(map(BoardNetwork, board_readers[bool(self.moves) :]))
        self.sets = nn.ModuleList(set_networks)
        self.boards = nn.ModuleList(board_networks)
        self.sizes = [self.vector_size, *(one.size for one in row_readers), *(one.size for one in board_readers)]
        self.size += sum(one.size for one in set_networks) + sum(one.size for one in board_networks)
        self.vector_size = sum(self.sizes)
        self.prepared_keys = [self.vector_key, *self._prepared_picture_keys]
        if self.moves:
            self.size += self.moves.size
            self.pointer = Pointer(self.moves.moves, 1, 0)
        for index, (row_set, reader) in enumerate(zip(row_sets, row_readers, strict=True)):
            if points and row_set.first_action is not None:
                self.pointed_index = index
                self.pointer = Pointer(reader.rows, max(1, spaces.mask_size // reader.rows), row_set.first_action)

    def observe(self, inputs: Tensors, team: Team) -> None:
        super().observe(inputs, team)
        readers: Iterable[Any] = self.readers
        for reader in readers:
            reader.observe(inputs, team)

    def prepare(self, inputs: Tensors) -> Tensors:
        prepared = super().prepare(inputs)
        pieces = [reader(inputs).to(self._precision.dtype) for reader in self.readers]
        plain = [prepared[self.vector_key]] if self._vector_keys else []
        return prepared | {self.vector_key: torch.cat(plain + pieces, -1)}

    def forward(self, prepared: Tensors) -> Tensor:
        vector, *pieces = prepared[self.vector_key].split(self.sizes, -1)
        features = [super().forward(prepared | {self.vector_key: vector})] if self._parts() else []
        sets = [network(piece, vector) for network, piece in zip(self.sets, pieces, strict=False)]
        features += [summary for summary, _ in sets]
        boards = pieces[len(sets) :]
        features += [network(piece) for network, piece in zip(self.boards, boards[bool(self.moves) :], strict=True)]
        if self.moves:
            features += self.moves(boards[0])
        elif self.pointer:
            features.append(sets[self.pointed_index][1].flatten(-2))
        return torch.cat(features, -1)


class CustomEncoder(Encoder):
    """A user's network, which reads raw observations."""

    def __init__(self, name: str, space: Space[Any], hidden_keys: Sequence[str], make: EncoderFactory) -> None:
        super().__init__(name, [], normalise=False)
        if isinstance(make, nn.Module):
            raise UsageError("Give the encoder's class, or a function of the observation space that makes a new one.")
        if isinstance(space, Dict):
            space = Dict([(key, child) for key, child in space.spaces.items() if key not in hidden_keys])
        self.space = space
        self.parts = list(leaves(space, "observation"))
        self.network = make(space)
        if not isinstance(self.network, nn.Module):
            raise UsageError(
                "An encoder is a function or class that takes the observation space and returns a torch module, "
                f"not {quoted(self.network)}."
            )
        self.prepared_keys = [leaf.key for leaf in self.parts]
        sample = {leaf.key: torch.as_tensor(leaf.space.sample().astype(leaf.dtype))[None] for leaf in self.parts}
        self.network.eval()  # Dropout or batch statistics would make acting and learning disagree.
        with torch.no_grad():
            features = self.network(self._nested(sample)[0])
        if features.ndim != 2:
            raise UsageError(f"An encoder must return [batch, size], not {list(features.shape)}.")
        self.size = features.shape[1]

    def _nested(self, inputs: Tensors) -> tuple[Any, torch.Size]:
        first = self.parts[0]
        batch_shape = inputs[first.key].shape[: inputs[first.key].ndim - len(first.space.shape)]
        parts = [inputs[leaf.key].reshape(-1, *leaf.space.shape) for leaf in self.parts]
        nested = assemble(self.space, iter(parts), len(parts[0]), lambda shape, _: parts[0].new_zeros(shape))
        return nested, batch_shape

    def prepare(self, inputs: Tensors) -> Tensors:
        return {key: inputs[key] for key in self.prepared_keys}

    def forward(self, prepared: Tensors) -> Tensor:
        observations, batch_shape = self._nested(prepared)
        return self.network(observations).reshape(*batch_shape, self.size)
