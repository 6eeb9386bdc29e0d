"""Values and settings files, read the way people type them."""

import json
import math
import numbers
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any

from zoo.base.untrusted import as_damage, read_text
from zoo.errors import UsageError, quoted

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
    """A list, from a list, from one item, or from text such as `64,64` or `[64, 64]`. A dict gives `key=value`."""
    if isinstance(value, str):
        if re.search(r"\d,0\d", value):
            raise ValueError("a list with no thousands separators")
        return [item.strip(" '\"") for item in value.strip().strip("[]()").split(",") if item.strip()]
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    return list(value) if isinstance(value, list | tuple) else [value]


def names_a_rule(given: object) -> bool:
    """Whether it has the form `file.py:name` or `module:name`."""
    return isinstance(given, str | PurePath) and bool(re.fullmatch(r"(.+\.py|\w\w[\w.]*):[^\W\d]\w*", str(given)))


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


def _dotted(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A key inside a section becomes `section.key`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", item) for name, item in value.items())
        else:
            yield key, value


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text + "\n")
    except tomllib.TOMLDecodeError as error:  # It gives the line's number, and not the setting.
        line = re.search(r"at line (\d+), column \d+\)$", str(error))
        shown = ": " + quoted(text.split("\n")[int(line[1]) - 1]) if line else ""
        raise ValueError(f"{error}{shown}") from error


def read_settings_file(path: Path | str) -> dict[str, Any]:
    """The settings in a TOML, YAML or JSON file. They may stand alone, or in a section for their topic."""
    from zoo.base.documents import parse_table  # Most commands need no YAML, which is slow to import.

    path = Path(os.path.expanduser(path))
    suffix = path.suffix.lower()
    if suffix not in SETTINGS_SUFFIXES:
        raise UsageError(f"The settings file {path} must end in .toml, .yaml or .json.")
    text = read_text(path)
    with as_damage(path, "a flat table of settings"):
        if suffix == ".toml":
            table = _parse_toml(text)
        elif suffix == ".json":
            table = json.loads(text, object_pairs_hook=lambda pairs: unique(pairs, str(path)))
        else:
            table = parse_table(text, as_settings=True)
        if not isinstance(table, dict):
            raise ValueError("it is not a JSON object")
    return unique(_dotted(table), str(path))
