"""The one protocol behind every kind of thing that a user can give as an environment."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from zoo.base import phases
from zoo.base.digest import read_contents
from zoo.envs.objects import blaming_environment, is_pettingzoo, is_vector_env, simulator_of
from zoo.envs.opened_files import OpenedFiles
from zoo.envs.randomness import seeded_globals
from zoo.envs.rendering import CannotRender, picture_of, set_render_mode
from zoo.envs.wrappers.old_gym import modernised, speaks_old_api
from zoo.errors import UsageError, ZooError, first_line, tell


class OpenCopy:
    """An environment that several users take turns on. It is closed when the last of them lets go of it."""

    def __init__(self, env: Any, is_ours: bool) -> None:
        self.env = env
        self.is_ours = is_ours
        self.last_user: object = None
        """Whoever restarted it last. Anyone else's episode in progress is lost."""
        self.users = 0
        """How many have it open now."""
        self.render_modes: set[str] = set()
        """Those in which it is known to draw."""
        self._finaliser = weakref.finalize(self, getattr(env, "close", bool) if is_ours else bool)

    @property
    def is_open(self) -> bool:
        return self._finaliser.alive

    @phases.CLOSING
    def close(self) -> None:
        self._finaliser()

    def disown(self) -> None:
        """It turned out to be the user's own object, which is theirs to close."""
        self.is_ours = False
        self._finaliser.detach()
        self._finaliser = weakref.finalize(self, bool)


_OPEN_COPIES: "weakref.WeakValueDictionary[Hashable, OpenCopy]" = weakref.WeakValueDictionary()
"""Two agents on one simulator share its copy, since a second one may be impossible."""


class Source(ABC):
    reference: str | None = None
    """What a saved model calls it: an id or `module:Name`. None if only Python can supply it."""
    is_library = False
    """Whether it comes from a well-tested package. Those can be copied and seeded, and speak today's API."""
    is_found_by_name = False
    """Whether another process can make it from `reference` and `args`."""

    def __init__(self, args: Mapping[str, Any]) -> None:
        self.args = args
        self.is_old_style: bool | None = None
        """Whether it speaks Gym's old API. The first copy shows."""
        self.opened = OpenedFiles()
        """What building the first copy opened."""
        self._held: OpenCopy | None = None

    @abstractmethod
    def _create(self, render_mode: str | None) -> Any:
        """A new environment, exactly as the user's code or the registry makes it."""

    @property
    def name(self) -> str:
        return self.reference or "a custom environment"

    @property
    def given(self) -> Any:
        """What `source_of` turns into this source."""
        return self.reference

    def by_value(self) -> Any:
        """What to pickle for a process that may not find it by name."""
        return self.given

    @property
    def definition(self) -> Any:
        """The objects that decide how it behaves, apart from its arguments."""
        return self.given

    @property
    def packages(self) -> list[str]:
        """The installed code that is part of that definition, and that a program may have changed."""
        return []

    @property
    def is_standard(self) -> bool:
        """Whether `reference` alone says which task it is."""
        return self.reference is not None and not self.args

    @property
    def modules(self) -> list[str]:
        """Modules of the user's that it needs and that `reference` does not name."""
        return []

    @property
    def is_safe_to_call(self) -> bool:
        """Whether a stranger's model may name it, once the user has imported its module."""
        return True

    @property
    def code_name(self) -> str:
        """It is the same for two functions that one line of code made."""
        return self.reference or getattr(self.given, "__qualname__", type(self.given).__qualname__)

    def takes(self, argument: str) -> bool:
        """False if it surely has no argument of that name."""
        return True

    @property
    def _copy_key(self) -> Hashable:
        return self.reference

    def build(self, render_mode: str | None = None) -> Any:
        """A new copy that speaks today's API. The caller closes it."""
        with blaming_environment():
            env = self._create(render_mode)
            if self.is_library or is_vector_env(env) or is_pettingzoo(env):
                return env
            if self.is_old_style is None:
                self.is_old_style = speaks_old_api(env)
            return modernised(env) if self.is_old_style else env

    def hold(self, render_mode: str | None = None) -> OpenCopy:
        """The first copy, which stays open until `release`."""
        if self._held is None or not self._held.is_open:
            key = (self._copy_key, read_contents(self.args).digest())
            shared = _OPEN_COPIES.get(key)
            is_usable = shared is not None and shared.is_open
            if not (shared and is_usable):
                with seeded_globals(0), nullcontext() if self.is_library else self.opened.watching():
                    env = self._build_first(render_mode)
                shared = OpenCopy(env, self._owns(env))
            self._held = shared
            _OPEN_COPIES[key] = self._held
        return self._held

    def hold_drawable(self, render_mode: str) -> OpenCopy:
        """The first copy, opened again only if it must be told as it is made that it will be drawn."""
        held = self.hold()
        may_reopen = render_mode not in held.render_modes and held.is_ours and not held.users
        if may_reopen and (render_mode == "human" or not self._draws(held)):
            held.close()
            held = self.hold(render_mode)
        held.render_modes.add(render_mode)
        return held

    def _draws(self, held: OpenCopy) -> bool:
        restore = set_render_mode(held.env, "rgb_array")
        held.last_user = None
        try:
            with blaming_environment():
                held.env.reset(seed=0)
            picture_of(held.env, self.name)
        except CannotRender:
            return False
        finally:
            restore()
        return True

    def _owns(self, env: Any) -> bool:
        """Whether what was built is ours to close."""
        return True

    def _build_first(self, render_mode: str | None) -> Any:
        try:
            return self.build(render_mode)
        except ZooError:
            # An earlier agent may still hold the same simulator under another name. It will open it again if need be.
            idle = [held for held in _OPEN_COPIES.values() if held.is_open and not held.users]
            if not idle:
                raise
        for held in idle:
            held.close()
        return self.build(render_mode)

    def close(self) -> None:
        """Close the first copy now, whoever else holds it."""
        if self._held:
            self._held.close()

    def release(self) -> None:
        self._held = None

    @cached_property
    def is_vector(self) -> bool:
        """Whether it is already a batch of environments."""
        return not self.is_library and is_vector_env(self.hold().env)

    @cached_property
    def can_copy(self) -> bool:
        """Whether a second copy can be open beside the first. The only way to know is to try."""
        if self.is_library or self.is_vector:
            return self.is_library
        first = self.hold()
        try:
            second = self.build()
        except ZooError as error:
            tell(
                f"A second copy of {self.name} could not be made, so one is used for everything. "
                f"Set num_envs=1 to skip this try. {error}"
            )
            return False
        if simulator_of(second) is simulator_of(first.env):  # As with `lambda: env`.
            first.disown()
            return False
        with phases.CLOSING:
            second.close()
        return True


def cannot_make(source: Source, error: Exception) -> UsageError:
    cause = first_line(error).partition(" was raised from the environment creator")[0]
    return UsageError(f"Cannot make {source.name} ({cause}).{' Check its arguments.' if source.args else ''}")
