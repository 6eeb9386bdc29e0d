"""Finds agents, importers and pretrained models through entry points, without importing torch."""

import pkgutil
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from zoo.errors import UsageError, quoted, suggestion
from zoo.settings import Settings, declared, plain_name


@dataclass(frozen=True)
class Between:
    """A range for tuning to search."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class AgentSpec:
    """What a `zoo.agents` entry point names. Its module must stay light: no torch."""

    summary: str
    description: str
    """A paragraph for model cards."""
    settings: type[Settings]
    agent: str | type
    """The Agent subclass. In a package, give it as `module:Class`, so that it is imported only to train or act."""
    presets: Path | None = None
    """TOML. A tuned task has a table of its own, `[env."ID"]`, or `[pixels."ID"]` under `--pixels`. Any other gets
    `[kind.any]` and then, as they apply, `[kind.continuous]`, `[kind.discrete_control]`, `[kind.goals]`,
    `[kind.images]`, `[kind.pixels]`, `[kind.atari]` and `[kind.turns]`."""
    search_space: Mapping[str, Between | tuple[Any, ...]] = field(default_factory=dict)
    """What `zoo tune` may vary: for each setting, a range or some choices."""
    fallbacks: Path | tuple[Path, ...] = ()
    """TOML with the value of each setting for a saved model that lacks it, so that a new default changes no model."""
    migrations: Mapping[int, Callable[[dict[str, Any]], None]] = field(default_factory=dict)
    """For a format version, a function that changes a config.json or state.json into the next version's."""
    run_migrations: Mapping[int, Callable[[dict[str, Any]], None]] = field(default_factory=dict)
    """The same for a state.json alone, which holds the agent's `learning_state()`."""
    continues: tuple[str, ...] = ()
    """The algorithms whose imported models it can train further. Its policy then has the method `adopt`."""
    methods: tuple[Path, ...] = ()
    """TOML for the paragraph on methods in cards. `paper` names the method, `reported` lists the settings to quote,
    and `always` how this agent differs from the paper. Under `[departures]`, a setting has its published value and
    the words for any other."""
    offline: str | None = None
    """`module:function` with which `zoo learn` trains it on a log. The first agent that has one is used."""
    by_episode: Callable[[int], Mapping[str, Any]] | None = None
    """From the longest episode of some random play, settings that neither the preset nor the user has chosen."""

    def agent_class(self) -> Any:
        """Import the Agent subclass."""
        return pkgutil.resolve_name(self.agent) if isinstance(self.agent, str) else self.agent

    def preset(self, env_id: str | None, kinds: Sequence[str] = ()) -> dict[str, Any]:
        """The task's own table or, if it has none, those for its kinds."""
        tables = tomllib.loads(self.presets.read_text("utf-8")) if self.presets else {}
        for name in tables.keys() - {"env", "pixels", "kind"}:
            raise UsageError(f"{self.presets} has the table {quoted(name)}. Presets go under env, pixels or kind.")
        if own := tables.get("pixels" if "pixels" in kinds else "env", {}).get(env_id):
            return own
        by_kind = tables.get("kind", {})
        return {name: value for kind in ("any", *kinds) for name, value in by_kind.get(kind, {}).items()}


@dataclass(frozen=True)
class Foreign(ABC):
    """Another library's model, found but not yet read."""

    path: Path
    name: str
    """What to call it in messages, without any local path."""
    origin: str
    """What to call it in a model folder, which may be shared."""

    @abstractmethod
    def convert(self, device: str, **own: Any) -> Any:
        """A `Model` that acts as it did. `own` is what the user gave `zoo.load`.

        So that an agent can train it further, that model also has `continued_settings` and `networks`.
        """


@dataclass(frozen=True)
class Importer:
    """What a `zoo.importers` entry point names. Its module must stay light: no torch."""

    spec: AgentSpec
    """Of its converted models, which give the entry point's name as their agent. They only act."""
    libraries: tuple[str, ...]
    algorithms: tuple[str, ...]
    """Those that it reads, as the Hub's tags name them."""
    find: Callable[[Path], Foreign | None]
    """The model that a file is, or that a folder holds."""
    wanted_files: Callable[[Collection[str], str], dict[str, int]]
    """From a repository's files and its name, those to download in order, with the most bytes that each may hold."""
    read_settings: Callable[[Path, type[Settings], Any], dict[str, Any] | None]
    """A file as an agent's settings for an environment, or None if it is not a file of those libraries'."""


@dataclass(frozen=True)
class Chooser:
    """What a `zoo.choosers` entry point names: it stands where an agent's name does, and picks one. No torch."""

    summary: str
    agents: tuple[str, ...]
    """Those that it may pick, the likeliest first."""
    planner: str
    """`module:function`, which makes a `Plan` for a `Situation` (zoo/api/choosing.py)."""

    def agents_with(self, names: Collection[str]) -> list[str]:
        """Those that have all these settings. If none has, the first, whose error will name the one that it lacks."""
        plain = set(map(plain_name, names))
        return [name for name in self.agents if plain <= declared(agent_spec(name).settings).keys()] or [self.agents[0]]


_entry_points = cache(entry_points)


def _agent_entries() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in _entry_points().select(group="zoo.agents")}


def agent_names() -> list[str]:
    return sorted(_agent_entries())


def agent_spec(name: str) -> AgentSpec:
    if name in choosers():
        raise UsageError(f"{name} chooses an agent only as it trains. Here, name one of {', '.join(agent_names())}.")
    if name not in _agent_entries():
        names = [*agent_names(), *choosers()]
        hint = f" Name the class too, as in {name}:MyAgent." if name.endswith(".py") else suggestion(name, names)
        raise UsageError(f"There is no agent {quoted(name)}.{hint} Installed: {', '.join(names)}.")
    return _agent_entries()[name].load()


def choosers() -> dict[str, Chooser]:
    return {entry.name: entry.load() for entry in _entry_points().select(group="zoo.choosers")}


def importers() -> list[Importer]:
    return [entry.load() for entry in _entry_points().select(group="zoo.importers")]


def is_imported(agent: str) -> bool:
    """Whether a saved model that names this agent was converted from another library's."""
    return agent in _entry_points().select(group="zoo.importers").names


def model_spec(name: str) -> AgentSpec:
    """For the agent that a saved model names."""
    return _entry_points().select(group="zoo.importers")[name].load().spec if is_imported(name) else agent_spec(name)


def pretrained_folders() -> list[Path]:
    """Every model folder inside the folders that `zoo.pretrained` entry points name."""
    roots = [Path(entry.load()) for entry in _entry_points().select(group="zoo.pretrained")]
    return [config.parent for root in roots for config in sorted(root.glob("*/config.json"))]
