"""An arm in a vertical plane reaches for a block, grasps it, lifts it and holds it at a goal.

Each stage has a reward of its own, and the goal narrows with every success, as in the manipulation tasks that EPO was
made for (arXiv 2503.19037). All copies step as one batch of arrays.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from PIL import Image, ImageDraw

TIME_LIMIT = 200
STEP_SECONDS = 0.05
GRAVITY = 5.0
SHOULDER = np.array([0, 0.35], np.float32)
LINKS = np.array([[0.4], [0.35], [0.2]], np.float32)
REST = np.array([[1.3], [-1.2], [-1.0]], np.float32)
JOINT_LIMIT = 2.6
TOP_SPEED = 2.5
RESPONSE = 0.35
"""The share of the way to a commanded speed, or opening, that is covered in a step."""
CLOSED = 0.4
GRASP_REACH = 0.05
SLIP_SPEED = 1.5
"""A block is lost if the hand moves faster than this."""
TABLE = (0.15, 0.8)
LIFTED = 0.12
GOALS = np.array([[-0.5, 0.6], [0.35, 0.95]], np.float32)
"""The range of x, and of y."""
FIRST_TOLERANCE, TIGHTENING = 0.1, 0.75
HOLD_STEPS = 4
REACH_REWARD, LIFT_REWARD, CARRY_REWARD, SUCCESS_REWARD = 2.0, 2.0, 4.0, 5.0

OBSERVATION_SPACE = Box(-np.inf, np.inf, (22,), np.float32)
ACTION_SPACE = Box(-1, 1, (4,), np.float32)
PICTURE = (480, 360)
PIXELS_A_METRE = 240


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[0] ** 2 + vectors[1] ** 2)


class Arms(VectorEnv[Any, Any, Any]):
    """The copies are the last axis of every array. Their episodes all end together."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 2048, max_episode_steps: float = TIME_LIMIT) -> None:
        self.num_envs = num_envs
        self.time_limit = max_episode_steps
        self.single_observation_space = OBSERVATION_SPACE
        self.single_action_space = ACTION_SPACE
        self.observation_space = batch_space(OBSERVATION_SPACE, num_envs)
        self.action_space = batch_space(ACTION_SPACE, num_envs)

    def _zeros(self, *shape: int, dtype: type = np.float32) -> np.ndarray:
        return np.zeros((*shape, self.num_envs), dtype)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.age = 0
        self.angles = REST + self.np_random.uniform(-0.3, 0.3, (3, self.num_envs)).astype(np.float32)
        self.spins = self._zeros(3)
        self.hand = SHOULDER[:, None] + self.links().sum(1)
        self.hand_velocity, self.block, self.goal = self._zeros(3, 2)
        self.opening = self._zeros() + 1
        self.fall_speed, self.nearest_block, self.nearest_goal, self.steady, self.successes = self._zeros(5)
        self.is_held, self.was_lifted = self._zeros(2, dtype=bool)
        self._deal(np.arange(self.num_envs))
        return self._observe(), {}

    def links(self) -> np.ndarray:
        """[x and y, links, copies]"""
        headings = self.angles.cumsum(0)
        return LINKS * np.stack([np.cos(headings), np.sin(headings)])

    @property
    def tolerance(self) -> np.ndarray:
        return FIRST_TOLERANCE * TIGHTENING**self.successes

    def _deal(self, copies: np.ndarray) -> None:
        """A new block on the table, and a new goal."""
        self.block[0, copies] = self.np_random.uniform(*TABLE, len(copies))
        self.goal[:, copies] = self.np_random.uniform(GOALS[:, :1], GOALS[:, 1:], (2, len(copies)))
        for state in (self.block[1], self.fall_speed, self.steady, self.is_held, self.was_lifted):
            state[copies] = 0
        self.nearest_block[copies] = _length((self.block - self.hand)[:, copies])
        self.nearest_goal[copies] = _length((self.goal - self.block)[:, copies])

    def _move_arm(self, speeds: np.ndarray) -> None:
        """An arm that would go through the table stops."""
        before = self.angles
        self.spins += RESPONSE * (TOP_SPEED * speeds - self.spins)
        self.angles = (before + STEP_SECONDS * self.spins).clip(-JOINT_LIMIT, JOINT_LIMIT)
        hand = SHOULDER[:, None] + self.links().sum(1)
        is_free = hand[1] > -GRASP_REACH / 2
        self.angles = np.where(is_free, self.angles, before)
        self.spins *= is_free
        self.hand_velocity = (hand - self.hand) * is_free / np.float32(STEP_SECONDS)
        self.hand = np.where(is_free, hand, self.hand)

    def _move_block(self, grip: np.ndarray) -> None:
        """The fingers must close around it. A hand that arrives closed catches nothing."""
        was_open = self.opening >= CLOSED
        self.opening += RESPONSE * ((1 - grip) / 2 - self.opening)
        catches = was_open & (_length(self.block - self.hand) < GRASP_REACH)
        self.is_held = (self.is_held | catches) & (self.opening < CLOSED) & (_length(self.hand_velocity) < SLIP_SPEED)
        self.block = np.where(self.is_held, self.hand, self.block)
        self.fall_speed = (self.fall_speed + GRAVITY * STEP_SECONDS) * (~self.is_held & (self.block[1] > 0))
        self.block[1] = np.maximum(0, self.block[1] - STEP_SECONDS * self.fall_speed)

    def _score(self) -> np.ndarray:
        """Only getting nearer than ever before pays, so no stage can be milked."""
        to_block, to_goal = _length(self.block - self.hand), _length(self.goal - self.block)
        lifts = ~self.was_lifted & (self.block[1] > LIFTED)
        self.was_lifted |= lifts
        reached = np.maximum(0, self.nearest_block - to_block)
        carried = np.maximum(0, self.nearest_goal - to_goal) * self.was_lifted
        self.nearest_block -= reached
        self.nearest_goal -= carried
        self.steady = (self.steady + 1) * (self.is_held & (to_goal < self.tolerance))
        succeeds = self.steady >= HOLD_STEPS
        self.successes += succeeds
        if succeeds.any():
            self._deal(np.flatnonzero(succeeds))
        return REACH_REWARD * reached + LIFT_REWARD * lifts + CARRY_REWARD * carried + SUCCESS_REWARD * succeeds

    def _observe(self) -> np.ndarray:
        arm = [self.angles, self.spins, self.hand, self.hand_velocity, self.opening]
        task = [self.block - self.hand, self.goal - self.block, self.is_held, self.was_lifted, self.tolerance]
        progress = [self.nearest_block, self.nearest_goal, self.steady, self.fall_speed]
        return np.vstack([*arm, *task, *progress], dtype=np.float32).T

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        commands = np.ascontiguousarray(actions.T, np.float32).clip(-1, 1)
        self._move_arm(commands[:3])
        self._move_block(commands[3])
        rewards = self._score()
        self.age += 1
        observations = self._observe()
        info = {"final_obs": observations, "successes": self.successes.copy()}
        if is_over := self.age >= self.time_limit:
            observations, _ = self.reset()
        return observations, rewards, self._zeros(dtype=bool), np.full(self.num_envs, is_over), info


