"""Hindsight replay, and the random shifts of pictures."""

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv

import zoo
from support import probe, small, trained
from zoo.offpolicy.hindsight import GoalFunction
from zoo.offpolicy.shifts import shifted
from zoo.testing.probes import Bits

LEARNING = {"structure": "none", "steps": 8000, "hidden": (64,), "updates_per_step": 0.15, "gamma": 0.8}


class Costly(Bits):
    """Each step also costs something that `compute_reward` knows nothing of."""

    def judge(self, action):
        reward, *ends = super().judge(action)
        return reward - 0.25, *ends


def test_dqn_reaches_goals_that_it_finds_only_in_hindsight():
    assert probe("dqn", "Bits", {"bits": 8}, **LEARNING) > 0.8
    assert probe("dqn", "Bits", {"bits": 8}, hindsight=0, **LEARNING) < 0.3


@pytest.mark.slow
def test_sac_reaches_a_robots_goals_only_in_hindsight():
    settings = {"steps": 8000, "seed": 1, "evaluations": 0, "score_episodes": 20}
    aided, plain = (zoo.make("sac", "FetchReach-v4", hindsight=share, **settings).train() for share in (0.8, 0))
    assert aided.mean_reward > -5 > -20 > plain.mean_reward


@pytest.mark.parametrize("env", [Costly, lambda: SyncVectorEnv([Costly] * 8)], ids=["class", "vector"])
@pytest.mark.parametrize("length", [1, 3])
def test_a_relabelled_step_is_what_the_environment_would_have_given(env, length):
    agent = trained("dqn", env, hindsight=0.5, n_step=length, gamma=1, evaluations=0, score_episodes=0)
    batches = list(agent.transitions(30, length, agent.policy.network.encoder))
    for batch in batches:
        goal, reached = (batch.following[f"observation/{key}_goal"] for key in ("desired", "achieved"))
        is_met = (goal == reached).all(1)
        assert torch.equal(goal, batch.now["observation/desired_goal"]) and torch.equal(batch.discount == 0, is_met)
        steps_paid_for = (is_met.float() - batch.reward) / 0.25
        assert set(steps_paid_for.tolist()) <= set(range(1, length + 1))
    assert np.mean([(batch.discount == 0).float().mean() for batch in batches]) > 0.25


@pytest.mark.parametrize(
    ("method", "takes_batches"),
    [
        (lambda achieved, desired, _: np.abs(achieved - desired).sum(-1), True),
        (lambda achieved, desired, _: float(np.abs(achieved - desired).sum()), False),
        (lambda achieved, desired, _: sum(abs(achieved - desired)), False),
        (lambda achieved, desired, _: 0 if achieved[0] == desired[0] else abs(achieved - desired).sum(), False),
    ],
)
def test_a_reward_function_need_not_take_batches(method, takes_batches):
    function = GoalFunction(method)
    assert function(np.array([[1.0, 2, 3], [0, 0, 5]]), np.zeros((2, 3)) - 1, np.full(2, {})).tolist() == [9, 8]
    assert function.takes_batches == takes_batches


def test_hindsight_says_what_it_needs(monkeypatch):
    with pytest.raises(zoo.UsageError, match="achieved_goal and a desired_goal"):
        trained("dqn", hindsight=0.5)
    with pytest.warns(UserWarning, match="frame_stack=1"):
        trained("dqn", "Bits", frame_stack=2)
    monkeypatch.delattr(Bits, "compute_reward")
    with pytest.warns(UserWarning, match="no compute_reward"):
        trained("dqn", "Bits")


@pytest.mark.slow
def test_a_robot_of_gymnasium_robotics_gets_hindsight_by_itself():
    agent = small("sac", "FetchPush-v4", num_envs=1, steps=72, evaluations=0, score_episodes=0)
    agent.train()
    assert agent.hindsight.reward.takes_batches


@pytest.mark.parametrize("channels_last", [True, False])
def test_a_shift_moves_every_frame_of_a_stack_alike(channels_last):
    pictures = torch.zeros(300, 2, 3, 9, 11, dtype=torch.uint8)
    pictures[..., 4, 5] = 255
    moved = shifted(pictures.movedim(2, -1), True, 2).movedim(-1, 2) if channels_last else shifted(pictures, False, 2)
    assert torch.equal(moved, moved[:, :1, :1].expand_as(moved))
    places = {tuple(place) for place in moved[:, 0, 0].nonzero()[:, 1:].tolist()}
    assert places == {(row, column) for row in range(2, 7) for column in range(3, 8)}


@pytest.mark.slow
def test_sac_learns_from_pictures():
    view = {"pixels": True, "pixel_size": 12, "frame_stack": 1, "action_repeat": 1, "shift": 1}
    assert probe("sac", "Dot", learning_rate=2e-3, gamma=0.5, initial_temperature=0.01, **view) > 0.8
    assert probe("sac", "Dot", learning_rate=0, steps=300, **view) < 0.6
