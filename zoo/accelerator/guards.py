"""The Python state that a recorded call depended on, so that any change to it is noticed before the next call.

While a call is recorded, each function that runs is noted with its variables. The attributes, items and globals that
its code names are then followed from those.
"""

import gc
import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.base.digest import is_users_module

_PURE_PACKAGES = {"torch", "math", "itertools", "functools", "operator", "einops", "einx", "zoo", "zoo_agents"}
"""The modules that a user's code may call into."""
_LIBRARIES = _PURE_PACKAGES | {"x_transformers", "adam_atan2_pytorch", "torch_einops_utils", *sys.stdlib_module_names}
_IMPURE_BUILTINS = {"print", "open", "input", "breakpoint", "next"}
_READS_DATA = {"tolist", "numpy"}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_PLUMBING = ("zoo.accelerator", "torch._library", "torch._ops", "torch.utils._python_dispatch")
_CALLING_A_MODULE = {getattr(nn.Module, name).__code__ for name in ("__getattr__", "__call__", "_call_impl")}
"""Of all that these read, only hooks and `forward` matter."""
_SIMPLE = (type(None), bool, int, float, complex, str, bytes, slice, range, frozenset, torch.dtype, torch.device)
_HARMLESS: Any = (np.generic, type(contextmanager(iter)([])))
"""The code of a `@contextmanager`, such as `stop_gradient`, is observed like any other."""
LONGEST_CONTAINER = 256
"""Only the length of a longer one is guarded."""


def _package(name: object) -> str:
    return str(name).partition(".")[0]


def _names(code: CodeType) -> set[str]:
    """Text counts too, for `getattr`."""
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return {*code.co_names, *(text for text in code.co_consts if isinstance(text, str))}.union(*nested)


class Observer:
    """Notes the functions that run, each with the objects that it held."""

    def __init__(self) -> None:
        self.held: dict[CodeType, dict[int, Any]] = {}
        self.modules: dict[int, nn.Module] = {}
        self.scopes: dict[CodeType, dict[str, Any]] = {}
        self.refusal: str | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Garbage collection waits, since the finalisers and callbacks that it runs would pass for part of the call."""
        was_collecting = gc.isenabled()
        gc.disable()
        sys.setprofile(self._note)
        try:
            yield
        finally:
            sys.setprofile(None)
            if was_collecting:
                gc.enable()

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = sys.getprofile()
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(before)

    def _note(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "c_call" and getattr(argument, "__name__", "") in _READS_DATA:
            if isinstance(argument.__self__, Tensor):
                self.refusal = f"it looks at the contents of a tensor ({argument.__name__})"
        elif event == "return":
            self._hold(frame, frame.f_locals.values())
            if frame.f_back:
                self._hold(frame.f_back, [argument])

    def _hold(self, frame: FrameType, objects: Any) -> None:
        module = frame.f_globals.get("__name__", "")
        is_plumbing = module.startswith(_PLUMBING) or _package(module) in sys.stdlib_module_names
        if frame.f_code in _CALLING_A_MODULE:
            self.modules.update((id(one), one) for one in objects if isinstance(one, nn.Module))
        elif not is_plumbing:
            self.scopes[frame.f_code] = frame.f_globals
            self.held.setdefault(frame.f_code, {}).update((id(one), one) for one in objects)


class Reach:
    """All that the observed functions could have read."""

    def __init__(self, observer: Observer) -> None:
        self.entries: dict[tuple[int, Any], tuple[Any, Any]] = {}
        """By a container's id and a key: the container, and what it holds there."""
        self.lengths: dict[int, tuple[Any, int]] = {}
        self.tensors: dict[int, Tensor] = {}
        self.refusal = observer.refusal
        self.has_users_code = False
        self._note_hooks(nn.modules.module, "_global", "every module")
        self._names = {"forward"}
        self._is_users = False
        self._seen: set[int] = set()
        for module in observer.modules.values():
            self._note_hooks(module, "", type(module).__name__)
            self._follow(module)
        for code, objects in observer.held.items():
            scope = observer.scopes[code]
            self._names = _names(code)
            self._is_users = _package(scope.get("__name__")) not in _LIBRARIES
            self.has_users_code |= self._is_users
            self._seen = set()
            if self._is_users and (impure := _IMPURE_BUILTINS & set(code.co_names) - scope.keys()):
                self.refusal = f"{code.co_qualname} calls {min(impure)}"
            if _package(scope.get("__name__")) != "torch":
                for name in scope.keys() & set(code.co_names):
                    self._enter(scope, name)
            for held in objects.values():
                self._follow(held)

    def _note_hooks(self, owner: Any, prefix: str, name: str) -> None:
        for hooks in (getattr(owner, prefix + kind) for kind in _HOOKS):
            self.lengths[id(hooks)] = hooks, len(hooks)
            if hooks:
                self.refusal = f"{name} has a hook"

    def _enter(self, container: Any, key: Any) -> None:
        self.entries[id(container), key] = container, container[key]
        self._follow(container[key])

    def _follow(self, value: Any) -> None:
        if isinstance(value, _SIMPLE) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, Tensor):
            self.tensors[id(value)] = value
        elif isinstance(value, tuple):
            for item in value:
                self._follow(item)
        elif isinstance(value, list | dict | set):
            self.lengths[id(value)] = value, len(value)
            if len(value) <= LONGEST_CONTAINER and not isinstance(value, set):
                for key in list(value) if isinstance(value, dict) else range(len(value)):
                    self._enter(value, key)
        elif isinstance(value, MethodType | partial):
            self._follow((value.args, value.keywords) if isinstance(value, partial) else value.__self__)
        elif isinstance(value, FunctionType):
            self._follow_closure(value)
        else:
            self._follow_attributes(value)

    def _follow_closure(self, function: FunctionType) -> None:
        if _package(function.__module__) != "torch":
            for cell in function.__closure__ or ():
                self.entries[id(cell), None] = _Cell(cell), _Cell(cell)[None]

    def _follow_attributes(self, value: Any) -> None:
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", type(value).__module__)
        if self._is_users and not _may_be_read(value, str(home)):
            self.refusal = f"code of yours uses {home if isinstance(value, ModuleType) else type(value).__name__}"
        if isinstance(value, ModuleType | type) and _package(home) in _LIBRARIES - {"zoo", "zoo_agents"}:
            return
        tables = [] if isinstance(value, type) else [getattr(value, "__dict__", {})]
        if isinstance(value, nn.Module):
            tables += [value._parameters, value._buffers, value._modules]
            if isinstance(value, nn.Sequential | nn.ModuleList | nn.ModuleDict):
                self._follow(value._modules)
        for table in tables:
            self.lengths[id(table)] = table, len(table)  # A new attribute may hide a method.
            for name in self._names & table.keys():
                self._enter(table, name)
        for kind in (value if isinstance(value, type) else type(value)).__mro__:
            if _package(kind.__module__) != "torch" and _package(kind.__module__) not in sys.stdlib_module_names:
                for name in self._names & vars(kind).keys():
                    self.entries[id(kind), name] = vars(kind), vars(kind)[name]
                    self._follow(vars(kind)[name] if isinstance(vars(kind)[name], list | dict | Tensor) else None)


