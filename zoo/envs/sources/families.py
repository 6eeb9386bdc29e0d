"""Well-known families of environments: what each needs done to it."""

import io
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium

from zoo.base.extras import PREFIXES, extra_by_name
from zoo.envs.rendering import choose_opengl
from zoo.envs.sources import variants
from zoo.envs.wrappers import atari
from zoo.errors import UsageError, import_extra, missing_extra, tell

LIBRARY_PACKAGES = ("gymnasium", "ale_py", "shimmy", "minigrid", "minatar", "gymnasium_robotics", "zoo")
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


def _import_robotics(name: str) -> None:
    choose_opengl()
    with redirect_stderr(io.StringIO()):  # It prints news of its own releases.
        import_extra("gymnasium_robotics", "robotics", name)
    quieten_mujoco()
    # Version 1.4 compares MuJoCo's joint types with NumPy integers, which newer MuJoCo never finds equal.
    # The extra `robotics` keeps to that version, because this replaces a name inside it.
    helpers: Any = import_module("gymnasium_robotics.utils.mujoco_utils")
    mujoco = import_module("mujoco")
    joint_types = SimpleNamespace(**{key: int(value) for key, value in mujoco.mjtJoint.__members__.items()})
    helpers.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": joint_types})


def quieten_mujoco() -> None:
    """Give each of MuJoCo's warnings once. It would print them for every copy, and write them to a file here too."""
    with suppress(ImportError):  # Making the environment says what to install.
        mujoco = import_module("mujoco")
        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(cache(tell))


def _make(env_id: str, /, **args: Any) -> Any:
    return gymnasium.make(env_id, **{"disable_env_checker": True} | args)


def _make_atari(env_id: str, /, preprocess: bool = True, **args: Any) -> Any:
    if not preprocess or args.get("obs_type") == "ram":
        return _make(env_id, **args)
    return atari.preprocessed(partial(_make, env_id), **args)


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
    register: Callable[[str], object] = str
    """Given an id, makes sure that the family is in Gymnasium's registry."""
    make: Callable[..., Any] = _make


_FAMILIES = [
    Family(PREFIXES["atari"], ("ale_py",), partial(import_extra, "ale_py", "atari"), _make_atari),
    Family(PREFIXES["dm-control"], ("shimmy",), _import_dm_control, _make_dm_control),
    Family(PREFIXES["minigrid"], ("minigrid",), partial(import_extra, "minigrid", "minigrid")),
    Family(PREFIXES["minatar"], ("minatar", "minatar.gym"), _import_minatar, _make_minatar),
    Family(PREFIXES["robotics"], ("gymnasium_robotics",), _import_robotics),
    Family(("zoo/",), register=lambda name: variants.register()),
]


def family_of(name: str) -> Family:
    """For an id without its module."""
    return next((family for family in _FAMILIES if name.startswith(family.prefixes)), Family(()))


def _entry_point(name: str) -> str:
    return str(getattr(gymnasium.registry.get(name), "entry_point", ""))


def extra_for(env_id: str) -> str | None:
    """The extra of this package that an environment needs, if any."""
    return "mujoco" if "envs.mujoco" in _entry_point(env_id.rpartition(":")[2]) else extra_by_name(env_id)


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
