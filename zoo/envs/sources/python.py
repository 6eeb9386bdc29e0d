"""Environments given as Python objects: a class or function that makes one, or one that is already made."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import gymnasium

from zoo.envs.objects import accepts, innermost, is_gym_env, is_made, is_pettingzoo, is_vector_env, simulator_of
from zoo.envs.rendering import call_with_render_mode
from zoo.envs.sources.base import Source, cannot_make
from zoo.envs.sources.families import LIBRARY_PACKAGES
from zoo.errors import UsageError, ZooError


def _own_module(thing: Any) -> list[str]:
    module = getattr(thing, "__module__", None) or "__main__"
    return [] if module.partition(".")[0] in ("__main__", "functools", *LIBRARY_PACKAGES) else [module]


class Factory(Source):
    """A class or a function. It has a `reference` if it can be found again by name."""

    def __init__(self, factory: Callable[..., Any], args: Mapping[str, Any], reference: str | None = None) -> None:
        super().__init__(args)
        self.factory = factory
        self.reference = reference

    @property
    def given(self) -> Any:
        return self.factory

    @property
    def modules(self) -> list[str]:
        return [] if self.reference else _own_module(self.factory)

    @property
    def packages(self) -> list[str]:
        return [module.partition(".")[0] for module in _own_module(self.factory)]

    @property
    def is_safe_to_call(self) -> bool:
        return isinstance(self.factory, type) and issubclass(self.factory, gymnasium.Env)

    def takes(self, argument: str) -> bool:
        return accepts(self.factory, argument)

    @property
    def _copy_key(self) -> Hashable:
        return self.factory if isinstance(self.factory, Hashable) else id(self.factory)

    def _owns(self, env: Any) -> bool:
        """Not if the function merely returns one of the user's variables, as `lambda: env` does."""
        if not inspect.isfunction(self.factory):
            return True
        variables = inspect.getclosurevars(self.factory)
        named = [*variables.nonlocals.values(), *variables.globals.values()]
        return not any(is_made(value) and simulator_of(value) is simulator_of(env) for value in named)

    def _create(self, render_mode: str | None) -> Any:
        make = partial(self.factory, **self.args)
        try:
            env = call_with_render_mode(make, render_mode, takes_it=accepts(self.factory, "render_mode"))
        except ZooError:
            raise
        except Exception as error:
            raise cannot_make(self, error) from error
        require_environment(env)
        return env


class Instance(Source):
    """The user's own object. It is never copied or closed, so that what they do to it between cycles takes effect."""

    can_copy = False

    def __init__(self, env: Any) -> None:
        super().__init__({})
        require_environment(env)
        self.env = env

    @property
    def given(self) -> Any:
        return self.env

    @property
    def modules(self) -> list[str]:
        return [] if self.reference else _own_module(type(innermost(self.env)))

    @property
    def _copy_key(self) -> Hashable:
        return id(self.env)

    def _owns(self, env: Any) -> bool:
        return False

    def _create(self, render_mode: str | None) -> Any:
        return self.env


def require_environment(env: Any) -> None:
    if not (isinstance(env, gymnasium.Env) or is_vector_env(env) or is_pettingzoo(env) or is_gym_env(env)):
        raise UsageError(
            f"{type(env).__name__} is not a Gymnasium or PettingZoo environment. A class of your own must extend "
            "gymnasium.Env, and a function must return the environment."
        )
    if not is_vector_env(env) and not is_pettingzoo(env):
        for name in ("observation_space", "action_space"):
            if getattr(env, name, None) is None:
                raise UsageError(f"{type(innermost(env)).__name__} has no {name}. Set it in __init__.")
