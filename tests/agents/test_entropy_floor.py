"""The stronger entropy bonus for a policy that makes up its mind too early."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

from support import ON_POLICY, metrics_of, same_weights, small, trained


class Lever(gymnasium.Env):
    """The first action pays. Only the first `legal` ones may be taken."""

    observation_space, action_space = Discrete(2), Discrete(16)

    def __init__(self, legal=16):
        self.info = {"action_mask": np.arange(16) < legal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.info

    def step(self, action):
        return 0, float(action == 0), True, False, self.info


def entropies(name, legal, floor):
    """As shares of a uniform choice's."""
    settings = {"entropy": 0.2, "entropy_schedule": "constant", "learning_rate": 0.02, "curiosity": 0, "scouting": 0}
    agent = small(name, Lever, {"legal": legal}, entropy_floor=floor, steps=6000, schedule="constant", **settings)
    return np.array([row["entropy"] for row in metrics_of(agent)]) / math.log(legal)


@pytest.mark.parametrize("name", ON_POLICY)
@pytest.mark.parametrize("legal", [16, 3])
def test_the_floor_keeps_the_legal_choices_open_and_lets_go_by_the_end(name, legal):
    held, free = entropies(name, legal, 0.8), entropies(name, legal, 0)
    middle = slice(len(held) // 3, 2 * len(held) // 3)
    assert free[middle].mean() < 0.1 < held[middle].mean() < 0.8
    assert held[-4:].mean() < held[middle].mean() / 2  # It swings from cycle to cycle.


@pytest.mark.parametrize("how", [{"env_args": {"continuous": True}}, {"start_from": "model"}], ids=str)
def test_it_leaves_continuous_actions_and_fine_tuning_alone(how):
    trained("ppo").save("model")
    assert same_weights(trained("ppo", entropy_floor=1, **how), trained("ppo", entropy_floor=0, **how))
