"""Our own tasks, registered under `zoo/`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

PICK_AND_PLACE = "zoo/PickAndPlace-v0"
BATCHED = (PICK_AND_PLACE,)
"""These have a vector form with the same rules, which is far quicker to train on."""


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
    if PICK_AND_PLACE not in gymnasium.registry:
        home = "zoo.envs.pick_and_place"
        gymnasium.register(
            PICK_AND_PLACE, f"{home}:PickAndPlace", vector_entry_point=f"{home}:Arms", max_episode_steps=200
        )
