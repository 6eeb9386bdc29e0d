"""Values and settings files, read the way people type them."""

import json
import math
import numbers
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from zoo.errors import UsageError, first_line, quoted

MAX_FILE_BYTES = 1 << 20
SETTINGS_SUFFIXES = (".toml", ".yaml", ".yml", ".json")
_NUMBER = re.compile(r"([+-]?(?:\d[\d_]{0,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,3})?) ?([kKM]?)", re.ASCII)
_SUFFIXES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6}
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def _exact_number(value: object) -> Decimal:
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        return Decimal(match[1].replace("_", "")) * _SUFFIXES[match[2]]
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return Decimal(int(value))
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        return Decimal(float(value))
    raise ValueError("a number such as 0.5, 3e-4, 1_000 or 500k")


def as_float(value: object) -> float:
    number = float(_exact_number(value))
    if not math.isfinite(number):
        raise ValueError("a finite number")
    return number


def as_int(value: object) -> int:
    number = _exact_number(value)
    if number != number.to_integral_value():
        raise ValueError("a whole number")
    return int(number)


def as_bool(value: object) -> bool:
    if not isinstance(value, str | int) or (word := str(value).strip().lower()) not in _BOOLEANS:
        raise ValueError("true or false")
    return _BOOLEANS[word]


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value.strip()


def as_items(value: object) -> list[Any]:
    """A list, from a list, from one item, or from text such as `64,64` or `[64, 64]`."""
    if isinstance(value, str):
        if re.search(r"\d,0\d", value):
            raise ValueError("a list with no thousands separators")
        return [item.strip(" '\"") for item in value.strip().strip("[]()").split(",") if item.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def as_literal(text: str) -> Any:
    """An environment's argument has no declared type, so guess it: a JSON value, a boolean, a number, or else text."""
    word = text.strip().lower()
    if word in ("true", "yes", "false", "no"):
        return _BOOLEANS[word]
    if word == "none":
        return None
    for parse in (json.loads, int, float):
        try:
            return parse(text)
        except (ValueError, RecursionError):
            continue
    return text


def unique(pairs: Iterable[tuple[Any, Any]], where: str) -> dict[str, Any]:
    """Pairs as a table whose keys use underscores. A key given twice is ambiguous, so it is refused."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        name = str(key).strip().replace("-", "_")
        if name in table:
            raise UsageError(f"{quoted(name)} is given twice in {where}. Keep one.")
        table[name] = value
    return table


def assignments(texts: Iterable[str], flag: str) -> dict[str, str]:
    pairs = []
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"{flag} takes KEY=VALUE, not {quoted(text)}.")
        pairs.append((key, value))
    return unique(pairs, flag)


class _Section(list[tuple[Any, Any]]):
    """The keys and values of a table, with any repeats."""


def _dotted(pairs: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    """A key inside a section becomes `section.key`."""
    for key, value in pairs:
        if isinstance(value, dict | _Section):
            inner = value.items() if isinstance(value, dict) else value
            yield from ((f"{key}.{name}", item) for name, item in inner)
        else:
            yield key, value


def _yaml_pairs(text: str) -> list[tuple[Any, Any]]:
    """Read nodes, not objects: this keeps repeated keys, and leaves `3e-4`, `no` and `010` to each setting's type."""
    import yaml

    def flat(node: yaml.Node, depth: int) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode) and depth == 0:
            return [flat(item, 1) for item in node.value]
        raise ValueError(f"line {node.start_mark.line + 1} is nested too deeply")

    def value_of(node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return _Section((flat(key, 1), flat(value, 0)) for key, value in node.value)
        return flat(node, 0)

    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise ValueError("it is not `key: value` lines")
    return [(flat(key, 1), value_of(value)) for key, value in root.value] if root else []


def decode_text(data: bytes) -> str:
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_settings_file(path: Path | str) -> dict[str, Any]:
    """The settings in a TOML, YAML or JSON file. They may stand alone, or in a section for their topic."""
    path = Path(os.path.expanduser(path))
    suffix = path.suffix.lower()
    if suffix not in SETTINGS_SUFFIXES:
        raise UsageError(f"The settings file {path} must end in .toml, .yaml or .json.")
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the settings file {path}: {error.strerror}.") from error
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError("it is larger than 1 MiB")
        text = decode_text(data)
        if suffix == ".toml":
            pairs = list(tomllib.loads(text + "\n").items())
        elif suffix == ".json":
            pairs = json.loads(text, object_pairs_hook=_Section)
            if not text.lstrip().startswith("{"):
                raise ValueError("it is not a JSON object")
        else:
            pairs = _yaml_pairs(text)
    except (ValueError, RecursionError) as error:
        cause = first_line(error).partition(": ")[2]
        if isinstance(error, tomllib.TOMLDecodeError) and (line := re.search(r"at line (\d+), column \d+\)$", cause)):
            cause += f": {quoted(text.split(chr(10))[int(line[1]) - 1])}"
        raise UsageError(f"{path} is not a flat table of settings: {cause}.") from error
    return unique(_dotted(pairs), str(path))
