"""YAML, and the Python expressions inside it, as plain data."""

import ast
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from zoo.base.parsing import decode_text
from zoo.base.untrusted import MAX_TEXT_BYTES, as_damage, read_file

MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_EXPRESSION = 10_000
MAX_NUMBER = 100
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_ORDERED_DICT = f"{_TAG}python/object/apply:collections.OrderedDict"
_TYPED_SCALARS = {f"{_TAG}{kind}" for kind in ("int", "float", "bool", "null")}
_PYTHON_DATA = {f"{_TAG}python/{kind}" for kind in ("tuple", "list", "dict", "str", "unicode")}


@dataclass(frozen=True)
class Code:
    """A name or an expression that only Python could give a value to. It is kept as text."""

    text: str

    def __repr__(self) -> str:
        return self.text


class _Builder:
    """Counts the values that it builds, since a few lines of aliases can stand for billions."""

    def __init__(self) -> None:
        self.values = 0
        self.scalars = yaml.constructor.SafeConstructor()

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise ValueError(f"it stands for over {MAX_VALUES:,} values, or is nested over {MAX_DEPTH} deep")
        if node.tag == _ORDERED_DICT:
            pairs = node.value[0].value if node.value else []
            return self._mapping([pair.value for pair in pairs], depth)
        if node.tag.startswith(f"{_TAG}python/") and node.tag not in _PYTHON_DATA:
            return Code(node.tag.rpartition(":")[2])
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node.value, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if node.tag in _TYPED_SCALARS and len(node.value) <= MAX_NUMBER:
            return self.scalars.construct_object(node)
        return node.value

    def _mapping(self, pairs: list[Any], depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, node in pairs:
            value = self.build(node, depth + 1)
            if key.tag == f"{_TAG}merge":
                for table in reversed(value) if isinstance(value, list) else [value]:
                    merged |= table
            elif isinstance(key, yaml.ScalarNode):
                own[key.value] = value  # The last of a repeated key wins, as it does for RL Zoo.
            else:
                raise ValueError(f"the key on line {key.start_mark.line + 1} is not text")
        return merged | own


def _require_shallow(text: str) -> None:
    """The quick parser is in C, where deep nesting would overflow the stack."""
    depth = 0
    for event in yaml.parse(text, Loader=_LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")


def parse_table(text: str) -> dict[str, Any]:
    """A YAML mapping, with its anchors and merges resolved. An object that a tag names becomes `Code`."""
    try:
        _require_shallow(text)
        root = yaml.compose(text, Loader=_LOADER)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error
    table = _Builder().build(root) if root else None
    if table is not None and not isinstance(table, dict):
        raise ValueError("it is not `key: value` lines")
    return table or {}


def read_text(path: Path) -> str:
    with as_damage(path, "text"):
        return decode_text(read_file(path, MAX_TEXT_BYTES))


def read_table(path: Path) -> dict[str, Any]:
    with as_damage(path, "YAML"):
        return parse_table(read_text(path))


def _value_of(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_value_of(item) for item in items]
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            return {str(_value_of(key)): _value_of(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.Call(ast.Name("dict"), [], keywords) if all(keyword.arg for keyword in keywords):
            return {keyword.arg: _value_of(keyword.value) for keyword in keywords}
    return Code(ast.unparse(node))


def parse_expression(value: Any) -> Any:
    """Text such as `dict(net_arch=[64, 64], activation_fn=nn.ReLU)` as data. Any other value stays as it is."""
    if not isinstance(value, str):
        return value
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(value.strip(), mode="eval") if len(value) <= MAX_EXPRESSION else None
        return _value_of(tree.body) if tree else Code(value[:80])
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Code(value)