def _may_be_read(value: Any, home: str) -> bool:
    """By a user's code. Not a clock, a generator, a log or an array, whose state no guard would see."""
    package = _package(home)
    if isinstance(value, ModuleType):
        return package in _PURE_PACKAGES or is_users_module(home)
    is_opaque = package in sys.stdlib_module_names or package == "numpy"
    return not is_opaque or package in _PURE_PACKAGES | {"builtins", "types"} or isinstance(value, _HARMLESS)


class _Cell:
    """A closed-over variable, as a container of one item."""

    def __init__(self, cell: Any) -> None:
        self.cell = cell

    def __getitem__(self, key: None) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:  # It has no value yet.
            return None


_tensor_facts = operator.attrgetter("requires_grad", "_backward_hooks")


class Guard:
    """Holds while nothing has changed that two calls in a row both reached. What only one reached was its own."""

    def __init__(self, earlier: Reach, later: Reach) -> None:
        entries = {place: entry for place, entry in later.entries.items() if place in earlier.entries}
        lengths = {place: entry for place, entry in later.lengths.items() if place in earlier.lengths}
        self.changes = [
            key for (place, key), (_, value) in entries.items() if _differ(value, earlier.entries[place, key][1])
        ]
        """The keys of what the call itself changed, which a replay would not."""
        self.changes += [
            type(held).__name__ for place, (held, size) in lengths.items() if size != earlier.lengths[place][1]
        ]
        self._keys = [key for _, key in entries]
        self._containers = [container for container, _ in entries.values()]
        self._values = [value for _, value in entries.values()]
        self._empty = [container for container, size in lengths.values() if not size]
        self._sized = [container for container, size in lengths.values() if size]
        self.tensors = [tensor for place, tensor in later.tensors.items() if place in earlier.tensors]
        self._facts = self._current_facts()

    def _current_facts(self) -> list[Any]:
        tensors = self.tensors
        return [*map(len, self._sized), *map(Tensor.data_ptr, tensors), *map(_tensor_facts, tensors)]

    def holds(self) -> bool:
        try:
            current = map(operator.getitem, self._containers, self._keys)
            is_same = all(map(operator.is_, current, self._values))
            return is_same and not any(self._empty) and self._current_facts() == self._facts
        except LookupError:
            return False


def _differ(first: Any, second: Any) -> bool:
    return first is not second and not (isinstance(first, _SIMPLE) and type(first) is type(second) and first == second)
