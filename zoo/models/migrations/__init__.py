"""Brings a config.json or state.json of any earlier format up to today's as it is read. The file stays as it is."""

import copy
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from zoo.errors import UsageError, first_line
from zoo.models.origin import LOCAL_MODEL, public_origin
from zoo.models.variant import family_of
from zoo.registry import AgentSpec, agent_names, agent_spec, model_spec
from zoo.settings import Settings

FORMAT_VERSION = 3
FALLBACKS = Path(__file__).with_name("fallbacks.toml")


def _from_format_1(document: dict[str, Any]) -> None:
    """Format 1 read every observation by its type alone, and took rewards at their own scale."""
    document["spaces"] |= {"masks_bits": False, "offsets": {}, "small_bytes": [], "largest_one_hot": 2**24}
    document["imports"] = []
    document["reward_unit"] = 1.0
    if str(document["env"]).startswith("ale_py:ALE/"):  # With the module in front, it was not preprocessed.
        document["env_args"]["preprocess"] = False


def _from_format_2(document: dict[str, Any]) -> None:
    """Format 2 cut every episode at 10,000 steps, ignored some of an Atari game's arguments, and named local files."""
    if document["settings"].get("episode_limit") == 10_000:
        document["settings"]["episode_limit"] = 0
    args = document["env_args"]
    if "ALE/" in str(document["env"]) and args.get("preprocess", True) and args.get("obs_type") != "ram":
        args.pop("frameskip", None)
        args.pop("obs_type", None)
        if isinstance(args.get("max_episode_steps"), int):  # It counted frames.
            args["max_episode_steps"] = -(-args["max_episode_steps"] // 4)
    if isinstance(source := document.get("source"), dict) and "name" in source and "repo" not in source:
        source["name"] = LOCAL_MODEL
    if isinstance(document.get("origin"), str):
        document["origin"] = public_origin(document["origin"])


_STEPS = {1: _from_format_1, 2: _from_format_2}
"""For each format version, what changes a document into the next one."""


def _checked(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """The entries that format 2 added."""
    imports, unit = document.get("imports"), document.get("reward_unit", 0)
    has_imports = isinstance(imports, list) and all(isinstance(module, str) for module in imports)
    has_unit = unit is None or (type(unit) in (int, float) and 1e-46 < unit < 1e39)
    if not (has_imports and has_unit):
        raise UsageError(f"{path} is damaged: imports or reward_unit is missing or of the wrong type.")
    return document


def _steps(document: Mapping[str, Any]) -> list[Callable[[dict[str, Any]], None]]:
    """What brings a document up to date: for each version, the core's step and then the agent's."""
    tables: list[Mapping[int, Callable[[dict[str, Any]], None]]] = [_STEPS]
    if family_of(document) in agent_names():
        spec = agent_spec(family_of(document))
        tables += [spec.migrations, spec.run_migrations] if "state" in document else [spec.migrations]
    versions = range(document["format_version"], FORMAT_VERSION)
    return [table[version] for version in versions for table in tables if version in table]


def migrate(stored: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """A document of a known format version, in today's."""
    if stored["format_version"] == FORMAT_VERSION:
        return _checked(dict(stored), path)
    document = copy.deepcopy(dict(stored))
    try:
        for step in _steps(stored):
            step(document)
    except (LookupError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({first_line(error)}).") from error
    return _checked(document | {"format_version": FORMAT_VERSION}, path)


def fallbacks(spec: AgentSpec) -> dict[str, Any]:
    """The values that stand in for settings that a saved model lacks."""
    files = [FALLBACKS, spec.fallbacks] if isinstance(spec.fallbacks, Path) else [FALLBACKS, *spec.fallbacks]
    return {key: value for file in files for key, value in tomllib.loads(file.read_text("utf-8")).items()}


def saved_settings(config: Mapping[str, Any], spec: AgentSpec | None = None) -> Settings:
    """The settings that a model was trained with, whatever today's defaults are. A variant's `spec` must be given."""
    spec = spec or model_spec(config["agent"])
    return spec.settings.layered(fallbacks(spec), config["settings"])
