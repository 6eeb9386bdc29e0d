"""Getting pictures out of environments, with or without a display."""

import os
from ctypes.util import find_library
from functools import cache
from typing import Any

import numpy as np

from zoo.base.machine import has_display, has_window_system
from zoo.errors import UsageError, first_line

SHARP_SIDE = 64
"""MuJoCo drawing any smaller than this would lose thin limbs between the pixels."""
OPENGL_HINT = "Without a display, MuJoCo draws through OSMesa (apt install libosmesa6) or, with MUJOCO_GL=egl, a GPU."


class CannotRender(UsageError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name} cannot be drawn: {cause}")


def quieten_pygame(render_mode: str) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if render_mode == "rgb_array" and not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def _mujoco_lacks_opengl() -> bool:
    return not has_window_system() and "MUJOCO_GL" not in os.environ


@cache
def choose_opengl() -> None:
    """MuJoCo reads MUJOCO_GL once, as it is imported, and by default wants a display."""
    if _mujoco_lacks_opengl() and find_library("OSMesa"):
        os.environ["MUJOCO_GL"] = "osmesa"


def _is_dm_control(simulator: Any) -> bool:
    return hasattr(simulator, "render_kwargs") and hasattr(simulator, "physics")


def _flatten_lighting(model: Any) -> None:
    """Without a GPU, shadows and reflections take most of MuJoCo's time to draw."""
    model.light_castshadow[:] = model.mat_reflectance[:] = 0
    model.vis.quality.shadowsize = model.vis.quality.offsamples = 0


def shrink_canvas(simulator: Any, size: int, subpixels: int) -> None:
    """Have the simulators that can do so draw small, which is several times faster than shrinking afterwards."""
    side = size * subpixels if size < SHARP_SIDE else size
    if _is_dm_control(simulator):  # Camera 0 follows the body.
        simulator.render_kwargs = {"width": side, "height": side, "camera_id": 0, **simulator.render_kwargs}
        _flatten_lighting(simulator.physics.model)
    elif renderer := getattr(simulator, "mujoco_renderer", None):
        renderer.width = renderer.height = side
        _flatten_lighting(renderer.model)
    elif type(simulator).__module__.startswith("gymnasium.envs.classic_control") and hasattr(simulator, "screen_dim"):
        simulator.screen_dim = size * subpixels


def picture_of(env: Any, name: str) -> np.ndarray:
    simulator = getattr(env, "unwrapped", None)
    renderer = getattr(simulator, "mujoco_renderer", None)
    if (renderer or _is_dm_control(simulator)) and _mujoco_lacks_opengl():
        raise CannotRender(name, f"there is no OpenGL. {OPENGL_HINT}")  # Its second failed try aborts the process.
    try:
        if renderer and renderer.viewer:  # Or, once any other MuJoCo environment has closed, it would draw black.
            renderer.viewer.make_context_current()
        frame = np.array(env.render())
    except Exception as error:
        hint = f" {OPENGL_HINT}" * any(word in str(error).lower() for word in ("opengl", "glfw", "gladload", "egl"))
        raise CannotRender(name, f"{first_line(error)}.{hint}") from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4):
        raise CannotRender(name, "its render() gives no RGB picture in the mode rgb_array.")
    return frame[..., :3].astype(np.uint8, copy=False)
