"""What kind of object an environment is, and what it is wrapped in."""

import copy
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from zoo.errors import ZooError, first_line


def is_pettingzoo(env: Any) -> bool:
    pettingzoo = sys.modules.get("pettingzoo")
    return pettingzoo is not None and isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)


@contextmanager
def blaming_environment() -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:
        raise ZooError(f"The environment failed with {first_line(error)}") from error


def is_gym_env(env: Any) -> bool:
    """Whether it is built on the old `gym` package."""
    gym = sys.modules.get("gym")
    return gym is not None and isinstance(env, gym.Env)


def is_vector_env(env: Any) -> bool:
    """Gymnasium's kind, or a simulator in Isaac's style, which only says how many environments it holds."""
    if isinstance(env, VectorEnv):
        return True
    count = getattr(innermost(env), "num_envs", None)
    return isinstance(count, int) and (count > 1 or hasattr(innermost(env), "single_observation_space"))


def is_made(env: Any) -> bool:
    """Whether it is an environment, as opposed to a name, a class or a function that makes one."""
    return not isinstance(env, type) and hasattr(env, "step")


def innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def layers(env: Any) -> list[Any]:
    """An environment's wrappers, outermost first."""
    found = []
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        found.append(env)
        env = env.env
    return found


def own_wrappers(env: Any) -> list[Any]:
    """The wrappers that neither `gymnasium.make` nor this library put on."""
    usual = (OrderEnforcing, PassiveEnvChecker, TimeLimit)
    return [
        layer for layer in layers(env) if type(layer) not in usual and not type(layer).__module__.startswith("zoo.")
    ]


def without(env: Any, kind: Any) -> Any:
    """The same environment but for wrappers of one kind. The given chain of wrappers is left as it is."""
    if not any(isinstance(layer, kind) for layer in layers(env)):
        return env
    inner = without(env.env, kind)
    if isinstance(env, kind):
        return inner
    outer = copy.copy(env)
    outer.env = inner
    return outer


def accepts(function: Any, name: str) -> bool:
    """Whether a function or class takes a keyword argument."""
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.name == name or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
