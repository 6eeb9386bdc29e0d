"""The values of an ONNX graph. Every shape is known, and a value has Python's operators."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from zoo.accelerator import onnx_format

Shape = tuple[int, ...]

_ELEMENTWISE = {
    "Abs", "Add", "And", "Cast", "Ceil", "Cos", "Div", "Equal", "Erf", "Exp", "Floor", "Gelu", "Greater",
    "GreaterOrEqual", "HardSigmoid", "LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Min", "Mod", "Mul", "Neg",
    "Not", "Or", "Pow", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sqrt", "Sub", "Tanh", "Where",
}  # fmt: skip


@dataclass(eq=False)
class Value:
    """The result of an operator, or else a constant or an input, which has an `array`."""

    graph: "Values"
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    segment: int
    operator: str
    inputs: Sequence["Value"] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    array: np.ndarray | None = None
    offset: int = 0
    """Where in its array an input starts."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_elementwise(self) -> bool:
        return self.operator in _ELEMENTWISE

    @property
    def is_readable(self) -> bool:
        """The array of an earlier segment's input may hold something else by now."""
        return self.operator != "Input" or self.segment == self.graph.segment

    def as_slice(self) -> tuple["Value", int, int] | None:
        """If it was cut from another value along one axis: that value, the axis and the start."""
        if self.operator != "Slice" or not self.inputs[0].is_readable or self.inputs[1].size > 1:
            return None
        source, starts, _, axes = self.inputs
        assert starts.array is not None and axes.array is not None
        return source, axes.array.item(), starts.array.item()

    def apply(self, operator: str, *others: Any, shape: Any = None, dtype: Any = None, **attributes: Any) -> "Value":
        """By default, the result has the shape that the operands broadcast to, and this one's type."""
        operands = [self, *(self.like(other) for other in others)]
        shape = np.broadcast_shapes(*(operand.shape for operand in operands)) if shape is None else shape
        return self.graph.node(operator, operands, tuple(shape), dtype or self.dtype, attributes)

    def like(self, other: Any) -> "Value":
        """A number becomes a constant of this type. A list or tuple becomes one of integers, as axes and shapes are."""
        if isinstance(other, Value):
            return other
        return self.graph.constant(np.asarray(other, np.int64 if isinstance(other, list | tuple) else self.dtype))

    def cast(self, dtype: Any) -> "Value":
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else self.apply("Cast", dtype=dtype, to=onnx_format.TYPE_CODES[dtype.name])

    def reshape(self, shape: Sequence[int]) -> "Value":
        if self.array is not None and self.operator == "Constant":
            return self.graph.constant(self.array.reshape(shape))
        if self.array is not None and self.operator == "Input" and self.is_readable:
            return self.graph.input(self.array, self.offset, tuple(shape))
        source = self.inputs[0] if self.operator == "Reshape" and self.inputs[0].is_readable else self
        return source if source.shape == tuple(shape) else source.apply("Reshape", list(shape), shape=shape)

    def permute(self, order: Sequence[int]) -> "Value":
        if self.operator == "Transpose" and self.inputs[0].is_readable:
            return self.inputs[0].permute([self.attributes["perm"][axis] for axis in order])
        shape = [self.shape[axis] for axis in order]
        moved = [axis for axis in order if self.shape[axis] > 1]
        return (
            self.reshape(shape) if moved == sorted(moved) else self.apply("Transpose", shape=shape, perm=tuple(order))
        )

    def expand(self, shape: Sequence[int]) -> "Value":
        return self.reshape(shape) if self.size == math.prod(shape) else self.apply("Expand", list(shape), shape=shape)

    def block(self, starts: Sequence[int], shape: Sequence[int]) -> "Value":
        axes = [axis for axis, length in enumerate(shape) if length != self.shape[axis]]
        if self.array is not None and self.operator == "Input" and self.is_readable and axes and self.ndim == 1:
            return self.graph.input(self.array, self.offset + starts[0], tuple(shape))
        stops = [starts[axis] + shape[axis] for axis in axes]
        return self.apply("Slice", [starts[axis] for axis in axes], stops, axes, shape=shape) if axes else self

    def slice(self, axis: int, start: int, length: int) -> "Value":
        starts = [start * (other == axis) for other in range(self.ndim)]
        return self.block(starts, [*self.shape[:axis], length, *self.shape[axis + 1 :]])

    def reduce(self, operator: str, axes: Sequence[int] | None = None) -> "Value":
        """The axes stay, with a length of 1. Given none, it reduces all."""
        axes = [axis % self.ndim for axis in axes or range(self.ndim)] if self.ndim else []
        shape = [1 if axis in axes else length for axis, length in enumerate(self.shape)]
        if tuple(shape) == self.shape:
            return self
        summed = [axis for axis in range(self.ndim) if shape[axis] != self.shape[axis]]
        rows, columns = self.size // math.prod(shape), math.prod(self.shape[summed[-1] + 1 :])
        is_run = math.prod(self.shape[summed[0] : summed[-1] + 1]) == rows
        if operator in ("ReduceSum", "ReduceMean") and self.dtype == np.float32 and is_run and columns > 1:
            stack = [count for count in self.shape[: summed[0]] if count > 1]
            weight = 1 if operator == "ReduceSum" else 1 / rows
            weights = self.like(np.full((1, rows), weight))  # A product combines rows in a fraction of the time.
            if math.prod(stack) < rows:
                matrices = self.reshape([*stack, rows, columns])
                return weights.apply("MatMul", matrices, shape=(*stack, 1, columns)).reshape(shape)
        return self.apply(operator, axes, shape=shape)

    def where(self, chosen: Any, other: Any) -> "Value":
        """One of the two must be a value."""
        typed = chosen if isinstance(chosen, Value) else other
        if typed.dtype == bool:
            return (self & typed.like(chosen)) | (~self & typed.like(other))
        return self.apply("Where", typed.like(chosen), typed.like(other), dtype=typed.dtype)

    def __add__(self, other: Any) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Any) -> "Value":
        return self if isinstance(other, int | float) and other == 1 else self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("Div", other)

    def __neg__(self) -> "Value":
        return self.apply("Neg")

    def __gt__(self, other: Any) -> "Value":
        return self.apply("Greater", other, dtype=np.bool_)

    def __lt__(self, other: Any) -> "Value":
        return self.apply("Less", other, dtype=np.bool_)

    def __and__(self, other: Any) -> "Value":
        return self.apply("And", other)

    def __or__(self, other: Any) -> "Value":
        return self.apply("Or", other)

    def __invert__(self) -> "Value":
        return self.apply("Not")

    __radd__ = __add__
    __rmul__ = __mul__


