"""What `zoo train` was asked to do, resolved once, so that every seed and every rank does the same."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from zoo.base.files import checksum
from zoo.errors import UsageError
from zoo.locate import Located
from zoo.models.commands import repeated
from zoo.models.folder import ModelFolder
from zoo.models.variant import ENTRY
from zoo.variants import saved_agent
from zoo_cli import options as o

if TYPE_CHECKING:
    from zoo.envs.task import Task

_SAVED = ("settings", "device", "backend", "demos", "identity", "digests")


@dataclass(frozen=True)
class Session:
    """The flags that `zoo train` and `zoo resume` share."""

    minutes: float | None = None
    stop_at: float | None = None
    processes: int | None = None
    track: list[str] | None = None
    video_every: str | None = None

    def callbacks(self, agent: Any) -> list[Any]:
        if not (self.track or self.video_every):
            return []
        from zoo.training.trackers import reporters

        return reporters(agent, self.track, o.count(self.video_every, "--video-every") if self.video_every else None)

    def reporting_flags(self) -> list[str]:
        return repeated("--track", self.track) + (["--video-every", self.video_every] if self.video_every else [])


@dataclass(frozen=True, kw_only=True)
class Job:
    agent: str
    env: str
    settings: dict[str, Any]
    """Those that the user gave, on the command line or in a file."""
    env_args: dict[str, Any]
    wrappers: Sequence[Any]
    imports: Sequence[str]
    device: str
    backend: str
    demos: str | None
    session: Session
    validate_on: Any = None
    validate_args: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    start_from: Located | None = None
    choice: str | None = None
    """Why `auto` chose the agent and the settings, which every seed and rank then shares."""
    allowed: Sequence[str] = ()
    """In a resumed job, the modules that the user named with --import."""
    identity: Sequence[str] = ()
    """The task's, once it is pinned."""
    digests: dict[str, str] = field(default_factory=dict)
    """Of all else that a seed learns from, under the words by which a message names it."""

    def task(self) -> "Task":
        from zoo.envs.task import Task

        return Task.of(self.env, self.env_args, self.wrappers, self.imports)

    def make_agent(self) -> Any:
        task = self.task()
        from zoo.api import make

        options: dict[str, Any] = {
            "seed": self.seed,
            "start_from": self.start_from,
            "device": self.device,
            "backend": self.backend,
        }
        options |= {"validate_on": self.validate_on, "validate_args": self.validate_args}
        agent = make(self.agent, task, **options, **self.settings)
        self.require_same(agent)
        agent.history.choice = self.choice
        return agent

    def as_chosen(self, agent: Any) -> Self:
        """With the agent and the settings that this one has."""
        return replace(self, agent=agent.name, settings=agent.settings.to_json(), choice=agent.history.choice)

    def pinned(self) -> tuple[Self, Any]:
        """The job that refuses any other task than today's, and its agent."""
        agent = self.make_agent()
        demos = os.path.abspath(self.demos) if self.demos and os.path.exists(self.demos) else self.demos
        return replace(self, demos=demos, identity=list(agent.env_spec.identity), digests=self._digests(agent)), agent

    def require_same(self, agent: Any) -> None:
        from zoo.envs.identity import Identity

        if not self.identity:
            return
        pinned, found = Identity(*self.identity), agent.env_spec.identity
        changes = {
            "The environment's code": found.was_edited_since(pinned),
            "A file that the environment reads": found.files != pinned.files,
            "An argument of the environment": found.arguments != pinned.arguments,
        }
        changes |= {what: self.digests.get(what, digest) != digest for what, digest in self._digests(agent).items()}
        for what in filter(changes.get, changes):
            raise UsageError(
                f"{what} has changed since this experiment began, so this run would not belong to it. "
                "Undo the change, or start another experiment."
            )
        agent.env_spec = agent.env_spec._replace(identity=pinned)  # So that `compare` takes the runs for one recipe.

    def _digests(self, agent: Any) -> dict[str, str]:
        digests = {
            "A preset or a default": json.dumps(agent.settings.to_json()),
            "A wrapper": json.dumps(agent.setup.environment["wrappers"]),
        }
        if agent.setup.variant:
            digests["The agent's code"] = agent.setup.variant.digest
        for path in Path(self.demos).rglob("*") if self.demos else ():
            if path.is_file():
                digests[f"The dataset's {path.relative_to(str(self.demos)).as_posix()}"] = checksum(path)
        return digests

    def with_own_start(self, folder: Path) -> Self:
        """Copies the starting model into `folder`, since the original may be trained further or replaced."""
        if not (found := self.start_from):
            return self
        if isinstance(found.folder, ModelFolder):
            return replace(self, start_from=found._replace(folder=found.folder.copy_to(folder)))
        from zoo.api import load

        imported = load(
            found, env=self.env, env_args=self.env_args, wrappers=self.wrappers or None, imports=self.imports
        )
        imported.save(folder)
        return replace(self, start_from=found._replace(folder=ModelFolder(folder)))

    def to_json(self, agent: Any) -> dict[str, Any]:
        """The environment is described as a model describes it, so without the arguments that a model withholds."""
        return {
            **{key: value for key, value in agent.describe().items() if key in ("agent", ENTRY, "validation")},
            **{name: getattr(self, name) for name in _SAVED},
            **{name: getattr(self.session, name) for name in ("minutes", "stop_at", "processes")},
            "environment": agent.setup.environment,
            "choice": self.choice,
            "origin": self.start_from and self.start_from.origin,
        }

    @classmethod
    def from_json(
        cls,
        saved: dict[str, Any],
        start: Path | None,
        session: Session,
        imports: Sequence[str],
        env_args: dict[str, Any],
        wrappers: Sequence[str] | None,
        device: str | None,
        validate_on: str | None = None,
        validate_args: dict[str, Any] | None = None,
    ) -> Self:
        """As with a model, the file causes no import. `start` is the copy of the starting model, if one is needed."""
        from zoo.api.validating import saved_validation
        from zoo.envs import trust
        from zoo.envs.sources.modules import import_named

        allowed = [import_named(name) for name in imports]
        agent = saved_agent(saved, None, allowed, for_training=True)
        environment = saved["environment"]
        task = trust.saved_task(environment, env_args, wrappers or trust.saved_wrappers(environment, allowed), allowed)
        kept: dict[str, Any] = {name: saved[name] for name in _SAVED} | {"device": device or saved["device"]}
        kept["choice"] = saved.get("choice")
        if validation := saved_validation(saved.get("validation"), lambda: task, validate_on, validate_args, allowed):
            other = validation.task()
            kept |= {"validate_on": other.id if validation.description["is_other_env"] else None}
            kept |= {"validate_args": trust.saved_arguments(validation.description, validate_args or {})}
        return cls(
            **kept,
            agent=agent.name,
            env=environment["env"],
            env_args=task.args,
            wrappers=task.wrappers,
            imports=task.imports,
            allowed=imports,
            start_from=Located(ModelFolder(start), str(start), saved["origin"]) if start and saved["origin"] else None,
            session=replace(session, minutes=saved["minutes"], stop_at=saved["stop_at"], processes=saved["processes"]),
        )
