"""From a recording to a program: segments for ONNX Runtime, with whatever must run in torch between them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.accelerator import onnx_format, rules
from zoo.accelerator.graph import Graph
from zoo.accelerator.memory import Block, is_dense, memory_order
from zoo.accelerator.recording import Call, Recording, Unsupported, View, items_of, mapped
from zoo.accelerator.values import Value, concatenate

_DTYPES = {getattr(torch, name): np.dtype(name) for name in onnx_format.TYPE_CODES}
_SHAPED_LIKE = {"empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros", "new_ones", "new_full"}
_FILLS = {"rand": Tensor.uniform_, "rand_like": Tensor.uniform_, "randn": Tensor.normal_, "randn_like": Tensor.normal_}
_DRAWS = {*_FILLS, "randint", "randperm", "normal_", "uniform_", "exponential_"}
"""They read no tensor's contents, so they can be made before a segment runs, and in the same order."""

Step = Callable[[], object]


def _flat(tensor: Tensor) -> Tensor:
    """All of its block of memory."""
    return tensor.detach().as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)


def _empty(view: View) -> Tensor:
    return torch.empty_strided(view.shape, view.strides, dtype=view.dtype)


def _run_into(results: list[Tensor], operation: Any, args: Any, kwargs: Any) -> None:
    with torch.no_grad():
        given = items_of(Tensor, operation(*args, **kwargs))
    for result, tensor in zip(results, given, strict=True):
        if result is not tensor:
            result.copy_(tensor)


def _copy_all(pairs: list[tuple[np.ndarray, np.ndarray]]) -> None:
    for target, source in pairs:
        target[:] = source


def _in_memory_order(call: Call) -> Call:
    """An elementwise operation need not reorder a transposed tensor, such as a picture with its channels last."""
    rank = len(call.results.shape)
    order = memory_order(call.results)

    def permuted(view: View) -> View:
        missing = rank - len(view.shape)
        if not view.shape or missing < 0 or order == sorted(order):
            return view
        shape, strides = (1,) * missing + view.shape, (0,) * missing + view.strides
        return view._replace(shape=tuple(shape[axis] for axis in order), strides=tuple(strides[axis] for axis in order))

    return call._replace(args=mapped(permuted, View, call.args), results=permuted(call.results))


class _PlainMethod(partial[None]):
    pass


class Program:
    """Calling it does what the recorded call did, to the same weights."""

    def __init__(self, recording: Recording, results: list[View]) -> None:
        self.state = {storage: _flat(recording.storages[storage]) for storage in recording.state}
        self.written: set[int] = set()
        """The blocks of the state that it changes."""
        self.changed: set[int] = set()
        """Those, and any that it hands to torch."""
        self.in_torch: set[str] = set()
        """The operations that have no rule."""
        translation = _Translation(recording, self)
        for call in recording.calls:
            translation.add(call)
        self.results = [translation.export(view) for view in results]
        self.steps = translation.finish()
        self.parts: list[list[Step]] = [[]]
        """The steps between the `plain` methods."""
        for step in self.steps:
            if isinstance(step, _PlainMethod):
                self.parts.append([])
            else:
                self.parts[-1].append(step)

    def __call__(self) -> None:
        for step in self.steps:
            step()


