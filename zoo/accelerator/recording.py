"""Writing down the operations of one call, below autograd, so that those of the backward pass are among them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The documented way to see these operations, though its module's name is private. Tried with torch 2.13.
from torch.utils._python_dispatch import TorchDispatchMode

from zoo.accelerator.guards import Observer

aten = torch.ops.aten


class _Current(threading.local):
    recording: "Recording | None" = None


_current = _Current()


class Unsupported(Exception):
    """The step must run in plain torch. The message says why."""


class View(NamedTuple):
    """A tensor, as a way of reading a block of memory."""

    storage: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Call(NamedTuple):
    """Its tensors are views. Without results, `operation` is a `plain` function."""

    operation: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None
    results: Any = None


def mapped(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """Apply a function to each item of that kind in an operation's arguments or results."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list | tuple):
        return [mapped(function, kind, item) for item in value]
    return {key: mapped(function, kind, item) for key, item in value.items()} if isinstance(value, dict) else value


def items_of(kind: type, value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, kind, value)
    return found


def _reads_data(operation: Any, args: Any) -> bool:
    """Whether Python gets to see a tensor's contents, as a number or as the shape of a result."""
    if operation is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.data_dependent_output in operation.tags or torch.Tag.dynamic_output_shape in operation.tags


class Recording(TorchDispatchMode):
    def __init__(self, observer: Observer, around_plain: Callable[[], None]) -> None:
        """`around_plain` is called before and after each `plain` method."""
        super().__init__()
        self.observer = observer
        self.around_plain = around_plain
        self.calls: list[Call] = []
        self.storages: list[Tensor] = []
        """A tensor in each block of memory. Holding them keeps any two blocks from having one address."""
        self.state: set[int] = set()
        """The blocks that were there before the call: weights, moments and arguments."""
        self.constants: dict[int, Tensor] = {}
        self.refusal: str | None = None
        self._by_address: dict[int, int] = {}
        self._is_paused = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Since torch 2.5. Otherwise the first operation imports torch's compiler, which takes over a second."""
        return False

    @contextmanager
    def active(self) -> Iterator[None]:
        _current.recording = self
        try:
            with self, self.observer.watching():
                yield
        finally:
            _current.recording = None

    @staticmethod
    def is_active() -> bool:
        return _current.recording is not None

    def signature(self) -> Any:
        """Equal for two recordings of which one program would do for both."""
        constants = {storage: tensor.tolist() for storage, tensor in self.constants.items()}
        addresses = {storage: self.storages[storage].untyped_storage().data_ptr() for storage in self.state}
        return self.calls, constants, addresses

    def view(self, tensor: Tensor, is_new: bool = False) -> View:
        if not tensor.is_cpu or tensor.layout != torch.strided or type(tensor) not in (Tensor, torch.nn.Parameter):
            self.refusal = "it uses a tensor that is not an ordinary one on the CPU"
            return View(0, tensor.dtype, (), (), 0)
        address = tensor.untyped_storage().data_ptr()
        if address not in self._by_address:
            self._by_address[address] = len(self.storages)
            if address and not is_new:
                self.state.add(len(self.storages))
            self.storages.append(tensor.detach())  # A weight itself may be given other memory.
        storage = self._by_address[address]
        if address and tensor.dtype != self.storages[storage].dtype:
            self.refusal = "it reads one tensor's memory as another type"
        return View(storage, tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return operation(*args, **kwargs)
        with self.observer.paused():
            if operation.namespace == "c10d":
                self.refusal = "it talks to other processes"
                return operation(*args, **kwargs)
            if operation is aten.lift_fresh.default:  # As from `torch.tensor`.
                self.constants[self.view(args[0], is_new=True).storage] = args[0].clone()
            views, keyword_views = mapped(self.view, Tensor, [args, kwargs])
            known = len(self.storages)
            results = operation(*args, **kwargs)
            result_views = mapped(lambda tensor: self.view(tensor, is_new=True), Tensor, results)
            if _reads_data(operation, args):
                self.refusal = f"it looks at the contents of a tensor ({operation.__name__})"
            changes_contents = operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags
            if changes_contents or len(self.storages) > known:  # Any other gives only a new view.
                self.calls.append(Call(operation, tuple(views), keyword_views, result_views or []))
            return results

    def call_plainly(self, method: Any, owner: Any) -> None:
        self.calls.append(Call(method, (owner,)))
        self._is_paused = True
        try:
            with self.observer.paused():
                self.around_plain()
                method(owner)
                self.around_plain()
        finally:
            self._is_paused = False


def plain(method: Callable[[Any], None]) -> Callable[[Any], None]:
    """For a method that an accelerated step calls, and that must run as Python each time.

    It may count, branch on data and talk to other processes. It may read and change its object's tensors in place, but
    must not replace them.
    """

    @wraps(method)
    def call(owner: Any) -> None:
        recording = _current.recording
        if recording is None or recording._is_paused:
            method(owner)
        else:
            recording.call_plainly(method, owner)

    return call
