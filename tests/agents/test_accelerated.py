"""Every agent learns and acts through the accelerator as it does in plain torch."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from support import AGENTS, ON_POLICY, same_weights, small
from zoo.accelerator import branches, runtime, step
from zoo.nn.layers import MLP

BRIEF = {"optimiser": "adam", "evaluations": 0, "score_episodes": 0}
"""Rounding alone can turn the first bases of SOAP."""


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch):
    monkeypatch.setattr(step, "WARM_UP", 0)


def after_training(name, **changes):
    agent = small(name, **BRIEF | changes)
    first = agent.weights()
    agent.train(256)
    return agent, torch.cat([(weight - first[key]).flatten() for key, weight in agent.policy.named_parameters()])


@pytest.mark.parametrize(("name", "changes"), [*((name, {}) for name in AGENTS), ("ppo", {"core": "gru"})])
def test_an_agent_is_wholly_accelerated_and_learns_what_it_does_in_torch(name, changes):
    agent, change = after_training(name, **changes)
    plain, plain_change = after_training(name, accelerate=False, **changes)
    assert agent.acceleration["learning"] == agent.acceleration["exploring"] == "accelerated"
    assert plain.acceleration["learning"] == "plain torch, because accelerate is off"
    assert (change - plain_change).norm() < 0.05 * plain_change.norm()


def test_a_second_core_does_not_change_the_weights(monkeypatch):
    monkeypatch.setattr(branches, "LEAST_GAIN", 50)
    agents, asked = [], []
    for cores in (1, 2):
        monkeypatch.setattr(runtime, "threads", lambda cores=cores: asked.append(cores) or cores)
        agents.append(after_training("sac")[0])
    assert same_weights(*agents) and set(asked) == {1, 2}
    assert agents[1].acceleration["learning"] == "accelerated"


@pytest.mark.parametrize("name", AGENTS)
def test_an_action_does_not_depend_on_how_many_came_before(name, monkeypatch):
    monkeypatch.setattr(step, "CHECK_EVERY", 3)
    agent = small(name)
    observation, _ = agent.make_env().reset(seed=0)
    actions = []
    for _ in range(8):
        agent.reset()
        torch.manual_seed(0)
        actions.append(agent.act(observation, deterministic=False))
    assert agent.acceleration == {"act": "accelerated"}
    assert all(np.array_equal(action, actions[0]) for action in actions)


CHANGES = {
    "hook": lambda policy, patch: policy.actor.output.register_forward_hook(lambda *given: given[-1] + 0.1),
    "layer without weights": lambda policy, patch: policy.actor.body.layers.append(nn.Hardtanh(0.5, 1)),
    "wrapped output": lambda policy, patch: setattr(
        policy.actor, "output", nn.Sequential(policy.actor.output, nn.Sigmoid())
    ),
    "other weights": lambda policy, patch: setattr(policy.actor.output.bias, "data", policy.actor.output.bias + 0.1),
    "weights in place": lambda policy, patch: policy.actor.output.bias.data.add_(0.1),
    "method": lambda policy, patch: setattr(policy, "outputs", lambda *given, f=policy.outputs: f(*given) + 0.1),
    "edited class": lambda policy, patch: patch.setattr(MLP, "forward", lambda *given, f=MLP.forward: f(*given).cos()),
}


@pytest.mark.parametrize("name", ON_POLICY)
@pytest.mark.parametrize("change", CHANGES)
def test_act_follows_a_change_to_the_policy_at_once(name, change, monkeypatch):
    agent = small(name, env_args={"continuous": True})
    observation, _ = agent.make_env().reset(seed=0)
    before = agent.act(observation)
    CHANGES[change](agent.policy, monkeypatch)
    in_torch = agent.act_batch([observation, observation])[0]
    assert not np.allclose(before, in_torch, atol=1e-5)
    for _ in range(5):
        assert np.allclose(agent.act(observation), in_torch, atol=1e-6)


def test_a_copied_agent_acts_with_its_own_weights():
    agent = small("ppo", env_args={"continuous": True})
    observation, _ = agent.make_env().reset(seed=0)
    before = agent.act(observation)
    other = copy.deepcopy(agent)
    other.policy.actor.output.bias.data.add_(0.1)
    assert np.array_equal(agent.act(observation), before)
    assert not np.allclose(other.act(observation), before)


def test_the_runtime_keeps_no_id_of_the_machine(tmp_path):
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    program = "from zoo.accelerator.runtime import onnx_runtime; onnx_runtime()"
    subprocess.run([sys.executable, "-c", program], env=variables | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.rglob("*"))
