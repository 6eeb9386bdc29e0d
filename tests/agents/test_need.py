"""With exploration_help=when_needed, the help with exploring waits for evidence."""

import pytest
from gymnasium.spaces import Box

import zoo
from support import metrics_of, same_weights, small, trained
from toy_envs import CostlyLock
from zoo.testing import probes

HELP = {"exploration_help": "when_needed", "curiosity": 0.5, "noise_hold": 4, "entropy_floor": 0.75}
UNSCORED = {"evaluations": 0, "score_episodes": 0}


class Bills(probes.Probe):
    """Every step has a cost that depends on more than the action."""

    def judge(self, action):
        return -self.np_random.random() - (action != self.cue), False, self.t == 10


class Fuel(probes.Probe):
    """Its rewards take many values, but they are only a cost of moving."""

    action_space = Box(-1, 1, (1,))

    def judge(self, action):
        return -0.1 * float(action[0]) ** 2, False, self.t == 10


@pytest.mark.parametrize(
    ("env", "is_helped"), [(Bills, False), (probes.Match, False), (Fuel, True), (CostlyLock, True)]
)
def test_help_is_for_rare_prizes(env, is_helped):
    rows = metrics_of(small("ppo", env, learning_rate=1e-5, **HELP | UNSCORED))
    assert {row["exploration_help"] for row in rows} == {is_helped}


def test_it_begins_once_every_episode_earns_the_same():
    rows = metrics_of(small("ppo", probes.Match, learning_rate=0.03, steps=3000, **HELP | UNSCORED))
    assert (rows[0]["exploration_help"], rows[-1]["exploration_help"]) == (0, 1)


@pytest.mark.parametrize(("when", "is_same"), [("when_needed", True), ("always", False)])
def test_a_dense_cost_is_learned_as_without_any_help(when, is_same):
    helped = trained("ppo", Bills, **HELP | UNSCORED | {"exploration_help": when})
    assert same_weights(helped.weights(), trained("ppo", Bills, **UNSCORED).weights()) == is_same


def test_a_resumed_run_keeps_its_verdict():
    small("ppo", CostlyLock, **HELP | UNSCORED).train(out="run")
    resumed = zoo.resume("run", env=CostlyLock, steps=1000)
    resumed.begin_learning()
    assert resumed.aids["need"].is_lasting
