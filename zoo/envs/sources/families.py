"""Well-known families of environments: the extra that each needs, and what each needs done to it."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import gymnasium

from zoo.envs.rendering import choose_opengl
from zoo.envs.sources import variants
from zoo.envs.wrappers import atari
from zoo.errors import UsageError, import_extra, missing_extra

LIBRARY_PACKAGES = ("gymnasium", "ale_py", "shimmy", "minigrid", "minatar", "zoo")
MINATAR_FPS = 10


def _import_dm_control(name: str) -> None:
    if sys.version_info >= (3, 13) and not find_spec("dm_control"):
        raise UsageError(f"{name} needs the extra `dm-control`, which installs only on Python 3.11 and 3.12.")
    choose_opengl()
    with warnings.catch_warnings(action="ignore"):  # GLFW warns of a missing display, drawn or not.
        for package in ("dm_control", "shimmy"):
            import_extra(package, "dm-control", name)


def _import_minatar(name: str) -> None:
    module = import_extra("minatar.gym", "minatar", name)
    if "MinAtar/Breakout-v1" not in gymnasium.registry:
        module.register_envs()


def _make(env_id: str, /, **args: Any) -> Any:
    return gymnasium.make(env_id, disable_env_checker=True, **args)


def _make_atari(env_id: str, /, preprocess: bool = True, **args: Any) -> Any:
    if not preprocess or args.get("obs_type") == "ram":
        return _make(env_id, **args)
    # Pooling needs single frames, and the v5 ids skip by themselves.
    return atari.preprocess(_make(env_id, **args | {"frameskip": 1}))


def _make_dm_control(env_id: str, /, **args: Any) -> Any:
    env = _make(env_id, **args)
    # shimmy gives the milliseconds of a step as the frame rate.
    env.metadata = {**env.metadata, "render_fps": 1 / env.get_wrapper_attr("dt")}
    return env


def _make_minatar(env_id: str, /, **args: Any) -> Any:
    env = _make(env_id, **args)
    env.metadata = {**env.metadata, "render_fps": MINATAR_FPS}
    return env


class Family(NamedTuple):
    prefixes: tuple[str, ...]
    modules: tuple[str, ...] = ()
    """Names that a user may put before the colon, which add nothing."""
    extra: str | None = None
    register: Callable[[str], object] = str
    """Given an id, makes sure that the family is in Gymnasium's registry."""
    make: Callable[..., Any] = _make


_FAMILIES = [
    Family(("ALE/",), ("ale_py",), "atari", partial(import_extra, "ale_py", "atari"), _make_atari),
    Family(("dm_control/",), ("shimmy",), "dm-control", _import_dm_control, _make_dm_control),
    Family(("MiniGrid-", "BabyAI-"), ("minigrid",), "minigrid", partial(import_extra, "minigrid", "minigrid")),
    Family(("MinAtar/",), ("minatar", "minatar.gym"), "minatar", _import_minatar, _make_minatar),
    Family(("zoo/",), register=lambda name: variants.register()),
]


def family_of(name: str) -> Family:
    """For an id without its module."""
    return next((family for family in _FAMILIES if name.startswith(family.prefixes)), Family(()))


def _entry_point(name: str) -> str:
    return str(getattr(gymnasium.registry.get(name), "entry_point", ""))


def extra_for(env_id: str) -> str | None:
    """The extra of this package that an environment needs, if any."""
    if env_id.startswith("pettingzoo:"):
        return "pettingzoo"
    name = env_id.rpartition(":")[2]
    return "mujoco" if "envs.mujoco" in _entry_point(name) else family_of(name).extra


def missing_package(env_id: str, name: str) -> UsageError | None:
    """What to install for an environment whose import failed, if we know. `name` is how to call it."""
    if "envs.box2d" in _entry_point(env_id) and not find_spec("Box2D"):
        return UsageError(
            f"{name} needs Box2D, which has no wheels for Python 3.14 or for Linux on Arm. With SWIG and a C++ "
            'compiler installed, run this in the policy-zoo folder: pip install ".[box2d]". '
            "Or try a task that does not need it, such as `zoo enjoy epo Acrobot-v1`."
        )
    extra = extra_for(env_id)
    return missing_extra(name, extra) if extra else None
