"""Pickles as inert records. Python's unpickler is never used: this walks the opcodes and only writes down the calls.

Tuples and sets become lists, and only text and small integers are kept as keys, so nothing that a file builds is ever
hashed.
"""

import io
import math
import pickletools
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAX_OPCODES = 500_000
MAX_NAME = 200
PERSISTENT_ID = "persistent id"

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT",
    "STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
_SHORT_LISTS = {"EMPTY_TUPLE": 0, "EMPTY_LIST": 0, "EMPTY_SET": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(eq=False, repr=False)
class Record:
    """A class or function that a pickle names, or what it would have made by calling one."""

    name: str
    args: list[Any] | None = None
    """None if it was only named."""
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)

    def __repr__(self) -> str:
        return self.name

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]


class Reader:
    """Reads the pickles of a stream, one after another."""

    def __init__(self, data: bytes) -> None:
        self.stream = io.BytesIO(data)
        self.records: list[Record] = []
        """Every record made so far."""

    def read(self) -> Any:
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        for count, (opcode, argument, _) in enumerate(pickletools.genops(self.stream)):
            if count > MAX_OPCODES:
                raise ValueError(f"a pickle may have at most {MAX_OPCODES:,} opcodes")
            self._run(opcode.name, argument)
        return self._stack.pop()

    def _run(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                if not 0 <= argument <= MAX_OPCODES:
                    raise ValueError("a memo index is out of range")
                self._memo[argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case _ if opcode in _SHORT_LISTS:
                stack.append(self._pop(_SHORT_LISTS[opcode]))
            case "MARK":
                self._marked.append(stack)
                self._stack = []
            case "TUPLE" | "LIST" | "FROZENSET":
                items = self._pop_to_mark()
                self._stack.append(items)
            case "EMPTY_DICT":
                stack.append({})
            case "DICT":
                items = self._pop_to_mark()
                self._stack.append({})
                self._set_items(items)
            case "SETITEM":
                self._set_items(self._pop(2))
            case "SETITEMS":
                self._set_items(self._pop_to_mark())
            case "APPEND":
                self._append(self._pop(1))
            case "APPENDS" | "ADDITEMS":
                self._append(self._pop_to_mark())
            case "GLOBAL":
                self._push_name(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                self._push_name(*self._pop(2))
            case "REDUCE" | "NEWOBJ":
                self._push_call(*self._pop(2))
            case "NEWOBJ_EX":
                self._push_call(*self._pop(3)[:2])
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "BINPERSID":
                self._push(Record(PERSISTENT_ID, self._pop(1)))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "DUP":
                stack.append(stack[-1])
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case _:
                raise ValueError(f"the opcode {opcode} has no place in a model")

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items = self._stack
        self._stack = self._marked.pop()
        return items

    def _set_items(self, items: list[Any]) -> None:
        target = self._stack[-1]
        entries = target.entries if isinstance(target, Record) else target
        for key, value in zip(items[::2], items[1::2], strict=True):
            if isinstance(key, str) or (isinstance(key, int) and abs(key) < 1 << 32):
                entries[key] = value

    def _append(self, items: list[Any]) -> None:
        target = self._stack[-1]
        list.extend(target.items if isinstance(target, Record) else target, items)

    def _push(self, record: Record) -> None:
        self.records.append(record)
        self._stack.append(record)

    def _push_name(self, module: Any, name: Any) -> None:
        if not isinstance(module, str) or not isinstance(name, str):
            raise ValueError("a name is not text")
        self._push(Record(f"{module[:MAX_NAME]}.{name[:MAX_NAME]}"))

    def _push_call(self, called: Any, args: Any) -> None:
        if not isinstance(called, Record) or not isinstance(args, list):
            raise ValueError("a call is malformed")
        if called.short_name == "_reconstructor":  # How protocols 0 and 1 make an instance.
            called = args[0]
        self._push(Record(called.name, args))


def read_pickle(data: bytes) -> Any:
    return Reader(data).read()


def class_name(value: Any) -> str:
    """The dotted name of a class, or the bare name of one that was pickled with its code."""
    if not isinstance(value, Record):
        raise ValueError("a class is missing")
    if value.args and value.short_name in ("_class_setstate", "_rehydrate_skeleton_class"):
        value = value.args[0]
    if value.args and value.short_name == "_make_skeleton_class" and isinstance(value.args[1], str):
        return value.args[1][:MAX_NAME]
    return value.name


def as_dict(value: Any) -> dict[Any, Any]:
    """A dict, an OrderedDict's entries, or an object's attributes."""
    if isinstance(value, Record):
        value = value.entries or value.state or {}
    if not isinstance(value, dict):
        raise ValueError("a table is missing")
    return value


def _as_bytes(value: Any) -> bytes | bytearray:
    if isinstance(value, Record) and value.args and value.short_name == "bytearray":
        value = value.args[0]
    if isinstance(value, Record) and value.args and value.name == "_codecs.encode":  # Bytes before protocol 3.
        value = value.args[0]
    if isinstance(value, str):
        return value.encode("latin-1")
    if not isinstance(value, bytes | bytearray):
        raise ValueError("an array holds something other than numbers")
    return value


def _as_dtype(value: Record) -> np.dtype[Any]:
    assert value.args
    code, byte_order = value.args[0], value.state[1]
    if not re.fullmatch(r"[biuf][1248]", code) or byte_order not in ("<", ">", "|", "="):
        raise ValueError("an array holds something other than numbers")
    return np.dtype(byte_order + code)


def as_array(value: Any) -> np.ndarray:
    """A NumPy array, a number or a flat list of numbers, built from bytes that the file really holds."""
    if isinstance(value, int | float):
        return np.array(value)
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        return np.array(value)
    if not isinstance(value, Record) or not value.args or not value.name.startswith("numpy."):
        raise ValueError("an array is missing")
    axes = None
    if value.short_name == "_reconstruct":
        _, shape, dtype, is_fortran, data = value.state
    elif value.short_name == "_frombuffer":
        data, dtype, shape, order = value.args[:4]
        is_fortran = order == "F"
        axes = value.args[4] if order == "K" else None
    else:
        dtype, data = value.args
        shape, is_fortran = [], False
    flat = np.frombuffer(_as_bytes(data), _as_dtype(dtype))
    is_shape = len(shape) <= 16 and all(type(side) is int and 0 <= side <= flat.size for side in shape)
    if not is_shape or math.prod(shape) != flat.size:
        raise ValueError("an array's shape does not match its bytes")
    array = flat.reshape(shape, order="F" if is_fortran else "C")
    return (array.transpose(axes) if axes else array).astype(flat.dtype.newbyteorder("="))


def as_number(value: Any) -> int | float:
    number = as_array(value).item()
    if not math.isfinite(number):
        raise ValueError("a number is not finite")
    return number
