"""An environment that may be a real device gets only the actions that a policy chose."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import zoo
from own_envs import Cue, learner


class Arm(Cue):
    action_space = Box(-1, 1, (1,))

    def __init__(self, sent=None):
        super().__init__()
        self.sent = [] if sent is None else sent

    def pay(self, action):
        self.sent.append(abs(float(action[0])))
        return 0.0


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.RecordEpisodeStatistics])
def test_one_that_exists_once_takes_no_step_but_those_of_the_episodes_played(wrap):
    arm = Arm()
    learner(wrap(arm)).save("model")
    tuned = learner(wrap(arm), start_from="model")
    assert not arm.sent
    for agent in (tuned, zoo.load("model", env=wrap(arm))):
        zoo.evaluate(agent, 2)
    assert len(arm.sent) == 16 and max(arm.sent) < 0.1  # A new policy's greedy actions are near 0.


def test_one_that_can_be_copied_gets_no_random_action_from_a_model():
    sent = []
    learner(Arm).save("model")
    zoo.evaluate(zoo.load("model", env=lambda: Arm(sent)), 3)
    zoo.evaluate(learner(lambda: Arm(sent), start_from="model"), 3)
    assert max(sent) < 0.1


class Coy(Cue):
    """Only a step shows its vector of rewards and its masks."""

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        return observation, np.array([reward, 0]), *ends, {"action_mask": np.array([True, True])}


def test_a_new_policy_still_finds_what_only_steps_show():
    agent = learner(Coy())
    assert agent.train().mean_reward == 4
    assert agent.spaces.masked and agent.spaces.reward_size == 2
    assert zoo.evaluate(zoo.load(agent.save("model"), env=Coy()), 3).mean_reward == 4


def test_sac_warms_up_on_one_that_exists_once_with_its_policy():
    def choose_zero(policy, inputs, decision):
        decision.actions.zero_()

    env = Arm()
    agent = learner(env, "sac", steps=64, score_episodes=0)
    agent.policy.register_forward_hook(choose_zero)
    agent.train(callback=lambda cycle: cycle.metrics["step"] < 24 or cycle.stop())
    assert len(env.sent) >= 24 and len(set(env.sent)) == 1
