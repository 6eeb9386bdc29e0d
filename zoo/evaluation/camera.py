"""Pictures of an environment as it is played."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from zoo.envs.backends.batch import EnvBatch
from zoo.envs.backends.choose import open_batch
from zoo.envs.rendering import CannotRender, follow_robot, picture_of
from zoo.envs.task import Task
from zoo.envs.wrappers.multiagent import TwoPlayerGame
from zoo.envs.wrappers.pixels import enlarged
from zoo.errors import ZooError
from zoo.evaluation.episodes import Observer
from zoo.models.model import Model

DEFAULT_FPS = 30
SMALLEST_WATCHABLE = 32
"""A picture with no side this long has a pixel for each cell of a grid, and is enlarged."""


def open_drawn(model: Model[Any, Any], task: Task, render_mode: str) -> EnvBatch:
    """One copy of the environment, to be watched."""
    try:
        batch = open_batch(task, model.env_spec, 1, "gymnasium", 1, render_mode)
    except ZooError as error:
        raise CannotRender(task.name, str(error)) from error
    if not model.settings.pixels:  # Or the policy would be shown other pictures than it learned from.
        follow_robot(batch.first_env())
    return batch


def outcome(result: float, own_name: str, other_name: str) -> str:
    return f"{own_name if result > 0 else other_name} won" if result else "a draw"


def captioned(picture: np.ndarray, *lines: str) -> np.ndarray:
    size = max(11, picture.shape[1] // 32)
    strip = Image.new("RGB", (picture.shape[1], (3 * len(lines) + 1) * size // 2), "#181c22")
    ImageDraw.Draw(strip).text((size // 2, size // 3), "\n".join(lines), "white", font_size=size, spacing=size // 2)
    return np.vstack([np.asarray(strip), picture])


class Camera(Observer):
    """Takes a picture of each state that the policy answers."""

    def __init__(self, env: Any, name: str) -> None:
        self.env = env
        self.name = name
        self.fps = float(getattr(env, "metadata", {}).get("render_fps") or DEFAULT_FPS)
        simulator = getattr(env, "unwrapped", None)
        self.game = simulator if isinstance(simulator, TwoPlayerGame) else None
        self.shots: list[tuple[np.ndarray, int | None]] = []
        """The pictures that nobody has taken away yet, each with the seat that had just moved in a game."""

    def picture(self) -> np.ndarray:
        picture = picture_of(self.env, self.name)
        return enlarged(picture) if max(picture.shape[:2]) < SMALLEST_WATCHABLE else picture

    def shoot(self, seat: int | None = None) -> None:
        self.shots.append((self.picture(), seat))

    def follow_moves(self, is_on: bool = True) -> None:
        """A step of a game holds the moves of both players, and each is to have its picture."""
        if self.game:
            self.game.after_move = self.shoot if is_on else lambda seat: None

    def before_step(self) -> None:
        if not self.game:
            self.shoot()

    def take(self) -> list[tuple[np.ndarray, int | None]]:
        shots, self.shots = self.shots, []
        return shots
