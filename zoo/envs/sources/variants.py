"""Variants of public tasks, registered under `zoo/`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation


def cartpole_without_velocity(**args: Any) -> gymnasium.Env[Any, Any]:
    """CartPole showing only the cart's position and the pole's angle, so that balancing needs memory."""
    env = CartPoleEnv(**args)
    assert isinstance(env.observation_space, Box)
    space = Box(env.observation_space.low[::2], env.observation_space.high[::2], dtype=np.float32)
    return TransformObservation(env, lambda observation: observation[::2], space)


def register() -> None:
    if "zoo/CartPoleNoVelocity-v1" not in gymnasium.registry:
        gymnasium.register(
            "zoo/CartPoleNoVelocity-v1",
            f"{__name__}:cartpole_without_velocity",
            max_episode_steps=500,
            reward_threshold=475,
        )
