"""Exploration noise that lasts for several steps."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import zoo
from support import ON_POLICY, small
from toy_envs import UNIT
from zoo.exploration.correlated_noise import correlated
from zoo.nn.heads import ActionHead
from zoo.onpolicy.noise import uniform_noise
from zoo.spaces.spaces import Spaces


class Repeats(gymnasium.Env):
    """The return is the share of actions that were nearly the same as the one before."""

    LENGTH = 6
    observation_space = UNIT

    def __init__(self, continuous=False):
        self.action_space = Box(-1, 1, (3,)) if continuous else Discrete(50)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.last = np.inf
        return np.zeros(UNIT.shape, np.float32), {}

    def step(self, action):
        reward = np.allclose(action, self.last, atol=1e-3) / (self.LENGTH - 1)
        self.time += 1
        self.last = np.array(action)
        return np.zeros(UNIT.shape, np.float32), reward, self.time == self.LENGTH, False, {}


def repeats_by_cycle(name, continuous=False, **settings):
    frozen = {"learning_rate": 0, "curiosity": 0, "scouting": 0, "evaluations": 0, "normalise_observations": False}
    # Each of the twenty cycles ends more episodes than `episode_return` remembers.
    sizes = {"num_envs": 128, "horizon": Repeats.LENGTH, "steps": 20 * 128 * Repeats.LENGTH, "minibatch": 768}
    agent = small(name, Repeats, {"continuous": continuous}, exploration_help="always", **frozen | sizes | settings)
    shares = []
    agent.train(callback=lambda cycle: shares.append(cycle.metrics["episode_return"]))
    return shares


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", ON_POLICY)
def test_actions_repeat_at_first_and_seldom_at_the_end(name, continuous):
    held = repeats_by_cycle(name, continuous, noise_hold=5)
    assert held[0] == pytest.approx(0.8, abs=0.08)
    assert held[-1] < 0.3
    assert max(repeats_by_cycle(name, continuous, noise_hold=1)) < 0.1


def test_noise_is_held_in_whole_episodes_too():
    assert repeats_by_cycle("ppo", noise_hold=5, collection="episodes")[0] > 0.6


def test_a_model_that_is_fine_tuned_does_not_hold_its_noise():
    small("ppo", Repeats, normalise_observations=False).save("start")
    assert max(repeats_by_cycle("ppo", noise_hold=5, start_from="start")) < 0.1


def test_correlated_noise_keeps_each_steps_probabilities_and_obeys_a_changing_mask():
    head = ActionHead(Spaces(UNIT, Discrete(3)))
    logits = torch.tensor([0.6, 0.3, 0.1]).log().expand(20_000, -1)
    noise = head.noise(next(correlated(uniform_noise(10, len(logits), head.size, logits.device), 4))[-1])
    actions = head.sample(logits, noise)
    assert (actions.long().flatten().bincount() / len(logits)).tolist() == pytest.approx([0.6, 0.3, 0.1], abs=0.02)
    masked = head.restrict(logits, torch.tensor([False, True, True]))
    assert head.sample(masked, noise).min() == 1


@pytest.mark.parametrize("hold", [1, 4])
def test_noise_is_redrawn_once_in_a_hold_within_a_block_and_between_two(hold):
    blocks = correlated(uniform_noise(3, 20_000, 2, torch.device("cpu")), hold)
    noise = torch.cat([next(blocks), next(blocks)])
    redrawn = (noise[1:] != noise[:-1]).any(-1).float().mean(1)
    assert redrawn.tolist() == pytest.approx([1 / hold] * 5, abs=0.02)


def test_noise_may_be_held_by_default_only_for_discrete_actions():
    assert zoo.make("epo", Repeats).settings.noise_hold > 1
    assert zoo.make("epo", Repeats, env_args={"continuous": True}).settings.noise_hold == 1
