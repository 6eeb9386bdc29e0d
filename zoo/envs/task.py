"""The recipe for an environment: its source, and how it is wrapped."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import HumanRendering, TimeLimit

from zoo.base.digest import Contents, read_contents
from zoo.base.extras import extra_by_name
from zoo.envs.episode_limit import LONGEST_EPISODE
from zoo.envs.objects import blaming_environment, has_time_limit, innermost, is_pettingzoo, without
from zoo.envs.rendering import quieten_pygame, set_render_mode
from zoo.envs.sources.base import Source
from zoo.envs.sources.choose import source_of
from zoo.envs.sources.modules import import_named
from zoo.envs.sources.python import require_environment
from zoo.envs.vectors import vector_spaces
from zoo.envs.wrappers.costs import KeepCosts, SumCosts
from zoo.envs.wrappers.infos import KeepInfos
from zoo.envs.wrappers.multiagent import Opponent, ParallelGame, TwoPlayerGame, seat_players
from zoo.envs.wrappers.named import Wrapper, apply_wrapper, importable, parts_of
from zoo.envs.wrappers.non_closing import NonClosing
from zoo.envs.wrappers.old_gym import FiveValues
from zoo.envs.wrappers.options import ResetOptions
from zoo.envs.wrappers.stack import FrameStack
from zoo.errors import UsageError, quoted
from zoo.settings import Settings
from zoo.spaces.spaces import Spaces

DISTRACTOR_FOLDER = "distractor_folder"
"""An argument of the environment rather than a setting, since a model must never hold or open a path."""
RESET_OPTIONS = "reset_options"
"""An argument that goes to every `reset` as its `options`, and not to the constructor."""
SHAPING_SETTINGS = {
    "self_play",
    "frame_stack",
    "action_repeat",
    "pixels",
    "pixel_size",
    "distractor",
    "masks",
    "one_copy",
}
"""They decide what a policy sees, or in which environment."""


class Cutoff(TimeLimit[Any, Any]):
    """A time limit that is ours, and no part of the task."""


@dataclass(frozen=True)
class Task:
    source: Source
    wrappers: tuple[Wrapper, ...] = ()
    imports: tuple[str, ...] = ()
    """Modules that the user named because the environment needs them."""
    distractor_folder: str | None = None
    reset_options: Mapping[str, Any] | None = field(default=None, hash=False)
    limits: Mapping[str, float | None] = field(default_factory=dict, hash=False)
    """The numbers in `info` to sum over each episode, with any limit on the mean of that sum."""
    opponent: Opponent | None = field(default=None, compare=False)
    """In a game of two, who takes the other seat. It lives in this process. Without one, the moves are random."""
    episode_limit: int = LONGEST_EPISODE
    training_limit: int = 0
    frame_stack: int = 1
    self_play: bool = False
    action_repeat: int = 1
    pixels: bool = False
    pixel_size: int = 0
    distractor: str = "none"
    masks: bool = True
    one_copy: bool = False
    """Whether training, evaluation and recording take turns on one environment, or on one vector of them."""
    training: bool = False
    """Evaluation has backgrounds of its own, whole episodes, and the environment's true rewards."""

    @classmethod
    def of(
        cls, env: Any, args: Mapping[str, Any] | None = None, wrappers: Any = (), imports: Collection[str] = ()
    ) -> Self:
        """From what a user gave: an id, `module:Name`, a class, a function or an environment."""
        if isinstance(env, cls):
            return env
        args = dict(args or {})
        if "render_mode" in args:
            raise UsageError("Leave out render_mode: it slows training, and `zoo enjoy` and `zoo record` set it.")
        modules = tuple(map(import_named, [imports] if isinstance(imports, str) else imports))
        wrappers = [wrappers] if isinstance(wrappers, str) or callable(wrappers) else wrappers or ()
        folder = str(args.pop(DISTRACTOR_FOLDER) or "") if DISTRACTOR_FOLDER in args else None
        options = args.pop(RESET_OPTIONS, None)
        if not isinstance(options, Mapping | None):
            raise UsageError(f'{RESET_OPTIONS} must be a dict, as in {{"year": 2024}}, not {quoted(options)}.')
        return cls(source_of(env, args), tuple(map(importable, wrappers)), modules, folder, options)

    def with_changes(self, args: Mapping[str, Any], wrappers: Any) -> Self:
        """The same environment with these arguments and wrappers in place of its own."""
        named = self.id if self.source.is_found_by_name else self.source.given
        return self.of(named, args, wrappers, self.imports)

    def under(self, settings: Settings) -> Self:
        """This task with the wrapping that the settings ask for, and knowing whether it can be copied."""
        one_copy = settings.one_copy or not self.source.can_copy
        wrapping: dict[str, Any] = {name: getattr(settings, name) for name in SHAPING_SETTINGS} | {"one_copy": one_copy}
        wrapping["limits"] = {**settings.cost_limits, **self.limits}
        episode_limit = settings.episode_limit or LONGEST_EPISODE
        task = replace(self, episode_limit=episode_limit, training_limit=settings.training_limit, **wrapping)
        if task._changed_by and self.source.is_vector:
            raise UsageError(f"{task._changed_by} cannot wrap a vector environment. Do the same inside it.")
        if self.distractor_folder and task.distractor not in ("images", "video"):
            raise UsageError(f"{DISTRACTOR_FOLDER} needs the setting distractor=images or distractor=video.")
        if not one_copy:
            self.source.release()
        return task

    def for_training(self) -> Self:
        return replace(self, training=True)

    def limited(self, steps: int) -> int:
        """A time limit, or in training the `training_limit` if that comes sooner."""
        return min(steps, self.training_limit) if self.training and self.training_limit else steps

    @property
    def id(self) -> str | None:
        return self.source.reference

    @property
    def preset_id(self) -> str | None:
        return self.id if self.is_standard else None

    @cached_property
    def is_standard(self) -> bool:
        """Whether it is the task that anyone means by its id: no argument, wrapper or patch makes it another."""
        return self.source.is_standard and not (self.wrappers or self.reset_options)

    def contents(self) -> Contents:
        """All that decides which task it is, as it stands now: its id, registration, code, arguments and wrappers."""
        parts = {"definition": self.source.definition, "wrappers": [parts_of(wrapper) for wrapper in self.wrappers]}
        arguments = {f"argument {key}": value for key, value in self.args.items()}
        return read_contents(parts | arguments, self.source.packages)

    def known_words(self) -> set[str]:
        """Those that its code spells out, which include the options that it offers."""
        code = [self.source.definition, *(parts_of(wrapper)[0] for wrapper in self.wrappers)]
        return read_contents({"code": code}, self.source.packages).words

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def args(self) -> dict[str, Any]:
        """The environment's arguments, as the user gave them."""
        folder = {} if self.distractor_folder is None else {DISTRACTOR_FOLDER: self.distractor_folder}
        options = {} if self.reset_options is None else {RESET_OPTIONS: self.reset_options}
        return {**self.source.args, **folder, **options}

    @property
    def is_trusted(self) -> bool:
        """Whether none of the user's code takes part, so that its spaces and seeding can be relied on."""
        return self.source.is_library and not self.wrappers

    @property
    def is_plain(self) -> bool:
        """Whether another simulator of the same id could stand in for it."""
        return self.is_trusted and self.is_standard and not (self._changed_by or self.one_copy)

    @property
    def _changed_by(self) -> str | None:
        """A setting that changes what a step or an observation is, if any does."""
        changes = {"pixels": self.pixels, "frame_stack": self.frame_stack > 1, "action_repeat": self.action_repeat > 1}
        changes |= {"limits": bool(self.limits), RESET_OPTIONS: bool(self.reset_options)}
        return next((name for name, is_set in changes.items() if is_set), None)

    def batch_size(self, wanted: int) -> int:
        """How many environments step together when `wanted` are asked for."""
        if not self.one_copy:
            return wanted
        return innermost(self.source.hold().env).num_envs if self.source.is_vector else 1

    def first_copy(self) -> Any:
        """The first copy in the user's wrappers, to look at and not to step. It is kept in case it is the only one."""
        with blaming_environment():
            return self._with_user_wrappers(self.source.hold().env)

    def kinds(self, pixels: bool = False) -> list[str]:
        """Which of an agent's presets apply."""
        env = self.first_copy()
        with blaming_environment():
            if self.source.is_vector:
                observation, action = vector_spaces(env)
            else:
                env = seat_players(env, False) if is_pettingzoo(env) else env
                observation = env.observation_space
                action = env.action_space
        spaces = Spaces(action if pixels else observation, action)
        return kinds_of(spaces, self.id, pixels, isinstance(env, TwoPlayerGame))

    def make(self, render_mode: str | None = None) -> Any:
        """One Gymnasium environment or `ParallelGame`, wrapped as in training. The caller closes it."""
        if self.source.is_vector:
            raise UsageError("This agent's environment is a vector environment, so a single one cannot be made.")
        drawn_as = "rgb_array" if self.pixels else render_mode
        if drawn_as:
            quieten_pygame(drawn_as)
        if not self.one_copy:
            return self._wrapped(self.source.build(drawn_as), render_mode)
        simulator, give_back = self._borrow(drawn_as)
        env = self._wrapped(simulator, render_mode)
        if isinstance(env, ParallelGame):
            env.close = give_back  # type: ignore[method-assign]
            return env
        return NonClosing(env, give_back)

    def make_vector(self, render_mode: str | None = None) -> tuple[Any, Callable[[], None]]:
        """The vector environment with the user's wrappers, and what to call instead of closing it."""
        env, give_back = self._borrow(render_mode)
        return self._with_user_wrappers(env), give_back

    def _borrow(self, render_mode: str | None) -> tuple[Any, Callable[[], None]]:
        held = self.source.hold()
        if render_mode and not self.source.is_vector:
            held = self.source.hold_drawable(render_mode)
        stack = ExitStack()
        held.users += 1
        stack.callback(lambda: setattr(held, "users", held.users - 1))
        if render_mode:
            stack.callback(set_render_mode(held.env, render_mode))
        return held.env, stack.close

    def _with_user_wrappers(self, env: Any) -> Any:
        for wrapper in self.wrappers:
            env = apply_wrapper(env, wrapper)
        return env if self.training else without(env, "NormalizeReward")

    def _wrapped(self, env: Any, render_mode: str | None) -> Any:
        env = self._with_user_wrappers(env)
        if is_pettingzoo(env):
            if self._changed_by:
                raise UsageError(f"{self._changed_by} cannot wrap an environment of several agents.")
            env = seat_players(env, self.self_play)
            if isinstance(env, ParallelGame):
                return env
            env.opponent = self.opponent
        elif self.self_play:
            raise UsageError("self_play needs a PettingZoo environment with two players.")
        require_environment(env)
        if not self.source.is_library:
            env = FiveValues(env)
        if self.reset_options:
            env = ResetOptions(env, self.reset_options)
        if self.limits:
            env = SumCosts(env, self.limits)
        if not has_time_limit(env):
            env = Cutoff(env, self.episode_limit)
        if self.training and self.training_limit:
            env = Cutoff(env, self.training_limit)
        if self.action_repeat > 1 or self.pixels:
            env = self._repeated_and_drawn(env, render_mode)
        if self.training and self.limits:
            env = KeepCosts(env, self.limits)
        if self.training and env.has_wrapper_attr("compute_reward"):
            env = KeepInfos(env)
        return FrameStack(env, self.frame_stack) if self.frame_stack > 1 else env

    def _repeated_and_drawn(self, env: Any, render_mode: str | None) -> Any:
        from zoo.envs.wrappers.backgrounds import Backgrounds
        from zoo.envs.wrappers.pixels import Pixels, RepeatAction

        env = RepeatAction(env, self.action_repeat) if self.action_repeat > 1 else env
        if not self.pixels:
            return env
        backgrounds = None
        if self.distractor != "none":
            backgrounds = Backgrounds(self.distractor, self.pixel_size, self.distractor_folder or "", self.training)
        env = Pixels(env, self.name, self.pixel_size, backgrounds)
        return HumanRendering(env) if render_mode == "human" else env

    def recipe(self) -> dict[str, Any]:
        """What another process needs to make this task."""
        return {
            "env": self.id,
            "args": self.source.args,
            "is_old_style": self.source.is_old_style,
            "fields": {name: value for name, value in vars(self).items() if name != "source"},
        }

    @property
    def is_text(self) -> bool:
        """Whether its recipe names everything, so that none of the user's objects have to travel with it."""
        is_importable = self.source.is_found_by_name or bool(self.imports and self.id)
        is_named = is_importable and all(isinstance(wrapper, str) for wrapper in self.wrappers)
        try:
            return is_named and json.loads(json.dumps(self.args)) == self.args
        except (TypeError, ValueError):
            return False

    @classmethod
    def from_recipe(cls, recipe: Mapping[str, Any]) -> Self:
        env = recipe["env"]
        if isinstance(env, EnvSpec):
            gymnasium.registry[env.id] = env
            env = env.id
        source = cls.of(env, recipe["args"], imports=recipe["fields"]["imports"]).source
        source.is_old_style = recipe["is_old_style"]
        source.is_vector = False
        return cls(source, **recipe["fields"])


def kinds_of(spaces: Spaces, env_id: str | None, pixels: bool, has_turns: bool) -> list[str]:
    """Which of an agent's presets for kinds of task apply, from the least specific to the most."""
    kinds = spaces.kinds(pixels)
    is_atari = "images" in kinds and not pixels and extra_by_name(env_id or "") == "atari"
    if is_atari:
        kinds.append("atari")
    if has_turns:
        kinds.append("turns")
    return kinds
