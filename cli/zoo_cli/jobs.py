"""What `zoo train` was asked to do, resolved once, so that every seed and every rank does the same."""

import hashlib
import json
import os
import secrets
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from zoo.base.files import checksum
from zoo.errors import UsageError
from zoo.locate import Located
from zoo.models.folder import ModelFolder
from zoo_cli import options as o

if TYPE_CHECKING:
    from zoo.envs.task import Task

HASH_ROUNDS = 100_000
"""An argument may be a password, which a quick hash would let someone guess."""
_SAVED = ("agent", "settings", "device", "backend", "demos", "salt", "digests")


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
        tracks = [word for name in self.track or () for word in ("--track", name)]
        return tracks + (["--video-every", self.video_every] if self.video_every else [])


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
    seed: int = 0
    start_from: Located | None = None
    allowed: Sequence[str] = ()
    """In a resumed job, the modules that the user named with --import."""
    salt: str = field(default_factory=secrets.token_hex)
    digests: dict[str, str] = field(default_factory=dict)
    """Of all that decides the task, under the words by which a message names it."""

    def task(self) -> "Task":
        from zoo.envs.task import Task

        return Task.of(self.env, self.env_args, self.wrappers, self.imports)

    def make_agent(self) -> Any:
        task = self.task()
        from zoo.api import make

        options = {"seed": self.seed, "start_from": self.start_from, "device": self.device, "backend": self.backend}
        agent = make(self.agent, task, **options, **self.settings)  # type: ignore[arg-type]
        self.require_same(agent)
        return agent

    def pinned(self) -> tuple[Self, Any]:
        """The job that refuses any other task than today's, and its agent."""
        before = self._file_digests()
        agent = self.make_agent()
        # A file that the environment itself writes, such as a log, is no part of the task.
        files = dict(before.items() & self._file_digests().items())
        demos = os.path.abspath(self.demos) if self.demos and os.path.exists(self.demos) else self.demos
        return replace(self, demos=demos, digests=files | self._other_digests(agent)), agent

    def require_same(self, agent: Any) -> None:
        if not self.digests:
            return
        for what, digest in (self._file_digests() | self._other_digests(agent)).items():
            if self.digests.get(what, digest) != digest:
                raise UsageError(
                    f"{what} has changed since this experiment began, so this run would not belong to it. "
                    "Undo the change, or start another experiment."
                )

    def _file_digests(self) -> dict[str, str]:
        paths = {key: os.path.expanduser(value) for key, value in self.env_args.items() if isinstance(value, str)}
        files = {f"The file of --env-arg {key}": Path(path) for key, path in paths.items() if os.path.isfile(path)}
        if self.demos:
            in_dataset = (path for path in Path(self.demos).rglob("*") if path.is_file())
            files |= {f"The dataset's {path.relative_to(self.demos).as_posix()}": path for path in in_dataset}
        return {what: checksum(path) for what, path in files.items()}

    def _other_digests(self, agent: Any) -> dict[str, str]:
        from zoo.envs.parcels import _is_users
        from zoo.envs.wrappers.named import NamedWrapper

        values = {
            f"The value of --env-arg {key}": value
            for key, value in agent.task.args.items()
            if not (isinstance(value, str) and os.path.isfile(os.path.expanduser(value)))
        }
        values["A wrapper"] = [str(NamedWrapper.of(wrapper)) for wrapper in agent.task.wrappers]
        values["A preset or a default"] = agent.settings.to_json()
        digests = {what: self._hashed(value) for what, value in values.items()}
        for name, module in list(sys.modules.items()):
            if name != "__main__" and _is_users(name, module):
                digests[f"The code of {name}"] = checksum(Path(module.__file__ or ""))
        return digests

    def _hashed(self, value: Any) -> str:
        text = json.dumps(value, default=repr)
        return hashlib.pbkdf2_hmac("sha256", text.encode(), self.salt.encode(), HASH_ROUNDS).hex()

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
            **{name: getattr(self, name) for name in _SAVED},
            **{name: getattr(self.session, name) for name in ("minutes", "stop_at", "processes")},
            "environment": agent.setup.environment,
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
    ) -> Self:
        """As with a model, the file causes no import. `start` is the copy of the starting model, if one is needed."""
        from zoo.envs import trust
        from zoo.envs.sources.modules import import_named

        allowed = [import_named(name) for name in imports]
        environment = saved["environment"]
        task = trust.saved_task(environment, env_args, wrappers or trust.saved_wrappers(environment, allowed), allowed)
        kept: dict[str, Any] = {name: saved[name] for name in _SAVED} | {"device": device or saved["device"]}
        return cls(
            **kept,
            env=environment["env"],
            env_args=task.args,
            wrappers=task.wrappers,
            imports=task.imports,
            allowed=imports,
            start_from=Located(ModelFolder(start), str(start), saved["origin"]) if start and saved["origin"] else None,
            session=replace(session, minutes=saved["minutes"], stop_at=saved["stop_at"], processes=saved["processes"]),
        )
