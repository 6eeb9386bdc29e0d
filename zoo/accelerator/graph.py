"""An ONNX graph under construction. Every shape is known, and a value has Python's operators."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo.accelerator import onnx_format
from zoo.accelerator.runtime import Segment

Shape = tuple[int, ...]


@dataclass(eq=False)
class Value:
    """The result of an operator, or else a constant or an input, which has an `array`."""

    graph: "Graph"
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    segment: int
    operator: str
    inputs: Sequence["Value"] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    array: np.ndarray | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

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
        source = self.inputs[0] if self.operator == "Reshape" and self.inputs[0].segment == self.segment else self
        return source if source.shape == tuple(shape) else source.apply("Reshape", list(shape), shape=shape)

    def permute(self, order: Sequence[int]) -> "Value":
        shape = [self.shape[axis] for axis in order]
        moved = [axis for axis in order if self.shape[axis] > 1]
        return (
            self.reshape(shape) if moved == sorted(moved) else self.apply("Transpose", shape=shape, perm=tuple(order))
        )

    def expand(self, shape: Sequence[int]) -> "Value":
        return self.reshape(shape) if self.size == math.prod(shape) else self.apply("Expand", list(shape), shape=shape)

    def block(self, starts: Sequence[int], shape: Sequence[int]) -> "Value":
        axes = [axis for axis, length in enumerate(shape) if length != self.shape[axis]]
        stops = [starts[axis] + shape[axis] for axis in axes]
        return self.apply("Slice", [starts[axis] for axis in axes], stops, axes, shape=shape) if axes else self

    def reduce(self, operator: str, axes: Sequence[int] | None = None) -> "Value":
        """The axes stay, with a length of 1. Given none, it reduces all."""
        axes = [axis % self.ndim for axis in axes or range(self.ndim)] if self.ndim else []
        shape = [1 if axis in axes else length for axis, length in enumerate(self.shape)]
        if tuple(shape) == self.shape:
            return self
        rows = math.prod(self.shape[:-1])
        if operator == "ReduceSum" and self.dtype == np.float32 and math.prod(shape) == self.shape[-1] == shape[-1] > 1:
            ones = self.like(np.ones((1, rows)))  # A product sums the rows of a bias's gradient in half the time.
            return ones.apply("MatMul", self.reshape([rows, shape[-1]]), shape=(1, shape[-1])).reshape(shape)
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
    shape = list(first.shape)
    shape[axis] = sum(value.shape[axis] for value in values)
    return first.apply("Concat", *others, shape=shape, axis=axis) if others else first


class Graph:
    """It is cut into segments, between which torch may run. Values pass from one to the next in arrays."""

    def __init__(self) -> None:
        self.segment = 0
        self._values: dict[Any, Value] = {}
        """By what defines each, so that nothing is computed twice."""
        self._exported: dict[Value, np.ndarray] = {}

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

    def input(self, array: np.ndarray) -> Value:
        """Whatever the array holds when the current segment runs."""
        return self._add((self.segment, id(array)), array.shape, array.dtype, "Input", array=array)

    def export(self, value: Value) -> np.ndarray:
        """The array that will hold a value once its segment has run."""
        if value.array is not None:
            value = self._add(("copy", value), value.shape, value.dtype, "Identity", inputs=[value])
            source = value.inputs[0]
            value.segment = source.segment if source.operator == "Input" else value.segment
        return self._exported.setdefault(value, np.zeros(value.shape, value.dtype))

    def segments(self, threads: int) -> list[Segment | None]:
        """None for one that computes nothing that is needed."""
        return [self._segment(index, threads) for index in reversed(range(self.segment + 1))][::-1]

    def _segment(self, index: int, threads: int) -> Segment | None:
        """Later ones must have been made, since they export what they need from this one."""
        outputs = {value: array for value, array in self._exported.items() if value.segment == index}
        needed = set(outputs)
        inputs, constants, nodes = {}, [], []
        for value in reversed(list(self._values.values())):
            if value not in needed:
                continue
            if value.operator == "Constant" and value.array is not None:
                constants.append(onnx_format.constant(value.name, value.array))
            elif value.segment < index:
                inputs[value.name] = self.export(value)
            elif value.array is not None:
                inputs[value.name] = value.array
            else:
                needed.update(value.inputs)
                names = [operand.name for operand in value.inputs]
                nodes.append(onnx_format.node(value.operator, names, value.name, value.attributes))
        named = {value.name: array for value, array in outputs.items()}
        return (
            Segment(onnx_format.model(nodes[::-1], constants, inputs, named), inputs, named, threads) if named else None
        )