def concatenate(values: Sequence[Value], axis: int = 0) -> Value:
    first, *others = values
    axis %= first.ndim
    shape = list(first.shape)
    shape[axis] = sum(value.shape[axis] for value in values)
    if cut := first.as_slice():  # Neighbouring slices of one value need no joining.
        source, _, start = cut
        starts = accumulate((value.shape[axis] for value in values), initial=start)
        if all(value.as_slice() == (source, axis, start) for value, start in zip(values, starts, strict=False)):
            return source.slice(axis, start, shape[axis])
    return first.apply("Concat", *others, shape=shape, axis=axis) if others else first


class Values:
    """Makes values, and none twice."""

    def __init__(self) -> None:
        self.segment = 0
        self._values: dict[Any, Value] = {}
        """By what defines each."""

    def _add(self, key: Any, shape: Shape, dtype: Any, operator: str, **parts: Any) -> Value:
        if key not in self._values:
            name = f"v{len(self._values)}"
            self._values[key] = Value(self, name, shape, np.dtype(dtype), self.segment, operator, **parts)
        return self._values[key]

    def node(self, operator: str, inputs: Sequence[Value], shape: Shape, dtype: Any, attributes: Any) -> Value:
        key = (self.segment, operator, *inputs, *attributes.items())
        return self._add(key, shape, dtype, operator, inputs=inputs, attributes=attributes)

    def constant(self, array: np.ndarray) -> Value:
        return self._add((array.dtype, array.shape, array.tobytes()), array.shape, array.dtype, "Constant", array=array)

    def input(self, array: np.ndarray, offset: int = 0, shape: Shape | None = None) -> Value:
        """Whatever the array, or that stretch of it, holds when the current segment runs."""
        shape = array.shape if shape is None else shape
        return self._add(
            (self.segment, id(array), offset, shape), shape, array.dtype, "Input", array=array, offset=offset
        )

    def needed_for(self, results: Iterable[Value], segment: int = 0) -> list[Value]:
        """In the order in which they were made. What those of earlier segments need is left out."""
        needed = set(results)
        for value in reversed(self._values.values()):
            if value in needed and value.segment >= segment:
                needed.update(value.inputs)
        return [value for value in self._values.values() if value in needed]
