"""Torch's operations in terms of ONNX's. Any other runs in torch, between two segments.

A rule takes the operation's own arguments, with values for tensors. It need not give its result the right shape or
type, only the right elements. It raises NotImplementedError for a form that it does not cover.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo.accelerator.values import Value, concatenate

Rule = Callable[..., Any]
MEAN, SUM = 1, 2
"""Torch's codes for how a loss is reduced."""


def _operator(name: str) -> Rule:
    return lambda x, *others: x.apply(name, *others)


def _sigmoid(x: Value) -> Value:
    """ONNX Runtime's own is right only to about 1e-7 absolutely, which a logarithm afterwards would show."""
    return (1 + (-x).apply("Exp")).apply("Reciprocal")


def _power(x: Any, exponent: Any) -> Value:
    if not isinstance(x, Value):
        return exponent.like(x).apply("Pow", exponent)
    if exponent in (1, 2, 3):
        return math.prod([x] * int(exponent))  # type: ignore[return-value]
    return x.apply("Sqrt") if exponent == 0.5 else x.apply("Pow", exponent)


def _clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else x.apply("Max", min)
    return x if max is None else x.apply("Min", max)


def _divide(x: Value, other: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode:
        raise NotImplementedError
    return x / other


def _remainder(x: Value, other: Any) -> Value:
    if x.dtype.kind == "f":
        raise NotImplementedError
    return x.apply("Mod", other)


def _log1p(x: Value) -> Value:
    """The second term undoes the rounding of 1 + x."""
    return (1 + x).apply("Log") + (x - ((1 + x) - 1)) / (1 + x)


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    """ONNX Runtime's own takes four times as long."""
    return x.apply("Relu") + _log1p((x.apply("Abs") * -beta).apply("Exp")) * (1 / beta)


def _passing(gradient: Value, condition: Value) -> Value:
    """The gradient where the condition holds, and elsewhere 0. It is several times as quick as Where."""
    return gradient * condition.cast(gradient.dtype)


def _threshold_backward(gradient: Value, x: Value, threshold: float) -> Value:
    if threshold or x.dtype != np.float32:
        return _passing(gradient, x > threshold)
    return gradient * x.apply("HardSigmoid", alpha=3e38, beta=0.0)  # A step from 0 to 1, in one node.


def _silu_backward(gradient: Value, x: Value) -> Value:
    sigmoid = x.apply("Sigmoid")
    return gradient * (sigmoid + x * sigmoid * (1 - sigmoid))


def _gelu_backward(gradient: Value, x: Value, approximate: str = "none") -> Value:
    if approximate != "none":
        raise NotImplementedError
    density = (x * x * -0.5).apply("Exp") * (2 * math.pi) ** -0.5
    return gradient * (0.5 * (1 + (x * 0.5**0.5).apply("Erf")) + x * density)


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return (x.apply("Relu") + alpha * ((x.apply("Min", 0) * input_scale).apply("Exp") - 1)) * scale


def _elu_backward(gradient: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value) -> Value:
    below = (x + alpha * scale if is_result else alpha * scale * (x * input_scale).apply("Exp")) * input_scale
    return gradient * (x > 0).where(scale, below)


def _logical(name: str) -> Rule:
    def rule(x: Value, *others: Any) -> Value:
        if x.dtype != bool:
            raise NotImplementedError
        return x.apply(name, *others)

    return rule


ELEMENTWISE: dict[str, Rule] = {
    **{
        name: _operator(name.title())
        for name in ["abs", "ceil", "cos", "erf", "exp", "floor", "log", "neg", "reciprocal", "relu"]
    },
    **{name: _operator(name.title()) for name in ["round", "sign", "sin", "sqrt", "tanh"]},
    **{f"{kind}_{name}": _logical(name.title()) for kind in ("bitwise", "logical") for name in ("and", "or", "not")},
    "sgn": _operator("Sign"),
    "maximum": _operator("Max"),
    "minimum": _operator("Min"),
    "add": lambda x, other, alpha=1: x | other if x.dtype == bool else x + other * alpha,
    "sub": lambda x, other, alpha=1: x - other * alpha,
    "rsub": lambda x, other, alpha=1: other - x * alpha,
    "mul": lambda x, other: x & other if x.dtype == bool else x * other,
    "div": _divide,
    "remainder": _remainder,
    "pow": _power,
    "rsqrt": lambda x: x.apply("Sqrt").apply("Reciprocal"),
    "log1p": _log1p,
    "expm1": lambda x: (x * 0.5).apply("Tanh") * (x.apply("Exp") + 1),
    "hypot": lambda x, other: (x * x + other * other).apply("Sqrt"),
    "lerp": lambda x, end, weight: x + (end - x) * weight,
    "addcmul": lambda x, first, second, value=1: x + first * second * value,
    "addcdiv": lambda x, first, second, value=1: x + first / second * value,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, most: _clamp(x, max=most),
    "clone": lambda x, **layout: x,
    "_to_copy": lambda x, **layout: x,
    "copy": lambda x, source, non_blocking=False: source,
    "fill": lambda x, value: x.like(value),
    "zero": lambda x: x.like(0),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda gradient, y: gradient * (y - y * y),
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "threshold_backward": _threshold_backward,
    "silu": lambda x: x * x.apply("Sigmoid"),
    "silu_backward": _silu_backward,
    "gelu": lambda x, approximate="none": x.apply("Gelu", approximate=approximate),
    "gelu_backward": _gelu_backward,
    "elu": _elu,
    "elu_backward": _elu_backward,
    "leaky_relu": lambda x, slope=0.01: x.apply("LeakyRelu", alpha=float(slope)),
    "leaky_relu_backward": lambda gradient, x, slope, is_result: (x > 0).where(gradient, gradient * slope),
    "softplus": _softplus,
    "softplus_backward": lambda gradient, x, beta, threshold: gradient * _sigmoid(x * beta),
}
"""Their operands are first given the result's type, and may be smaller than it along any axis."""


def _comparison(name: str) -> Rule:
    def rule(x: Value, other: Any) -> Value:
        kinds = [x.dtype, other.dtype if isinstance(other, Value) else np.asarray(other).dtype]
        is_float = any(kind.kind == "f" for kind in kinds)
        dtype = (x.dtype if x.dtype.kind == "f" else np.float32) if is_float else np.int64
        return x.cast(dtype).apply(name, other.cast(dtype) if isinstance(other, Value) else other, dtype=bool)

    return rule


def _where(condition: Value, x: Value, other: Value) -> Value:
    dtype = _common_type([x, other])
    return condition.where(x.cast(dtype), other.cast(dtype))


def _common_type(values: Sequence[Value]) -> Any:
    """As in torch, any float outranks any integer."""
    kinds = [value.dtype for value in values]
    return np.result_type(*([kind for kind in kinds if kind.kind == "f"] or kinds))


CONDITIONS: dict[str, Rule] = {
    "eq": _comparison("Equal"),
    "ne": lambda x, other: ~_comparison("Equal")(x, other),
    "gt": _comparison("Greater"),
    "ge": _comparison("GreaterOrEqual"),
    "lt": _comparison("Less"),
    "le": _comparison("LessOrEqual"),
    "where": _where,
    "masked_fill": lambda x, mask, value: mask.where(value.cast(x.dtype) if isinstance(value, Value) else value, x),
}
"""They are elementwise too, but their operands keep their types."""


def _axes(dim: Any) -> Any:
    return [dim] if isinstance(dim, int) else dim


def _reduction(name: str) -> Rule:
    def rule(x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
        if dtype is not None:
            raise NotImplementedError
        return (x if x.dtype.kind == "f" else x.cast(np.int64)).reduce(name, _axes(dim))

    return rule


def _position(name: str) -> Rule:
    def rule(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        x, axis = (x.reshape([x.size]), 0) if dim is None or not x.ndim else (x, dim % x.ndim)
        shape = [1 if place == axis else length for place, length in enumerate(x.shape)]
        return (x if x.dtype.kind == "f" else x.cast(np.float32)).apply(name, shape=shape, dtype=np.int64, axis=axis)

    return rule


def _extreme(name: str) -> Rule:
    def rule(x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
        value = _reduction(f"Reduce{name}")(x, dim)
        return value if dim is None else (value, _position(f"Arg{name}")(x, dim))

    return rule


def _variance(x: Value, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Value:
    squares = _power(x - x.reduce("ReduceMean", dim), 2).reduce("ReduceSum", dim)
    return squares / (x.size // squares.size - (1 if correction is None else correction))


def _norm(x: Value, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    if order != 2 or dtype is not None:
        raise NotImplementedError
    return (x * x).reduce("ReduceSum", dim).apply("Sqrt")


def _product(x: Value, other: Value) -> Value:
    return x.apply("MatMul", other, shape=(*x.shape[:-1], *other.shape[max(1, x.ndim - 1) :]))


def _linear(bias: Value, x: Value, weights: Value, beta: float = 1, alpha: float = 1) -> Value:
    return _product(x, weights) * alpha + bias * beta


def _reduced(losses: Value, reduction: int) -> Value:
    return losses.reduce("ReduceMean" if reduction == MEAN else "ReduceSum") if reduction else losses


def _huber(x: Value, target: Value, reduction: int = MEAN, delta: float = 1.0) -> Value:
    error = (x - target).apply("Abs")
    near = error.apply("Min", delta)
    return _reduced(near * (error - 0.5 * near), reduction)


def _share(x: Value, reduction: int) -> float:
    return 1 / x.size if reduction == MEAN else 1


def _binary_cross_entropy(
    x: Value, target: Value, weight: Any = None, positive: Any = None, reduction: int = MEAN
) -> Value:
    if weight is not None or positive is not None:
        raise NotImplementedError
    return _reduced(_softplus(x) - x * target, reduction)


def _layer_norm(x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float) -> Any:
    axes = range(x.ndim - len(shape), x.ndim)
    mean = x.reduce("ReduceMean", axes)
    scale = ELEMENTWISE["rsqrt"](_power(x - mean, 2).reduce("ReduceMean", axes) + epsilon)
    y = (x - mean) * scale
    y = y * weight if weight else y
    return y + bias if bias else y, mean, scale


def _layer_norm_backward(
    gradient: Value, x: Value, shape: Sequence[int], mean: Value, scale: Value, weight: Value | None, *unused: Any
) -> Any:
    axes = range(x.ndim - len(shape), x.ndim)
    standard = (x - mean) * scale
    inner = gradient * weight if weight else gradient
    along = (inner * standard).reduce("ReduceMean", axes)
    rows = [x.size // math.prod(shape), math.prod(shape)]
    of_weights = ((gradient * standard).reshape(rows), gradient.reshape(rows))
    of_x = (inner - inner.reduce("ReduceMean", axes) - standard * along) * scale
    return of_x, *(part.reduce("ReduceSum", [0]) for part in of_weights)


def _padded(x: Value, before: Sequence[int], shape: Sequence[int], value: float = 0) -> Value:
    """As concatenations, which are far quicker here than Pad."""
    for axis, (start, length) in enumerate(zip(before, shape, strict=True)):
        after = length - start - x.shape[axis]
        if min(start, after) < 0:
            raise NotImplementedError
        margins = [x.like(np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), value)) for size in (start, after)]
        x = concatenate([part for part in (margins[0], x, margins[1]) if part.size], axis)
    return x


def _pad(x: Value, amounts: Sequence[int], value: float = 0) -> Value:
    amounts = [*amounts, *[0] * (2 * x.ndim - len(amounts))]
    before, after = amounts[-2::-2], amounts[::-2]
    return _padded(x, before, np.add(x.shape, np.add(before, after)).tolist(), value)


def _slice_backward(gradient: Value, shape: Sequence[int], dim: int, start: int, stop: int, step: int) -> Value:
    if step != 1:
        raise NotImplementedError
    first = slice(start, stop).indices(shape[dim])[0]
    return _padded(gradient, [first * (axis == dim % len(shape)) for axis in range(len(shape))], shape)


def _select_backward(gradient: Value, shape: Sequence[int], dim: int, index: int) -> Value:
    kept = [1 if axis == dim % len(shape) else length for axis, length in enumerate(shape)]
    return _slice_backward(gradient.reshape(kept), shape, dim, index % shape[dim], shape[dim], 1)


def _concatenate(parts: Sequence[Value], dim: int = 0) -> Value:
    dtype = _common_type(parts)
    return concatenate([part.cast(dtype) for part in parts if part.size], dim)


def _stack(parts: Sequence[Value], dim: int = 0) -> Value:
    shape = list(parts[0].shape)
    axis = dim % (len(shape) + 1)
    return _concatenate([part.reshape([*shape[:axis], 1, *shape[axis:]]) for part in parts], axis)


def _take(x: Value, dim: int, index: Value) -> Value:
    axis = dim % x.ndim
    return x.apply("Gather", index, shape=(*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]), axis=axis)


def _index(x: Value, indices: Sequence[Value | None]) -> Value:
    if sum(index is not None for index in indices) != 1 or indices[-1] is None:
        raise NotImplementedError
    return _take(x, len(indices) - 1, indices[-1])


def _scatter(reduction: str, x: Value, dim: int, index: Value, source: Any) -> Value:
    source = source.block([0] * source.ndim, index.shape) if isinstance(source, Value) else x.like(source)
    return x.apply("ScatterElements", index, source.expand(index.shape), shape=x.shape, axis=dim, reduction=reduction)


def _cumulative_sum(x: Value, dim: int, dtype: Any = None) -> Value:
    if dtype is not None:
        raise NotImplementedError
    x = x if x.dtype.kind == "f" else x.cast(np.int64)
    return x.apply("CumSum", x.graph.constant(np.array(dim, np.int64)), shape=x.shape)


def _scan(operator: str, x: Value, dim: int) -> Value:
    """The running result of an operator along an axis, by steps that double."""
    axis = dim % x.ndim
    length = x.shape[axis]
    for power in range((length - 1).bit_length()):
        shift = 1 << power
        later = x.slice(axis, shift, length - shift).apply(operator, x.slice(axis, 0, length - shift))
        x = concatenate([x.slice(axis, 0, shift), later], axis)
    return x


def _cumulative_max(x: Value, dim: int) -> tuple[Value, Value]:
    highest = _scan("Max", x, dim)
    places = x.graph.constant(np.indices(x.shape, np.int64)[dim])
    return highest, _scan("Max", x.apply("Equal", highest, dtype=bool).where(places, 0), dim)


def _roll(x: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    for shift, dim in zip(shifts, dims, strict=True):
        x = _take(x, dim, x.like(np.roll(range(x.shape[dim]), shift).tolist()))
    return x


def _diagonal_backward(gradient: Value, shape: Sequence[int], offset: int, first: int, second: int) -> Value:
    size = math.prod(shape)
    places = gradient.like(np.arange(size).reshape(shape).diagonal(offset, first, second).ravel().tolist())
    return _scatter("none", gradient.like(np.zeros(size)), 0, places, gradient.reshape(places.shape)).reshape(shape)


def _safe_softmax(x: Value, dim: int) -> Value:
    """A row that is all −inf gives zeros."""
    softmax = x.apply("Max", np.finfo(x.dtype).min).apply("Softmax", axis=dim)
    return _passing(softmax, x.reduce("ReduceMax", [dim]) > -math.inf)


def _softmax_backward(gradient: Value, y: Value, dim: int, dtype: Any) -> Value:
    return y * (gradient - (gradient * y).reduce("ReduceSum", [dim]))


def _log_softmax_backward(gradient: Value, y: Value, dim: int, dtype: Any) -> Value:
    return gradient - y.apply("Exp") * gradient.reduce("ReduceSum", [dim])


OTHERS: dict[str, Rule] = {
    "mm": _product,
    "bmm": _product,
    "mv": _product,
    "addmm": _linear,
    "baddbmm": _linear,
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "any": lambda x, *axes: _reduction("ReduceMax")(x.cast(bool), *axes),
    "all": lambda x, *axes: _reduction("ReduceMin")(x.cast(bool), *axes),
    "max": _extreme("Max"),
    "min": _extreme("Min"),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "var": _variance,
    "std": lambda *args, **kwargs: _variance(*args, **kwargs).apply("Sqrt"),
    "linalg_vector_norm": _norm,
    "cumsum": _cumulative_sum,
    "cumprod": partial(_scan, "Mul"),
    "cummax": _cumulative_max,
    "roll": _roll,
    "diagonal_backward": _diagonal_backward,
    "_safe_softmax": _safe_softmax,
    "_softmax": lambda x, dim, widens: x.apply("Softmax", axis=dim),
    "_log_softmax": lambda x, dim, widens: x.apply("LogSoftmax", axis=dim),
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "mse_loss": lambda x, target, reduction=MEAN: _reduced(_power(x - target, 2), reduction),
    "mse_loss_backward": lambda gradient, x, target, reduction: (x - target) * (gradient * (2 * _share(x, reduction))),
    "huber_loss": _huber,
    "huber_loss_backward": lambda gradient, x, target, reduction, delta: (
        _clamp(x - target, -delta, delta) * (gradient * _share(x, reduction))
    ),
    "binary_cross_entropy_with_logits": _binary_cross_entropy,
    "cat": _concatenate,
    "stack": _stack,
    "constant_pad_nd": _pad,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "gather": lambda x, dim, index, sparse_grad=False: x.apply("GatherElements", index, shape=index.shape, axis=dim),
    "index_select": _take,
    "index": _index,
    "embedding": lambda weights, index, *unused: _take(weights, 0, index),
    "scatter": partial(_scatter, "none"),
    "scatter_add": partial(_scatter, "add"),
}
