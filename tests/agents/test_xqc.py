import threading
import time

import gymnasium
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import zoo
from structured_envs import Cheapest
from support import metrics_of, probe, same_weights, small, trained
from zoo.offpolicy import waiting
from zoo.offpolicy.transitions import PLACE
from zoo.policy import FIRST
from zoo.testing import probes
from zoo_agents.xqc.categorical import projected
from zoo_agents.xqc.networks import BATCH_EPSILON, MOMENTUM, BatchNorm

NO_SCORES = {"evaluations": 0, "score_episodes": 0}


def test_a_return_is_shared_between_its_two_atoms_or_clipped():
    result = projected(torch.tensor([[0.5, 0.25, 0.25]]), torch.tensor([[-1.0, 9, -5]]))
    assert result[0].tolist() == pytest.approx([0.35, 0.4, 0.25])


@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(-5, 5)), min_size=2, max_size=20))
def test_projecting_keeps_the_mass_and_the_mean(pairs):
    logits, returns = torch.tensor(pairs).T
    result = projected(logits.softmax(0)[None], returns[None])[0]
    assert result.min() >= -1e-6 and result.sum() == pytest.approx(1, abs=1e-5)
    assert result @ torch.linspace(-5, 5, len(pairs)) == pytest.approx(float(logits.softmax(0) @ returns), abs=1e-4)


def test_its_batch_norm_agrees_with_torchs():
    ours, theirs = BatchNorm(3), nn.BatchNorm1d(3, BATCH_EPSILON, MOMENTUM)
    values = torch.randn(4000, 3) * 2 + 1
    torch.testing.assert_close(ours(values, by_batch=True), theirs(values), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours(values, by_batch=False), theirs.eval()(values), atol=1e-4, rtol=1e-4)


def test_hidden_units_keep_weights_of_length_one():
    policy = trained("xqc", "Aim", learning_rate=0.1, **NO_SCORES).policy
    for tower in (policy.actor, *policy.critics.towers):
        assert tower.layers[0].weight.norm(dim=1).tolist() == pytest.approx([1] * 16, abs=1e-5)


def test_it_learns_discrete_and_continuous_actions_at_any_scale():
    assert probe("xqc", "Match", {"scale": 1e-5, "start": 3}) > 0.95 > 0.7 > probe("xqc", "Match", {"blind": True})
    assert probe("xqc", "Aim") > 0.8 > 0.1 > probe("xqc", "Aim", learning_rate=0, steps=300)
    assert (probe("xqc", "Patience", n_step=1), probe("xqc", "Patience", gamma=0.3)) == (1, 0.5)


@pytest.mark.parametrize("core", ["none", "gru"])
def test_it_obeys_masks_and_learns_with_them(core):
    assert probe("xqc", "Masked", n_step=1, core=core, core_size=8, sequence_length=4) > 0.9


@pytest.mark.parametrize("core", ["gru", "none"])
def test_memory_carries_a_cue(core):
    score = probe("xqc", "Recall", {"delay": 3}, core=core, core_size=16, sequence_length=8, steps=3000)
    assert score > 0.95 if core == "gru" else score < 0.7


@pytest.mark.slow
def test_it_learns_to_pick_a_row():
    settings = {"hidden": (32,), "minibatch": 64, "updates_per_step": 0.5, "evaluations": 0, "seed": 1}
    assert zoo.make("xqc", Cheapest, **settings).train(2500).mean_reward > 0.8


@pytest.mark.slow
def test_hindsight_helps_it():
    learning = {"steps": 6000, "hidden": (64, 64), "learning_rate": 3e-3}
    assert (
        probe("xqc", "Bits", {"bits": 12}, **learning)
        > 0.7
        > 0.3
        > probe("xqc", "Bits", {"bits": 12}, hindsight=0, **learning)
    )


def test_transitions_in_sequences_lead_on_within_their_episodes():
    agent = trained("xqc", "Counting", core="gru", core_size=4, **NO_SCORES)
    for batch in agent.transitions(20, 2, agent.policy.encoder, 5):
        seen = batch.now["observation"].flatten(0, 1)
        now, following = seen[batch.now[PLACE][:, 0]], seen[batch.following[PLACE][:, 0]]
        steps = following[:, 0] - now[:, 0]
        assert torch.equal(following[:, 1], now[:, 1]) and set(steps.tolist()) <= {1, 2}
        assert torch.allclose(batch.reward, now[:, 0] + 1 + (steps == 2) * agent.gamma * (now[:, 0] + 2))
        assert torch.equal(batch.now[FIRST].flatten()[batch.now[PLACE][:, 0]], now[:, 0] == 0)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("terminates", "low", "high"), [(False, 4.3, 5.5), (True, 0.8, 1.2)])
def test_it_bootstraps_at_a_time_limit_and_not_at_a_termination(terminates, low, high, continuous):
    """Reward 1 for ever is worth 5 at γ = 0.8, which is more than any episode of two steps earns."""
    settings = {"gamma": 0.8, "steps": 2000, "learning_rate": 0.05, "target_decay": 0.7, "updates_per_step": 0.25}
    arguments = {"terminates": terminates, "length": 1 if terminates else 2, "continuous": continuous}
    rows = metrics_of(small("xqc", "Steady", arguments, **settings))
    assert low < [row["value"] for row in rows if "value" in row][-1] < high


def test_the_discount_follows_the_episodes_and_a_short_run_takes_more_updates():
    def last(length, steps, **settings):
        agent = small("xqc", "Steady", {"length": length}, num_envs=1, steps=steps, **settings, **NO_SCORES)
        return metrics_of(agent)[-2]

    assert [last(length, 300, gamma="auto")["gamma"] for length in (5, 200)] == pytest.approx([0.95, 0.975])
    settings = zoo.make("xqc", "Pendulum-v1").settings
    assert settings.updates_for(5000, is_discrete=False) > 1 > settings.updates_for(500_000, is_discrete=False)
    assert last(5, 120, updates_per_step="auto")["updates"] == 4 * 8


class Slow(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


def test_it_learns_while_a_slow_simulator_steps_and_to_the_same_weights(monkeypatch):
    def run():
        agent = small("xqc", probes.Wander, wrappers=[Slow], steps=200, updates_per_step=1, **NO_SCORES)
        threads = set()
        agent.policy.critics.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
        agent.train()
        return agent.weights(), threads

    weights, threads = run()
    assert threading.main_thread() not in threads
    monkeypatch.setattr(waiting, "SLOW_STEP_SECONDS", 1)
    in_turn, threads = run()
    assert threads == {threading.main_thread()} and same_weights(weights, in_turn)


def test_it_refuses_what_it_cannot_learn():
    with pytest.raises(zoo.UsageError, match="Use ppo"):
        small("xqc", "Everything")
    with pytest.raises(zoo.UsageError, match="hindsight"):
        small("xqc", "Bits", core="gru")
