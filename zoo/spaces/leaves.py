"""A nested space as a flat list of arrays, its leaves."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from zoo.errors import UsageError, first_line, quoted, tell
from zoo.spaces.arrays import as_array, as_rows, holds_numbers
from zoo.spaces.lists import USUAL_ROWS, as_table, is_list_space, length, table_space
from zoo.spaces.sentences import SENTENCE_SIZE, is_sentence_space, sentence_vector

MIN_IMAGE_SIDE = 8
MIN_BOARD_SIDE = 3
MAX_BOARD_SIDE = 20

Path = tuple[Any, ...]


LARGEST_ONE_HOT = 1024


@dataclass(frozen=True)
class Leaf:
    """One array inside a possibly nested space, and how it is read."""

    key: str
    path: Path
    space: Any
    is_sentence: bool = False
    """Whether the environment gives text here. `space` then describes the vector that the text becomes."""
    list_space: Any = None
    """The Sequence or Graph that the environment gives here. `space` then describes the table that it becomes."""
    offset: np.ndarray | None = field(default=None, compare=False)
    """Subtracted in double precision, from numbers so large that float32 would lose their differences."""
    has_small_bytes: bool = False
    """Whether its bytes are small numbers, such as the pieces on a board, rather than brightness from 0 to 255."""
    largest_one_hot: int = LARGEST_ONE_HOT
    """A discrete element with more values than this gets a shorter code."""

    @cached_property
    def dtype(self) -> type:
        """The type in which a policy gets this part."""
        if isinstance(self.space, Discrete | MultiDiscrete):
            return np.int64
        return np.uint8 if self.space.dtype == np.uint8 else np.float32

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape

    @property
    def is_converted(self) -> bool:
        """Whether the environment gives something other than an array here."""
        return self.is_sentence or self.list_space is not None

    @property
    def is_brightness(self) -> bool:
        """Whether its values run from 0 to 255, as those of a picture do."""
        return self.dtype == np.uint8 and not self.has_small_bytes

    @property
    def name(self) -> str:
        """As a user would index it: `observation['goal']`."""
        return self.key.partition("/")[0] + "".join(f"[{step!r}]" for step in self.path)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each element, as the environment gives them."""
        space = self.space
        if isinstance(space, Discrete):
            return np.asarray(space.start, np.int64), np.asarray(int(space.start) + int(space.n) - 1)
        if isinstance(space, MultiDiscrete):
            return space.start.astype(np.int64), space.start.astype(np.int64) + space.nvec.astype(np.int64) - 1
        if isinstance(space, MultiBinary):
            return np.zeros(self.shape), np.ones(self.shape)
        return space.low.astype(np.float64), space.high.astype(np.float64)

    def pick(self, whole: Any) -> Any:
        """This part of a nested value."""
        value = whole
        try:
            for step in self.path:
                value = value[step]
        except (LookupError, TypeError):
            given = f"the keys {quoted(list(value))}" if isinstance(value, Mapping) else quoted(value)
            raise UsageError(f"The {self.name} is missing: there is no {step!r} in {given}.") from None
        return value

    def column(self, batch: Any) -> Any:
        """This part of each value in a batch, which is a list of values or one value of arrays."""
        if getattr(batch, "ndim", None) == 1 and batch.dtype == object:  # Such as a table's column of dicts.
            batch = list(batch)
        return [self.pick(value) for value in batch] if isinstance(batch, list) else as_rows(self.pick(batch))

    def read(self, whole: Any) -> np.ndarray:
        """This part of a nested value, as an array that can be stored in `dtype` without changing its meaning."""
        value = self.pick(whole) if self.path else whole
        is_ready = type(value) is np.ndarray and value.shape == self.shape and value.dtype == self.dtype
        array = value if is_ready and self.list_space is None else self.convert(value)
        return array if self.offset is None else array - self.offset

    def convert(self, value: Any) -> np.ndarray:
        """Accept harmless slips, such as a list for an array or a number for a one-element array. Refuse the rest."""
        if self.is_sentence:
            if not isinstance(value, str):
                raise self.misfit(f"{quoted(value)} is not text")
            return sentence_vector(value)
        if self.list_space is not None:
            return self._as_table(value)
        array = as_array(value)
        if not holds_numbers(array):
            raise self.misfit(f"{quoted(value)} is not an array of numbers")
        if array.shape != self.shape:
            if array.squeeze().shape != tuple(side for side in self.shape if side != 1):
                raise self.misfit(f"it has the shape {array.shape}, not {self.shape}")
            array = array.reshape(self.shape)
        self._require_whole(array)
        return array

    def rows_in(self, value: Any) -> int:
        """How many rows a value of this part has."""
        try:
            return len(value) if self.list_space is None else length(self.list_space, value)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise self.misfit(first_line(error)) from None

    def _as_table(self, value: Any) -> np.ndarray:
        if self.rows_in(value) > self.shape[0]:
            tell(f"The {self.name} has outgrown {self.shape[0]} rows, and the rest are not seen. Raise max_rows.")
        try:
            return as_table(self.list_space, value, self.shape)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise self.misfit(first_line(error)) from None

    def convert_all(self, column: Any) -> np.ndarray:
        """`convert` for each value of a column, stacked. It may share the column's memory."""
        if self.is_converted or not (isinstance(column, np.ndarray) and holds_numbers(column)):
            return np.stack([self.convert(value) for value in column])
        self.convert(column[0])  # The others have the same shape.
        self._require_whole(column)
        return column.reshape(len(column), *self.shape)

    def _require_whole(self, array: np.ndarray) -> None:
        dtype = np.int64 if isinstance(self.space, MultiBinary) else self.dtype
        if dtype == np.float32 or np.can_cast(array.dtype, dtype):
            return
        with np.errstate(invalid="ignore"):
            changed: np.ndarray = array.astype(dtype) != array
        if changed.any():
            wanted = "a whole number from 0 to 255 (uint8)" if self.dtype == np.uint8 else "a whole number"
            raise self.misfit(f"{array[changed].flat[0]:g} is not {wanted}")

    def misfit(self, reason: str) -> UsageError:
        return UsageError(f"The {self.name} does not fit the space {brief(self.list_space or self.space)}: {reason}.")


