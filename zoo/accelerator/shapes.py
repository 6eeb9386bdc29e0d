"""Rewriting a graph so that it reshapes as little as possible, which removes up to a third of its nodes.

Torch reshapes for free, and ONNX Runtime pays for each node. So a value is kept in whatever shape it was computed in,
and the operator that reads it is given the axes that mean the same in that shape.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import mul

from zoo.accelerator.values import Shape, Value, Values, concatenate

_REDUCTIONS = {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"}


def _sizes_before(shape: Shape) -> list[int]:
    return list(accumulate(shape, mul, initial=1))


def _regrouped(part: Shape, whole: Shape, other: Shape) -> Shape | None:
    """The shape that broadcasts to `other` as `part` does to `whole`, if there is one. Those two have one size."""
    part = (1,) * (len(whole) - len(part)) + part
    is_kept = {
        size: own > 1 for size, own, length in zip(_sizes_before(whole), part, whole, strict=False) if length > 1
    }
    shape = []
    for size, length in zip(_sizes_before(other), other, strict=False):
        first = max((start for start in is_kept if start <= size), default=size)
        spanned = {kept for start, kept in is_kept.items() if first <= start < size * length}
        if length > 1 and len(spanned) > 1:
            return None
        shape.append(length if True in spanned else 1)
    return tuple(shape) if math.prod(shape) == math.prod(part) else None


def _squeezed(shape: Shape) -> Shape:
    """Without the leading axes of length 1, which broadcasting supplies."""
    return _squeezed(shape[1:]) if shape[:1] == (1,) else shape


def _reshapes(operands: Iterable[Value], shapes: Iterable[Shape]) -> int:
    """How many nodes it takes to give the operands those shapes. Arrays can be read in any."""
    pairs = zip(operands, shapes, strict=True)
    return sum(operand.array is None and _squeezed(operand.shape) != _squeezed(shape) for operand, shape in pairs)


def _elementwise(value: Value, operands: Sequence[Value]) -> Value:
    plans = []
    for whole in [value.shape, *(operand.shape for operand in operands if operand.size == value.size)]:
        shapes = [_regrouped(given.shape, value.shape, whole) for given in value.inputs]
        if None not in shapes:
            plans.append([shape or () for shape in shapes])
    best = min(plans, key=lambda shapes: _reshapes(operands, shapes))
    is_column = value.size > 1 and max(best, key=math.prod)[-1] == 1  # A scalar would meet it one element at a time.
    first, *others = (
        operand if _squeezed(operand.shape) == _squeezed(shape) and not is_column else operand.reshape(shape)
        for operand, shape in zip(operands, best, strict=True)
    )
    return first.apply(value.operator, *others, dtype=value.dtype, **value.attributes)


def _reduction(value: Value, operand: Value) -> Value | None:
    if value.size == 1:  # A column would be reduced one row at a time.
        return operand.reshape([operand.size]).apply(value.operator, [0], shape=[1])
    if (shape := _regrouped(value.shape, value.inputs[0].shape, operand.shape)) is None:
        return None
    axes = [axis for axis, length in enumerate(shape) if length != operand.shape[axis]]
    return operand.apply(value.operator, axes, shape=shape)


def _axis_after(size: int, shape: Shape) -> int | None:
    """The last axis that has that many elements before it."""
    return max((axis for axis, before in enumerate(_sizes_before(shape)[:-1]) if before == size), default=None)


def _slice(value: Value, operand: Value) -> Value | None:
    if not (cut := value.as_slice()):
        return None
    source, axis, start = cut
    rows, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
    if rows == 1 and operand.array is not None:
        operand = operand.reshape([operand.size])
    if (own_axis := _axis_after(rows, operand.shape)) is None:
        return None
    own_inner = math.prod(operand.shape[own_axis + 1 :])
    start, length = start * inner, value.shape[axis] * inner
    if start % own_inner or length % own_inner:
        return None
    return operand.slice(own_axis, start // own_inner, length // own_inner)


def _concatenation(value: Value, operands: Sequence[Value]) -> Value:
    rows = math.prod(value.shape[: value.attributes["axis"]])
    plans = [(value.attributes["axis"], [given.shape for given in value.inputs])]
    for like in dict.fromkeys(operand.shape for operand in operands):
        if (axis := _axis_after(rows, like)) is not None:
            across = math.prod(like) // like[axis]
            if not any(operand.size % across for operand in operands):
                plans.append((axis, [(*like[:axis], one.size // across, *like[axis + 1 :]) for one in operands]))
    axis, shapes = min(plans, key=lambda plan: _reshapes(operands, plan[1]))
    return concatenate([operand.reshape(shape) for operand, shape in zip(operands, shapes, strict=True)], axis)


def rewritten(value: Value, operands: Sequence[Value], values: Values) -> Value:
    """The same elements in the same order, from operands that have any shape. The result may have any shape too."""
    result = None
    if value.operator in ("Reshape", "Identity"):
        return operands[0]
    if value.is_elementwise and value.size:
        return _elementwise(value, operands)
    if value.operator == "Concat":
        return _concatenation(value, operands)
    if value.operator in _REDUCTIONS:
        result = _reduction(value, operands[0])
    if value.operator == "Slice":
        result = _slice(value, operands[0])
    if result:
        return result
    as_given = [operand.reshape(given.shape) for operand, given in zip(operands, value.inputs, strict=True)]
    return values.node(value.operator, as_given, value.shape, value.dtype, value.attributes)
