"""A hash of what some objects are and do: their contents, their code, and the variables that the code reads.

Installed code counts by its name alone. Nothing depends on an address, a comment or the state of a random generator,
so another process that has the same objects gets the same hash.
"""

import dis
import hashlib
import inspect
import io
import os
import pickle
import random
import site
import sys
import sysconfig
import zlib
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from zoo.base.files import checksum

OUR_PACKAGES = ("zoo", "zoo_agents", "zoo_cards", "zoo_cli")
MAX_DEPTH = 60
"""Beyond this, as in a long linked list, an object counts by its type."""
LONG_LIST = 1000

_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_COLLECTIONS = (list, tuple, dict)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Contents(NamedTuple):
    """What `read_contents` found."""

    variables: dict[str, str]
    """A hash for each object, and for each global, class attribute and closed-over variable that it reaches."""
    words: set[str]
    """The names and text that its code spells out, and the keys and items of its tables."""
    files: dict[str, str]
    """The checksum of each file that any text in it names."""
    sources: list[str]
    """The checksums of the user's modules that hold its code. It is empty for one that has no file."""

    def digest(self, ignoring: Collection[str] = ()) -> str:
        return _hash(sorted(item for item in self.variables.items() if item[0] not in ignoring))

    def differences(self, other: "Contents") -> frozenset[str]:
        """The variables that have another value there."""
        return frozenset(name for name, _ in self.variables.items() ^ other.variables.items())


def read_contents(objects: Mapping[str, Any], packages: Collection[str] = ()) -> Contents:
    """The user's own code is looked into, and so is that of these installed `packages`."""
    reader = _Reader(tuple(f"{package}." for package in packages))
    reader.note("", objects, objects)
    variables = {name: _hash(sorted(values)) for name, values in reader.variables.items()}
    paths = [getattr(sys.modules.get(name), "__file__", None) or "" for name in reader.modules]
    sources = sorted(checksums([path]).get(path, "") for path in paths)
    return Contents(variables, reader.words, checksums(text for text in reader.texts if "." in text), sources)


def are_alike(first: Any, second: Any) -> bool:
    """Equality for objects of any kind, such as arrays and tables, whose `==` gives no single answer."""
    readers = _Reader(()), _Reader(())
    return readers[0].read(first) == readers[1].read(second) and readers[0].variables == readers[1].variables


@cache
def installed_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), sys.base_prefix, site.getusersitepackages(), *site.getsitepackages())


def is_users_module(name: str) -> bool:
    """Whether it is the script or notebook that is running, or a file that was not installed."""
    file = getattr(sys.modules.get(name), "__file__", None)
    is_source = isinstance(file, str) and file.endswith(".py") and not file.startswith(installed_folders())
    return name == "__main__" or (is_source and name.partition(".")[0] not in OUR_PACKAGES)


def _hash(value: Any) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()


def checksums(texts: Iterable[str]) -> dict[str, str]:
    """For those of the texts that name a file."""
    paths = {text: os.path.expanduser(text) for text in texts if "\0" not in text}
    files = {text: path for text, path in paths.items() if os.path.isfile(path) and os.access(path, os.R_OK)}
    return {
        text: _checksum(os.path.abspath(path), os.path.getsize(path), os.path.getmtime(path))
        for text, path in files.items()
    }


@cache
def _checksum(path: str, size: int, modified: float) -> str:
    """The last two tell the cache when to read it again."""
    return checksum(Path(path))


def _name(thing: Any) -> str:
    return f"{getattr(thing, '__module__', '')}.{getattr(thing, '__qualname__', '')}"


class _Code(NamedTuple):
    instructions: str
    """A hash, without the constants, and without the docstring that would renumber them."""
    constants: list[Any]
    global_names: set[str]
    other_names: set[str]
    """Of attributes, and of what it imports."""


@cache
def _disassembled(code: CodeType) -> _Code:
    instructions = list(dis.get_instructions(code))
    constants = [one.argval for one in instructions if one.opcode in dis.hasconst]
    named = [one for one in instructions if one.opcode in dis.hasname and not one.argval.startswith("__")]
    global_names = {one.argval for one in named if one.opname.endswith(("_GLOBAL", "_NAME"))}
    other_names = {one.argval for one in named}
    for nested in (_disassembled(constant) for constant in constants if isinstance(constant, CodeType)):
        global_names |= nested.global_names
        other_names |= nested.other_names
    steps = [(one.opname, None if one.opcode in dis.hasconst else one.argval) for one in instructions]
    return _Code(_hash(steps), constants, global_names, other_names)


