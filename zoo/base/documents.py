"""YAML as plain data. Nothing that a tag names is imported or called."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar

import yaml

from zoo.errors import quoted

MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_DIGITS = 100


@dataclass(frozen=True)
class Code:
    """A name or an expression that only Python could give a value to. It is kept as text."""

    text: str

    def __repr__(self) -> str:
        return self.text


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """Keys stay text. The last of a repeated key wins, as it does for RL Zoo."""
        self.flatten_mapping(node)
        return {self.construct_scalar(key): self.construct_object(value, deep) for key, value in node.value}

    def construct_short_int(self, node: Any) -> int | str:
        """YAML has integers in base 60, and a long one takes minutes to read."""
        return self.construct_yaml_int(node) if len(node.value) <= MAX_DIGITS else self.construct_scalar(node)

    def construct_unknown(self, node: Any) -> Any:
        name = node.tag.rpartition(":")[2]
        if name == "python/tuple":
            return self.construct_sequence(node, deep=True)
        if name == "collections.OrderedDict":  # RL Zoo saves its settings as one, whose argument is a list of pairs.
            return {str(key): value for pairs in self.construct_sequence(node, deep=True) for key, value in pairs}
        return Code(name)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_short_int)
_Loader.add_constructor(None, _Loader.construct_unknown)


class _SettingsLoader(_Loader):
    """It leaves `3e-4`, `no` and `010` as text, for each setting's type to read, and refuses a repeated key."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(self.construct_scalar(key) for key, _ in node.value)
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise ValueError(f"{quoted(repeated[0])} is given twice")
        return super().construct_mapping(node, deep)


def _require_modest(text: str) -> None:
    """A few lines of aliases can stand for billions of values, so they are counted before any is built."""
    values = 0
    sizes: dict[str | None, int] = {}
    unclosed = []
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        match event:
            case yaml.ScalarEvent():
                values += 1
            case yaml.AliasEvent():
                values += sizes.get(event.anchor, 1)
            case yaml.CollectionStartEvent():
                unclosed.append((event.anchor, values))
                sizes[event.anchor] = MAX_VALUES  # One that holds itself has no end.
                values += 1
            case yaml.CollectionEndEvent():
                anchor, before = unclosed.pop()
                sizes[anchor] = values - before
        if values > MAX_VALUES or len(unclosed) > MAX_DEPTH:
            raise ValueError(f"it stands for over {MAX_VALUES:,} values, or is nested over {MAX_DEPTH} deep")


def parse_table(text: str, as_settings: bool = False) -> dict[str, Any]:
    """A YAML mapping, with its anchors and merges resolved. An object that a tag names becomes `Code`."""
    try:
        _require_modest(text)
        table = yaml.load(text, _SettingsLoader if as_settings else _Loader) or {}
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error
    if not isinstance(table, dict):
        raise ValueError("it is not `key: value` lines")
    return table
