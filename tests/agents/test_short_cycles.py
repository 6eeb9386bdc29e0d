"""A cycle that the budget cuts short, and learning state that meets changed settings."""

import dataclasses

import numpy as np
import pytest
import torch

from support import AGENTS, metrics_of, small
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.batch import Batch

UNSCORED = {"evaluations": 0, "score_episodes": 0}


@pytest.mark.parametrize("name", AGENTS)
def test_calls_of_a_single_step_leave_the_weights_finite(name):
    agent = small(name, num_envs=1, **UNSCORED)
    for _ in range(4):
        agent.train(1)
    assert all(tensor.isfinite().all() for tensor in agent.weights().values())


@pytest.mark.parametrize(
    ("name", "changes"), [("ppo", {"curiosity": 0}), ("epo", {"curiosity": 0, "master": False}), ("wm-ppo", {})]
)
def test_a_short_cycle_trains_no_harder_for_each_step_than_a_whole_one(name, changes, monkeypatch):
    rates = []
    descend = FlatAdam.descend
    monkeypatch.setattr(FlatAdam, "descend", lambda *given: rates.append(given[-1]) or descend(*given))
    settings = {"horizon": 32, "minibatch": 128, "epochs": 4, "schedule": "constant"}
    moved = {}
    agent = small(name, **settings | UNSCORED | changes)
    agent.train(64 + 2 * 256 + 8, callback=lambda cycle: moved.update({cycle.metrics["step"]: sum(rates)}))
    whole, short = (np.diff(list(moved.values())) / np.diff(list(moved)))[-2:]
    assert 0.2 * whole < short < 1.1 * whole and np.diff(list(moved))[-1] == 8


@pytest.mark.parametrize(("steps", "sizes"), [(128, [64, 64]), (123, [64, 64]), (100, [50, 50]), (130, [65, 65])])
def test_minibatches_that_fall_a_little_short_are_filled_up_and_hold_every_step(steps, sizes):
    numbers = torch.arange(steps)
    fields = dict.fromkeys(("actions", "log_probs", "advantages", "entropy_weight", "returns"), numbers)
    pieces = list(Batch(inputs={}, memory={}, valid=None, values=None, **fields).minibatches(2, 64))
    assert list(map(len, pieces)) == sizes
    assert torch.equal(torch.cat([piece.actions for piece in pieces]).unique(), numbers)


def with_settings(agent, **changes):
    states = {name: part.state_dict() for name, part in agent.learning_state().items()}
    agent.settings = dataclasses.replace(agent.settings, **changes)
    agent.prepare()
    for name, part in agent.learning_state().items():
        part.load_state_dict(states[name])


def test_an_adaptive_rate_starts_again_from_a_new_learning_rate():
    agent = small("ppo", schedule="adaptive", epochs=1, **UNSCORED)
    agent.train()
    with_settings(agent, learning_rate=3e-5)
    assert metrics_of(agent)[0]["learning_rate"] == 3e-5


@pytest.mark.parametrize(("old", "new"), [("adam", "soap"), ("soap", "adam")])
def test_another_optimiser_starts_without_the_old_ones_moments(old, new):
    agent = small("ppo", optimiser=old, **UNSCORED)
    agent.train()
    with_settings(agent, optimiser=new)
    assert not torch.any(agent.optimisers["actor"].second)