class _Translation:
    def __init__(self, recording: Recording, program: Program) -> None:
        if any(tensor.dtype not in _DTYPES for tensor in recording.storages):
            raise Unsupported("it uses a type of number that has no rules, such as bfloat16")
        self.recording = recording
        self.program = program
        self.graph = Graph()
        self.state = {storage: flat.numpy() for storage, flat in program.state.items()}
        self.blocks = {storage: Block(self.graph, array) for storage, array in self.state.items()}
        for storage, tensor in recording.constants.items():
            self.blocks[storage] = Block(self.graph, self.graph.constant(_flat(tensor).numpy()))
        self.before: list[list[Step]] = [[]]
        """For each segment, what runs in torch before it."""
        self.after: list[list[tuple[np.ndarray, np.ndarray]]] = []
        """And the copies that bring the state up to date after it."""

    def read(self, view: View, is_whole: bool = True) -> Value:
        if not math.prod(view.shape):
            return self.graph.constant(np.zeros(view.shape, _DTYPES[view.dtype]))
        value = self.blocks[view.storage].read(view)
        return value.expand(view.shape) if is_whole else value

    def write(self, view: View, value: Value) -> None:
        if not math.prod(view.shape):
            return
        if view.storage not in self.blocks:
            size = len(_flat(self.recording.storages[view.storage]))
            self.blocks[view.storage] = Block(self.graph, np.zeros(size, _DTYPES[view.dtype]))
        self.blocks[view.storage].write(view, value.cast(_DTYPES[view.dtype]).expand(view.shape))

    def export(self, view: View) -> np.ndarray:
        return self.graph.export(self.read(view))

    def add(self, call: Call) -> None:
        if call.results is None:
            self._end_segment()
            self.before[-1].append(_PlainMethod(call.operation, *call.args))
            return
        name = call.operation.overloadpacket.__name__
        if name in _DRAWS and not (call.kwargs or {}).get("generator"):
            self._add_draw(name, call)
        elif name in _SHAPED_LIKE or not items_of(View, [call.args, call.kwargs]):
            self._add_constant(name, call)
        else:
            try:
                self._add_by_rule(name, call)
            except NotImplementedError:
                self.program.in_torch.add(name)
                self._add_in_torch(call)

    def _add_constant(self, name: str, call: Call) -> None:
        if torch.Tag.nondeterministic_seeded in call.operation.tags:
            raise Unsupported(f"it draws from a generator of its own ({name})")
        args, kwargs = mapped(_empty, View, [call.args, call.kwargs])
        tensor = call.operation(*args, **kwargs)
        array = (tensor.zero_() if "empty" in name else tensor).numpy()
        is_uniform = array.size and (array == array.flat[0]).all()
        self.write(call.results, self.graph.constant(np.array(array.flat[0] if is_uniform else array, order="C")))

    def _add_draw(self, name: str, call: Call) -> None:
        args, kwargs = mapped(_empty, View, [call.args, call.kwargs])
        drawn = args[0] if call.operation._schema.is_mutable else _empty(call.results)
        fill = _FILLS.get(name)
        self.before[-1].append(
            partial(fill, drawn) if fill else partial(_run_into, [drawn], call.operation, args, kwargs)
        )
        self._take_from_torch(call.results, drawn)

    def _take_from_torch(self, view: View, tensor: Tensor) -> None:
        if tensor.numel():
            self.write(view, Block(self.graph, _flat(tensor).numpy()).read(view._replace(offset=0)))

    def _add_by_rule(self, name: str, call: Call) -> None:
        kwargs = dict(call.kwargs or {})
        kwargs.pop("out", None)
        if name.startswith("_foreach_"):
            if not name.endswith("_"):
                raise NotImplementedError
            self._add_for_each(name.removeprefix("_foreach_"), call.args, kwargs)
            return
        if name.removesuffix("_") in rules.ELEMENTWISE.keys() | rules.CONDITIONS.keys():
            call = _in_memory_order(call)
        views = call.results if isinstance(call.results, list) else [call.results]
        values = self._by_rule(name, call.args, kwargs, next(view for view in views if view).dtype)
        for view, value in zip(views, values if isinstance(values, tuple) else [values], strict=True):
            if view:
                self.write(view, value)

    def _add_for_each(self, name: str, args: Any, kwargs: Any) -> None:
        """Change each tensor of a list. They are joined, so that one node does for all."""
        targets = args[0]
        lists = [arg for arg in args if isinstance(arg, list)]
        kinds = [[(view.shape, view.dtype) for view in items_of(View, views)] for views in lists]
        if any(kind != [(view.shape, targets[0].dtype) for view in targets] for kind in kinds):
            raise NotImplementedError

        def joined(views: list[View]) -> Value:
            return concatenate([value.reshape([value.size]) for value in map(self.read, views)])

        operands = [joined(arg) if isinstance(arg, list) else arg for arg in args]
        result = self._by_rule(name, operands, kwargs, targets[0].dtype).expand(operands[0].shape)
        start = 0
        for target in targets:
            size = math.prod(target.shape)
            self.write(target, result.slice(0, start, size).reshape(target.shape))
            start += size

    def _by_rule(self, name: str, args: Any, kwargs: Any, dtype: torch.dtype) -> Any:
        name = name.removesuffix("_")

        def operand(view: View) -> Value:
            if name in rules.OTHERS:
                return self.read(view)
            value = self.read(view, is_whole=False)
            value = value.inputs[0] if value.operator == "Expand" and value.inputs[0].is_readable else value
            return value.cast(_DTYPES[dtype]) if name in rules.ELEMENTWISE else value

        rule = rules.ELEMENTWISE.get(name) or rules.CONDITIONS.get(name) or rules.OTHERS.get(name)
        if rule is None:
            raise NotImplementedError
        args, kwargs = mapped(operand, View, [args, kwargs])
        try:
            return rule(*args, **kwargs)
        except TypeError as error:  # Another form of the same operation, with other arguments.
            raise NotImplementedError from error

    def _add_in_torch(self, call: Call) -> None:
        """It gets the state itself, since some operations change that without saying so, and copies of all else."""
        views = items_of(View, [call.args, call.kwargs])
        is_mutable = call.operation._schema.is_mutable
        if is_mutable and not isinstance(call.results, View):
            raise Unsupported(f"it changes tensors in a way that has no rule ({call.operation.__name__})")
        tensors = {view: self._for_torch(view, is_changed=is_mutable and view == call.results) for view in views}
        self.program.changed |= {view.storage for view in views} & self.state.keys()
        self._end_segment()
        args, kwargs = mapped(tensors.get, View, [call.args, call.kwargs])
        results = items_of(View, call.results)
        buffers = [tensors[call.results]] if is_mutable else [_empty(view) for view in results]
        self.before[-1].append(partial(_run_into, buffers, call.operation, args, kwargs))
        for view, buffer in zip(results, buffers, strict=True):
            if view.storage not in self.state:
                self._take_from_torch(view._replace(strides=buffer.stride()) if not is_dense(view) else view, buffer)

    def _for_torch(self, view: View, is_changed: bool) -> Tensor:
        if view.storage in self.state:
            return self.program.state[view.storage].as_strided(view.shape, view.strides, view.offset)
        if not math.prod(view.shape):
            return _empty(view)
        value = self.read(view).permute(memory_order(view)) if is_dense(view) else self.read(view)
        value = value.apply("Identity") if is_changed else value  # Others may still need the old contents.
        flat = torch.from_numpy(self.graph.export_to_read(value))
        return flat.as_strided(view.shape, view.strides) if is_dense(view) else flat.view(view.shape)

    def _end_segment(self) -> None:
        copies = []
        for storage, array in self.state.items():
            for start, value in self.blocks[storage].changes():
                copies.append((array[start : start + value.size], self.graph.export_to_read(value)))
                self.program.written.add(storage)
            self.blocks[storage] = Block(self.graph, array)
        self.after.append(copies)
        self.before.append([])
        self.graph.segment += 1

    def finish(self) -> list[Step]:
        self._end_segment()
        self.program.changed |= self.program.written
        # After an operation of torch's, its threads spin on the other cores, and would starve any others.
        segments = self.graph.steps(1 if self.program.in_torch else torch.get_num_threads())
        steps: list[Step] = []
        for before, segment, copies in zip(self.before, segments, self.after, strict=False):
            steps += before
            steps += segment
            steps += [partial(_copy_all, copies)] if copies else []
        return steps
