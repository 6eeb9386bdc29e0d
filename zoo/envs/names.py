"""What people call the numbers of an observation, and the actions."""

import math
import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from zoo.envs.objects import innermost, layers
from zoo.spaces.leaves import Leaf
from zoo.spaces.spaces import Spaces, as_names


@cache
def _well_known() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads(Path(__file__).with_name("names.toml").read_text("utf-8"))


def _size(leaves: Sequence[Leaf]) -> int:
    return sum(math.prod(leaf.shape) for leaf in leaves)


def _with_fitting(spaces: Spaces, observation: Any, action: Any) -> Spaces:
    """Names that a wrapper has outdated have the wrong number, and are left out."""
    action_count = int(spaces.action.n) if isinstance(spaces.action, Discrete) else _size(spaces.action_leaves)
    return replace(
        spaces,
        observation_names=spaces.observation_names or as_names(observation, _size(spaces.observation_leaves)),
        action_names=spaces.action_names or as_names(action, action_count),
    )


def with_known_names(spaces: Spaces, env_id: str | None) -> Spaces:
    known = _well_known().get(re.sub(r"-v\d+$", "", env_id or ""), {})
    return _with_fitting(spaces, known.get("observation"), known.get("action"))


def with_names_of(env: Any, spaces: Spaces) -> Spaces:
    """From its attributes `observation_names` and `action_names`, or from Atari's `get_action_meanings`."""

    def attribute(name: str) -> Any:
        return next((getattr(part, name) for part in (*layers(env), innermost(env)) if hasattr(part, name)), None)

    meanings = attribute("get_action_meanings")
    actions = attribute("action_names")
    return _with_fitting(
        spaces, attribute("observation_names"), meanings() if actions is None and meanings else actions
    )


def _numbered(leaves: Sequence[Leaf], stem: str) -> list[str]:
    names = []
    for leaf in leaves:
        own = "/".join(map(str, leaf.path)) or stem
        places = [f"[{', '.join(map(str, place))}]" for place in np.ndindex(leaf.shape)]
        names += [own + place for place in places] if len(places) > 1 else [own]
    return names


def input_names(spaces: Spaces) -> list[str]:
    """One for each number of an observation."""
    return list(spaces.observation_names) or _numbered(spaces.observation_leaves, "input")


def action_names(spaces: Spaces) -> list[str]:
    """One for each choice of a Discrete, or else for each element."""
    if isinstance(space := spaces.action, Discrete):
        return list(spaces.action_names) or [str(space.start + index) for index in range(space.n)]
    return list(spaces.action_names) or _numbered(spaces.action_leaves, "action")
