"""Variants of the loss, beyond what the contract suite shows for every agent."""

import pytest
import torch
from torch import nn

from support import AGENTS, ON_POLICY, metrics_of, probe, small, trained
from zoo.onpolicy.agent import ActorCriticAgent

UNSCORED = {"evaluations": 0, "score_episodes": 0}


def with_penalty(agent, penalty):
    usual = agent.loss
    agent.loss = lambda batch, metrics: usual(batch, metrics) + penalty(metrics)
    return agent


@pytest.mark.parametrize("name", ON_POLICY)
def test_a_loss_with_its_sign_flipped_teaches_the_wrong_action(name, monkeypatch):
    loss = ActorCriticAgent.loss
    monkeypatch.setattr(ActorCriticAgent, "loss", lambda *given: -loss(*given))
    assert probe(name, "Match", steps=4000, entropy=0, curiosity=0) < 0.2  # Chance scores 0.5.


@pytest.mark.parametrize("name", AGENTS)
def test_a_weight_that_a_variant_adds_to_the_policy_learns_and_its_metric_is_logged(name):
    agent = small(name, **UNSCORED)
    agent.policy.extra = nn.Parameter(torch.ones(3))

    def penalty(metrics):
        metrics["extra"] = agent.policy.extra
        return agent.policy.extra.square().sum()

    logged = [row["extra"] for row in metrics_of(with_penalty(agent, penalty)) if "extra" in row]
    assert 1 >= logged[0] > logged[-1] >= agent.policy.extra.max() - 1e-6


@pytest.mark.parametrize("changes", [{}, {"critic_epochs": 3}, {"critic_minibatch": 32}, {"stop_kl": 1e-12}], ids=str)
def test_a_penalty_reaches_the_critic_in_its_own_epochs_too(changes):
    agent = small("ppo", steps=128, normalise_observations=False, **UNSCORED, **changes)
    bias = agent.policy.critic.output.bias
    with_penalty(agent, lambda metrics: 1e6 * bias.sum()).train()
    steps = changes.get("critic_epochs", 2) * 128 // changes.get("critic_minibatch", 64)
    assert agent.optimisers["critic"].steps == steps
    assert bias.item() == pytest.approx(-steps * agent.settings.learning_rate, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "term", "owner"),
    [("ppo", "value_loss", "critic"), ("sac", "critic_loss", "critic"), ("dpi", "critic_loss", "value")],
)
def test_a_critic_learns_from_its_own_term_alone(name, term, owner):
    agent = trained(name, **UNSCORED)
    step, checked = agent.gradient_step, []

    def checking(batch, rates):
        loss = agent.loss(batch, metrics := {})
        weights = agent.optimisers[owner].parameters
        checked.append([torch.autograd.grad(part, weights, retain_graph=True) for part in (loss, metrics[term])])
        return step(batch, rates)

    agent.gradient_step = checking
    agent.train(64)
    torch.testing.assert_close(*checked[0])
