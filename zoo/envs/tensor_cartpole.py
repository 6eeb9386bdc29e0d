"""CartPole-v1 as tensors: thousands of copies on one device, and an example of a vector environment in torch."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

GRAVITY = 9.8
TOTAL_MASS = 1.1
POLE_MASS = 0.1
HALF_LENGTH = 0.5
FORCE = 10.0
STEP_SECONDS = 0.02
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)
START_SPREAD = 0.05
TIME_LIMIT = 500


def advance(states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """One Euler step: the next states, and which have failed. [N, 4], [N] -> [N, 4], [N]"""
    _, velocity, angle, spin = states.unbind(1)
    sine = angle.sin()
    cosine = angle.cos()
    force = FORCE * (2 * actions - 1)
    push = (force + POLE_MASS * HALF_LENGTH * spin.square() * sine) / TOTAL_MASS
    inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cosine.square() / TOTAL_MASS)
    angular_acceleration = (GRAVITY * sine - cosine * push) / inertia
    acceleration = push - POLE_MASS * HALF_LENGTH * angular_acceleration * cosine / TOTAL_MASS
    states = states + STEP_SECONDS * torch.stack([velocity, acceleration, spin, angular_acceleration], 1)
    return states, (states[:, 0].abs() > MAX_POSITION) | (states[:, 2].abs() > MAX_ANGLE)


class TensorCartPole(VectorEnv[Any, Any, Any]):
    """A copy whose episode ends starts again in the same step. `step` never waits for the device."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 4096, device: str = "cpu") -> None:
        self.num_envs = num_envs
        self.device = torch.device(device)
        self.single_observation_space = Box(-np.inf, np.inf, (4,), np.float32)
        self.single_action_space = Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.advance = advance
        """It may be replaced by its compiled form."""
        self._generator = torch.Generator(self.device)

    def _starts(self) -> Tensor:
        draws = torch.rand(self.num_envs, 4, generator=self._generator, device=self.device)
        return START_SPREAD * (2 * draws - 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tensor, dict[str, Any]]:
        if seed is not None:
            self._generator.manual_seed(seed)
        self._states = self._starts()
        self._ages = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        return self._states, {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        reached, terminated = self.advance(self._states, actions)
        ages = self._ages + 1
        truncated = ages >= TIME_LIMIT
        ended = terminated | truncated
        self._states = torch.where(ended[:, None], self._starts(), reached)
        self._ages = ages.masked_fill(ended, 0)
        rewards = torch.ones(self.num_envs, device=self.device)
        return self._states, rewards, terminated, truncated, {"final_obs": reached}
