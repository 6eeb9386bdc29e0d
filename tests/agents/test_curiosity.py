"""The bonus for rarely seen observations."""

from types import SimpleNamespace

import gymnasium
import pytest
import torch
from gymnasium.spaces import Discrete

import zoo
from support import ON_POLICY, same_weights, small
from zoo.base.team import ALONE
from zoo.exploration.curiosity import VisitCounts


class Lock(gymnasium.Env):
    """Twelve right choices in a row open it, which random play does once in 500,000 episodes."""

    observation_space, action_space = Discrete(13), Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        is_right = action == self.place**2 % 3
        self.place += int(is_right)
        return self.place, float(self.place == 12), not is_right or self.place == 12, False, {}


@pytest.mark.parametrize("name", ON_POLICY)
@pytest.mark.parametrize(("curiosity", "score"), [(1, 1), (0, 0)])
def test_curiosity_finds_a_reward_that_chance_does_not(name, curiosity, score):
    settings = {"steps": 12_000, "horizon": 32, "learning_rate": 0.01}
    if name == "epo":  # Mutation at every cycle would keep undoing what the curious genes have learned.
        settings |= {"evolve_every": 0, "master": False}
    assert small(name, Lock, curiosity=curiosity, curiosity_until=1, **settings).train().mean_reward == score


def test_a_cell_pays_once_an_episode_and_less_the_more_episodes_reach_it():
    cells = torch.tensor([[5, 5], [5, 9], [7, 9], [5, 9]])
    ended = torch.tensor([[False, False], [False, False], [True, False], [False, False]])
    rollout = SimpleNamespace(ended=ended, valid=torch.ones_like(ended))
    third = 3**-0.5  # Three episodes reach cell 5.
    expected = torch.tensor([[third, third], [0, 1], [1, 0], [third, 0]])
    torch.testing.assert_close(VisitCounts(2).bonus(cells, rollout, ALONE), expected)


def test_the_counts_and_their_critic_are_resumed():
    agent = small("ppo", curiosity=1, curiosity_until=1, evaluations=0)
    agent.train(out="run")
    resumed = zoo.resume("run", steps=1024)
    resumed.train(out="again")
    agent.train(1024 - agent.history.steps)
    assert same_weights(agent, resumed)
