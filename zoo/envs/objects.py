"""What kind of object an environment is, and what it is wrapped in."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from zoo.base import phases
from zoo.errors import ZooError, first_line

_RETURN_VALUES = "Check that every reset returns 2 values, and every step 5."
LONGEST_TIME_LIMIT = 1_000_000
"""A longer one is a way of saying that there is none."""
DEFAULT_WRAPPERS = ("OrderEnforcing", "PassiveEnvChecker", "TimeLimit")


def is_pettingzoo(env: Any) -> bool:
    pettingzoo = sys.modules.get("pettingzoo")
    return pettingzoo is not None and isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)


@contextmanager
def blaming_environment() -> Iterator[None]:
    try:
        with phases.ENVIRONMENT:
            yield
    except ZooError:
        raise
    except Exception as error:
        hint = f". {_RETURN_VALUES}" if "values to unpack" in str(error) else ""
        raise ZooError(f"The environment failed with {first_line(error)}{hint}") from error


def is_gym_env(env: Any) -> bool:
    """Whether it is built on the old `gym` package."""
    gym = sys.modules.get("gym")
    return gym is not None and isinstance(env, gym.Env)


def is_vector_env(env: Any) -> bool:
    """Gymnasium's kind, or a simulator in Isaac's style, which only says how many environments it holds."""
    if isinstance(env, VectorEnv):
        return True
    count = getattr(innermost(env), "num_envs", None)
    could_be_single = isinstance(env, gymnasium.Env) and not hasattr(innermost(env), "single_observation_space")
    return isinstance(count, int) and (count > 1 or not could_be_single)


def is_made(env: Any) -> bool:
    """Whether it is an environment, as opposed to a name, a class or a function that makes one."""
    return not isinstance(env, type) and hasattr(env, "step")


def innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def simulator_of(env: Any) -> Any:
    """The object that holds the state, also inside shimmy's adapter."""
    inner = innermost(env)
    return innermost(getattr(inner, "__dict__", {}).get("gym_env", inner))


def layers(env: Any) -> list[Any]:
    """An environment's wrappers, outermost first. They include the old `gym`'s, and those of a vector's first copy."""
    found = []
    while True:
        if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper) or (
            is_gym_env(env) and "env" in vars(env)
        ):
            found.append(env)
            env = env.env
        elif "gym_env" in vars(env):
            env = env.gym_env
        elif isinstance(env, gymnasium.vector.SyncVectorEnv):
            env = env.envs[0]
        else:
            return found


def is_named(wrapper: Any, *names: str) -> bool:
    """Whether it is of, or extends, a class with one of these names. Gym, Gymnasium and its vectors each have one."""
    return any(base.__name__ in names for base in type(wrapper).__mro__)


def own_wrappers(env: Any) -> list[Any]:
    """The wrappers that neither `gymnasium.make` nor this library put on."""
    return [
        layer
        for layer in layers(env)
        if type(layer).__name__ not in DEFAULT_WRAPPERS and not type(layer).__module__.startswith("zoo.")
    ]


def time_limits(env: Any) -> list[int]:
    """Those of its wrappers that this library did not put on."""
    limits = [layer for layer in layers(env) if is_named(layer, "TimeLimit") and not is_named(layer, "Cutoff")]
    # The public `spec` is None unless the environment is registered. Gym and Gymnasium 1.x both have this name.
    return [layer._max_episode_steps for layer in limits]


def has_time_limit(env: Any) -> bool:
    return any(limit <= LONGEST_TIME_LIMIT for limit in time_limits(env))


def without(env: Any, *names: str) -> Any:
    """The same environment but for the named wrappers around it. The given chain of wrappers is left as it is."""
    if "env" not in vars(env) or not any(is_named(layer, *names) for layer in layers(env)):
        return env
    inner = without(env.env, *names)
    return inner if is_named(env, *names) else rewrapped(env, inner)


def rewrapped(wrapper: Any, inner: Any) -> Any:
    """A copy of a wrapper around another environment."""
    outer = object.__new__(type(wrapper))
    vars(outer).update(vars(wrapper), env=inner)
    return outer


def accepts(function: Any, name: str) -> bool:
    """Whether a function or class takes a keyword argument."""
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.name == name or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