class PickAndPlace(gymnasium.Env[np.ndarray, np.ndarray]):
    """One arm, which can be drawn."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP_SECONDS)}  # noqa: RUF012
    action_names = ("shoulder", "elbow", "wrist", "grip")

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = OBSERVATION_SPACE
        self.action_space = ACTION_SPACE
        self.arms = Arms(1, np.inf)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.arms.reset(seed=seed)[0][0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observations, rewards, *_, info = self.arms.step(np.asarray(action)[None])
        return observations[0], float(rewards[0]), False, False, {"successes": int(info["successes"][0])}

    def render(self) -> Any:
        arms = self.arms
        width, height = PICTURE
        picture = Image.new("RGB", PICTURE, "#f4f6fa")
        draw = ImageDraw.Draw(picture)

        def pixel(point: np.ndarray) -> tuple[float, float]:
            return width / 2 + PIXELS_A_METRE * float(point[0]), height - 40 - PIXELS_A_METRE * float(point[1])

        joints = [SHOULDER, *(SHOULDER + arms.links()[..., 0].T.cumsum(0))]
        draw.rectangle((0, height - 32, width, height), "#c9ced8")
        draw.circle(pixel(arms.goal[:, 0]), PIXELS_A_METRE * float(arms.tolerance[0]), "#bfe8c8", "#2f9e4f", 2)
        draw.line([(width / 2, height - 32), *map(pixel, joints)], "#44506b", 9, "curve")
        x, y = pixel(arms.block[:, 0])
        draw.rectangle((x - 8, y - 8, x + 8, y + 8), "#e8833a")
        draw.circle(pixel(joints[-1]), 7 + 9 * float(arms.opening[0]), None, "#1c2333", 3)
        return np.asarray(picture)
