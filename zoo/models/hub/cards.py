"""What a Hub card says of its model: the environment, the score, the licence."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from zoo.base.parsing import as_float
from zoo.errors import printable

_ENV_ID = re.compile(r"[\w./-]{1,100}-v\d+(-[\w-]{1,40})?", re.ASCII)
_LICENCE_KEYS = ("license", "license_name", "license_link")


class Card(NamedTuple):
    env: str | None
    algorithm: str | None
    mean_reward: float | None
    std_reward: float | None
    licence: dict[str, str]
    """Under the Hub's own keys."""


def _at(value: Any, *path: str | int) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _score(value: Any) -> tuple[float | None, float | None]:
    """From a number, or from text such as `242.12 +/- 31.82`."""
    with suppress(ValueError):
        mean, _, std = value.partition("+/-") if isinstance(value, str) else (value, "", "")
        return as_float(mean), as_float(std) if std else 0.0
    return None, None


def read_card(metadata: Mapping[str, Any], algorithms: Collection[str] = ()) -> Card:
    entry = _at(metadata, "model-index", 0)
    result = _at(entry, "results", 0)
    tags = metadata["tags"] if isinstance(metadata.get("tags"), list) else []
    words = [_at(result, "dataset", "name"), _at(result, "dataset", "type"), _at(entry, "name"), *tags]
    words = [word for word in words if isinstance(word, str)]
    env = next((word for word in words if _ENV_ID.fullmatch(word)), None)
    algorithm = next((word.lower() for word in words if word.lower() in algorithms), None)

    licence = {}
    for key in _LICENCE_KEYS:
        value = metadata.get(key)
        names = [name for name in (value if isinstance(value, list) else [value]) if isinstance(name, str)]
        if names:
            licence[key] = printable(", ".join(names[:8])[:300])
    return Card(env, algorithm, *_score(_at(result, "metrics", 0, "value")), licence)


def read_own_card(metadata: Mapping[str, Any]) -> Card:
    """One of our cards, which may name any agent and any environment."""
    entry = _at(metadata, "model-index", 0)
    agent = _at(entry, "name")
    env = _at(entry, "results", 0, "dataset", "name")
    return read_card(metadata)._replace(
        algorithm=agent[:300].lower() if isinstance(agent, str) else None,
        env=env[:300] if isinstance(env, str) else None,
    )