def brief(space: Space[Any]) -> str:
    """A space on one short line."""
    text = " ".join(str(space).split())
    if len(text) > 200 and isinstance(space, Box):
        return f"Box({space.low.min():g} to {space.high.max():g}, {space.shape}, {space.dtype})"
    return text if len(text) <= 400 else f"{text[:400]}..."


def _is_empty(space: Space[Any]) -> bool:
    return 0 in (space.shape or ())


def leaves(space: Space[Any], role: str, path: Path = ()) -> Iterator[Leaf]:
    """A part with no elements, such as a list of no obstacles, says nothing and is left out."""
    key = "/".join([role, *map(str, path)])
    if isinstance(space, Dict | Tuple):
        children = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
        for step, child in children:
            yield from leaves(child, role, (*path, step))
    elif isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        if not _is_empty(space):
            yield Leaf(key, path, space)
    elif role == "observation" and is_sentence_space(space):
        yield Leaf(key, path, MultiBinary(SENTENCE_SIZE), is_sentence=True)
    elif role == "observation" and is_list_space(space):
        yield Leaf(key, path, table_space(space, USUAL_ROWS), list_space=space)
    else:
        where = f" (at {key})" if path else ""
        raise UsageError(
            f"{type(space).__name__} is not a supported {role} space{where}. Wrap the environment so that it uses Box, "
            "Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them. An observation may also be a "
            "Sequence or a Graph."
        )


def assemble(space: Space[Any], parts: Iterator[Any], rows: int | None = None, zeros: Any = np.zeros) -> Any:
    """The nested value whose leaves, in order, are `parts`. `zeros` makes the empty parts, for a batch of `rows`."""
    if isinstance(space, Dict):
        return {key: assemble(child, parts, rows, zeros) for key, child in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(assemble(child, parts, rows, zeros) for child in space.spaces)
    if _is_empty(space):
        shape: Any = space.shape
        return zeros(shape if rows is None else (rows, *shape), space.dtype)
    return next(parts)


def image_layout(space: Space[Any]) -> tuple[int, int, int, bool] | None:
    """(channels, height, width, channels come last) for a picture or a stack of pictures, else None."""
    if not isinstance(space, Box) or len(space.shape) not in ((2, 3, 4) if space.dtype == np.uint8 else (3, 4)):
        return None
    shape = space.shape
    channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
    height, width = shape[-3:-1] if channels_last else shape[-2:]
    if min(height, width) < MIN_IMAGE_SIDE:
        return None
    return math.prod(shape) // (height * width), height, width, channels_last


def board_layout(space: Space[Any]) -> tuple[int, int, int, bool] | None:
    """The same for an array that is small enough to be a board, with or without channels, and is no photograph."""
    shape = space.shape or ()
    if isinstance(space, Discrete) or len(shape) not in (2, 3):
        return None
    # The sides of a board are usually closer to each other than to its number of channels.
    channels_last = len(shape) == 3 and (abs(shape[0] - shape[1]), shape[2]) <= (abs(shape[1] - shape[2]), shape[0])
    height, width = shape[:2] if channels_last else shape[-2:]
    is_photograph = image_layout(space) and space.dtype == np.uint8 and np.max(getattr(space, "high", 0)) == 255
    if is_photograph or min(height, width) < MIN_BOARD_SIDE or max(height, width) > MAX_BOARD_SIDE:
        return None
    return math.prod(shape) // (height * width), height, width, channels_last


def choice_counts(space: Space[Any]) -> list[int]:
    """How many values each element of a Discrete or MultiDiscrete space can take; nothing for other leaves."""
    if isinstance(space, Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, MultiDiscrete) else []
