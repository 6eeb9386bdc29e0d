"""What each block of memory holds as a recording is read, so that views and changes in place need no rules.

ONNX has only whole values. Here a view is cut from the values that were last written where it lies.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from zoo.accelerator.recording import View
from zoo.accelerator.values import Value, Values, concatenate


def positions(view: View) -> np.ndarray:
    """Where each element lies in its block."""
    grids = np.ogrid[tuple(slice(length) for length in view.shape)] if view.shape else []
    steps = (grid * stride for grid, stride in zip(grids, view.strides, strict=True))
    return np.broadcast_to(view.offset + sum(steps), view.shape)


def _span(view: View) -> tuple[int, int]:
    return view.offset, view.offset + 1 + sum((n - 1) * step for n, step in zip(view.shape, view.strides, strict=True))


def memory_order(view: View) -> list[int]:
    return sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])


def is_dense(view: View) -> bool:
    """Whether it covers a stretch of its block with no gaps, though perhaps transposed."""
    start, stop = _span(view)
    return stop - start == math.prod(view.shape) and all(view.strides[axis] for axis in _long_axes(view))


def _long_axes(view: View) -> list[int]:
    return [axis for axis in memory_order(view) if view.shape[axis] > 1]


def _cut(source: Value, view: View) -> Value:
    """A view with no repeats, of a value that stands for a block. Slices do it where they can, being quickest."""
    axes = _long_axes(view)
    lengths = [view.shape[axis] for axis in axes]
    strides = [view.strides[axis] for axis in axes]
    start, stop = _span(view)
    if is_dense(view):
        ordered = (
            source if source.size == stop - start else source.reshape([source.size]).block([start], [stop - start])
        )
    else:
        grid = [outer // inner for outer, inner in pairwise([source.size, *strides, 1])]
        corner = list(map(int, np.unravel_index(start, grid))) if math.prod(grid) == source.size else None
        if corner is None or any(np.add(corner, [*lengths, 1]) > grid):
            indices = source.graph.constant(positions(view).astype(np.int64))
            return source.reshape([source.size]).apply("Gather", indices, shape=view.shape)
        used = len(grid) - (grid[-1] == 1)
        ordered = source.reshape(grid[:used]).block(corner[:used], [*lengths, 1][:used])
    return ordered.reshape(lengths).permute([axes.index(axis) for axis in sorted(axes)]).reshape(view.shape)


class _Stretch(NamedTuple):
    """Part of a block, which holds part of a value or of an array."""

    start: int
    stop: int
    source: Value | np.ndarray
    source_start: int
    """Where in the block the source's first element would lie."""


class Block:
    def __init__(self, graph: Values, contents: np.ndarray | Value) -> None:
        self.graph = graph
        self.size = contents.size
        self.contents = contents
        self._stretches = [_Stretch(0, self.size, contents, 0)]
        self._scattered: dict[View, Value] = {}
        """Writes with gaps, which do not overlap. They are often read back as they are, so merging them is put off."""
        self._known: dict[View, Value] = {}

    def read(self, view: View) -> Value:
        """Where the view repeats along an axis, the value has a length of 1 there."""
        shape = tuple(length if stride else 1 for length, stride in zip(view.shape, view.strides, strict=True))
        view = view._replace(shape=shape)
        if known := self._known.get(view) or self._scattered.get(view):
            return known
        if self._overlaps_scattered(view):
            self._merge_scattered()
        return self._read(view)

    def _read(self, view: View) -> Value:
        start, stop = _span(view)
        stretches = [stretch for stretch in self._stretches if stretch.start < stop and start < stretch.stop]
        if len(stretches) > 1:
            self._place(stretches[0].start, concatenate([self._flat(stretch) for stretch in stretches]))
            return self._read(view)
        return _cut(self._value(stretches[0]), view._replace(offset=view.offset - stretches[0].source_start))

    def write(self, view: View, value: Value) -> None:
        if view not in self._scattered and self._overlaps_scattered(view):
            self._merge_scattered()
        if value.operator == "Input":  # Its array may have changed by the time that a later segment reads this.
            value = value.apply("Identity")
        self._known = {view: value}
        if is_dense(view):
            self._place(view.offset, value.permute(memory_order(view)))
        else:
            self._scattered[view] = value

    def changes(self) -> list[tuple[int, Value]]:
        """Each stretch that has been written, as where it starts and what it holds."""
        self._merge_scattered()
        written = [stretch for stretch in self._stretches if stretch.source is not self.contents]
        return [(stretch.start, self._flat(stretch)) for stretch in written]

    def _value(self, stretch: _Stretch) -> Value:
        return stretch.source if isinstance(stretch.source, Value) else self.graph.input(stretch.source)

    def _flat(self, stretch: _Stretch) -> Value:
        value = self._value(stretch)
        return value.reshape([value.size]).block([stretch.start - stretch.source_start], [stretch.stop - stretch.start])

    def _place(self, start: int, value: Value) -> None:
        stop = start + value.size
        before = [old._replace(stop=min(old.stop, start)) for old in self._stretches if old.start < start]
        after = [old._replace(start=max(old.start, stop)) for old in self._stretches if old.stop > stop]
        self._stretches = [*before, _Stretch(start, stop, value, start), *after]

    def _overlaps_scattered(self, view: View) -> bool:
        if not self._scattered:
            return False
        is_written = np.zeros(self.size, bool)
        for other in self._scattered:
            is_written[positions(other)] = True
        return bool(is_written[positions(view)].any())

    def _merge_scattered(self) -> None:
        for view, value in self._scattered.items():
            whole = self._read(view._replace(shape=(self.size,), strides=(1,), offset=0))
            indices = self.graph.constant(positions(view).ravel().astype(np.int64))
            self._place(0, whole.apply("ScatterElements", indices, value.reshape([value.size]), shape=whole.shape))
        self._scattered = {}
