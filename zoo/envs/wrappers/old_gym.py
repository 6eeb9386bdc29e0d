"""Environments in Gym's old style: `reset` without a seed or an info, `step` with four values, `render(mode)`."""

import inspect
import sys
import warnings
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

import gymnasium
from gymnasium.spaces import Dict, Tuple
from gymnasium.wrappers import TimeLimit

from zoo.envs.objects import DEFAULT_WRAPPERS, accepts, innermost, is_gym_env, rewrapped, time_limits, without
from zoo.envs.randomness import seeded_globals
from zoo.errors import UsageError, ZooError, import_extra, quoted


def old_gym_ids() -> Collection[str]:
    """The ids in the old package's registry, if the user's code has imported it."""
    return sys.modules["gym"].envs.registry if "gym" in sys.modules else ()


def _has_gym_spaces(env: Any) -> bool:
    return type(env.observation_space).__module__.startswith("gym.")


def is_pair_with_info(result: Any, space: Any) -> bool:
    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict | None):
        return False
    could_be_observation = isinstance(space, Tuple) and len(space) == 2 and isinstance(space[1], Dict)
    return not (could_be_observation and result[1] and result[1].keys() == space[1].keys())


def speaks_old_api(env: Any) -> bool:
    """Found without a step, which might move a real device. The same base class is used with either API."""
    if not all(accepts(innermost(env).reset, name) for name in ("seed", "options")):
        return True
    if is_gym_env(env) or _has_gym_spaces(env) or "mode" in inspect.signature(innermost(env).render).parameters:
        return True
    try:
        with seeded_globals(0):
            first = env.reset(seed=0)
    except ZooError:
        return False  # The probe will report it.
    except (TypeError, ValueError):  # A wrapper could not unpack what it was given.
        return True
    except Exception:
        return False
    return not is_pair_with_info(first, env.observation_space) or first[1] is None


def modernised(env: Any) -> Any:
    """The adapter goes beneath any Gymnasium wrappers, because they expect today's API too."""
    if isinstance(env, gymnasium.Wrapper):
        return rewrapped(env, modernised(env.env))
    # What `gym.make` adds refuses the older of its two APIs, and today's NumPy. Only its time limit matters.
    limits = time_limits(env)
    adapter = OldGymAdapter(without(env, *DEFAULT_WRAPPERS))
    return TimeLimit(adapter, min(limits)) if limits else adapter


def _through_shimmy(old: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        shimmy = import_extra("shimmy", "gym", "An environment of the old gym package")
    return shimmy.GymV26CompatibilityV0(env=old)


def gymnasium_space(space: Any) -> Any:
    """A space of either package as Gymnasium's."""
    if not type(space).__module__.startswith("gym."):
        return space
    holder = SimpleNamespace(observation_space=space, action_space=space, render_mode=None)
    return _through_shimmy(holder).observation_space


def _five_values(result: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    """What a step of either API returned, in today's form."""
    if not isinstance(result, tuple | list) or len(result) not in (4, 5) or not isinstance(result[-1], dict | None):
        raise UsageError(
            "The environment's step must return (observation, reward, terminated, truncated, info), "
            f"where info is a dict. It returned {quoted(result)}."
        )
    info = result[-1] or {}
    if len(result) == 5:
        return result[0], result[1], result[2], result[3], info
    observation, reward, done, _ = result
    truncated = bool(done and info.get("TimeLimit.truncated"))
    return observation, reward, bool(done) and not truncated, truncated, info


class FiveValues(gymnasium.Wrapper[Any, Any, Any, Any]):
    """For an environment whose `reset` was ported. Only a step shows whether `step` was too."""

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """It is no part of the recipe that a dataset keeps."""
        return self.env.spec

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        is_ported = type(result) is tuple and len(result) == 5 and type(result[4]) is dict
        return result if is_ported else _five_values(result)


class OldGymAdapter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Takes either API for each method, since environments that were half ported mix them."""

    def __init__(self, old: Any) -> None:
        self.old = old
        if is_gym_env(old) or _has_gym_spaces(old):  # shimmy converts the spaces.
            super().__init__(_through_shimmy(old))
        else:
            super().__init__(old)
        self._takes = {name: accepts(innermost(old).reset, name) for name in ("seed", "options")}
        self._takes_mode = "mode" in inspect.signature(innermost(old).render).parameters

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and not self._takes["seed"] and callable(getattr(self.old, "seed", None)):
            self.old.seed(seed)
        given = {"seed": seed, "options": options}
        result = self.old.reset(**{name: value for name, value in given.items() if self._takes[name]})
        if result is None:
            raise UsageError("The environment's reset returned None. It must return (observation, info).")
        observation, info = result if is_pair_with_info(result, self.observation_space) else (result, None)
        return observation, info or {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return _five_values(self.old.step(action))

    def render(self) -> Any:
        return self.old.render(mode=self.render_mode) if self._takes_mode else self.old.render()