def _in_bulk(items: Any) -> int | None:
    """A checksum of a long collection, which reading item by item would take seconds over. None if it has none."""
    data = io.BytesIO()
    pickler = pickle.Pickler(data)
    pickler.fast = True  # Or the result would depend on which equal items are the same object.
    try:
        pickler.dump(items)
    except Exception:  # An object's own `__reduce__` may raise anything.
        return None
    return zlib.crc32(data.getbuffer())


class _Reader:
    def __init__(self, prefixes: tuple[str, ...]) -> None:
        self.prefixes = prefixes
        self.variables: dict[str, set[str]] = defaultdict(set)
        self.words: set[str] = set()
        self.texts: set[str] = set()
        self.modules: set[str] = set()
        self._depth = 0
        self._seen: dict[int, tuple[Any, str]] = {}
        """It holds each object too, so that no other gets the same id."""

    def read(self, value: Any) -> str:
        if isinstance(value, _GENERATORS):
            value = None  # As it is before its first use.
        if type(value) in _SCALARS:
            if isinstance(value, str):
                self.texts.add(value)
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, _name(type(value))  # For an object that contains itself.
            if self._depth < MAX_DEPTH:
                self._depth += 1
                self._seen[id(value)] = value, _hash(self._parts(value))
                self._depth -= 1
        return self._seen[id(value)][1]

    def _looks_into(self, module: object) -> bool:
        if not isinstance(module, str):
            return False
        if is_users_module(module):
            self.modules.add(module)
        return module in self.modules or f"{module}.".startswith(self.prefixes)

    def _parts(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type):
            return self._class(value) if self._looks_into(vars(value).get("__module__")) else _name(value)
        if isinstance(value, FunctionType):
            is_open = self._looks_into(value.__globals__.get("__name__"))
            return self._function(value) if is_open else (_name(value), self.read(vars(value).get("__wrapped__")))
        if isinstance(value, CodeType):
            code = _disassembled(value)
            self.words |= code.other_names
            return code.instructions, self._items(code.constants)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.dtype.str, value.shape, zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        length = value.size if isinstance(value, np.ndarray) else len(value) if type(value) in _COLLECTIONS else 0
        if length > LONG_LIST and (bulk := _in_bulk(value)) is not None:
            return bulk
        if isinstance(value, dict):
            self.words |= {key for key in value if isinstance(key, str)}
            return "dict", sorted((self.read(key), self.read(item)) for key, item in list(value.items()))
        if isinstance(value, set | frozenset):
            return "set", sorted(self._items(value))
        if isinstance(value, list | tuple | deque):
            return self._items(value)
        return self.read(self._plainer(value))

    def _items(self, items: Any) -> list[Any]:
        self.words |= {item for item in items if isinstance(item, str)}
        return [self.read(item) for item in list(items)]

    def _plainer(self, value: Any) -> Any:
        """The objects that make up one of any other kind."""
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property | cached_property):
            return value.fget if isinstance(value, property) else value.func
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # As by a cache or `staticmethod`.
            return getattr(value, "__func__", wrapped)
        if _name(type(value)).partition(".")[0] in OUR_PACKAGES and not hasattr(type(value), "step"):
            return type(value)
        try:
            if hasattr(type(value), "detach") and hasattr(type(value), "numpy"):
                return value.detach().cpu().numpy()
            if hasattr(type(value), "step"):  # Many environments pickle as their arguments, without their state.
                return type(value), vars(value)
            recipe = value.__reduce_ex__(4)
            return recipe if isinstance(recipe, str) else (*recipe[:3], *(list(rest or ()) for rest in recipe[3:5]))
        except Exception:  # A lock, a socket or a simulator's handle does not show what it holds.
            return type(value)

    def note(self, owner: str, values: Mapping[str, Any], names: Iterable[str]) -> None:
        for name in sorted(names):
            # Functions and classes that one factory made share their names, so a name may have several values.
            self.variables[f"{owner}.{name}"].add(self.read(values[name]))

    def _class(self, kind: type) -> Any:
        members = dict(vars(kind))
        names = [name for name in members if callable(members[name]) or not name.startswith(("__", "_abc_"))]
        self.note(_name(kind), members, names)
        return _name(kind), self.read(kind.__bases__)

    def _function(self, function: FunctionType) -> Any:
        code = _disassembled(function.__code__)
        scope = function.__globals__
        self.note(scope["__name__"], scope, code.global_names & scope.keys())
        for name in sorted(code.global_names):  # As in `config.GRAVITY`, also after an import in the function.
            module = scope.get(name, sys.modules.get(name))
            if isinstance(module, ModuleType) and self._looks_into(module.__name__):
                self.note(module.__name__, vars(module), code.other_names & vars(module).keys())
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closed_over = {name: cell.cell_contents for name, cell in cells if cell != CellType()}
        self.note(_name(function), closed_over, closed_over.keys() - {"__class__"})
        return self.read((function.__code__, function.__defaults__, function.__kwdefaults__))
