"""The loss as written is the one that trains the weights."""

import pytest

from support import ON_POLICY, probe, same_weights, trained
from zoo.onpolicy.critic import CriticUpdate
from zoo.onpolicy.ppo import PPOUpdate
from zoo_agents.sac.agent import SAC


@pytest.mark.parametrize("name", ON_POLICY)
def test_a_policy_loss_with_its_sign_flipped_teaches_the_wrong_action(name, monkeypatch):
    loss = PPOUpdate.loss

    def flipped(*given):
        usual = loss(*given)
        return usual._replace(total=-usual.total)

    monkeypatch.setattr(PPOUpdate, "loss", flipped)
    assert probe(name, "Match", steps=4000, entropy=0, curiosity=0) < 0.2  # Chance scores 0.5.


@pytest.mark.parametrize(("name", "owner", "method"), [("ppo", CriticUpdate, "loss"), ("sac", SAC, "critic_loss")])
def test_a_changed_critic_loss_changes_the_weights(name, owner, method, monkeypatch):
    usual = trained(name)
    loss = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *given: -loss(*given))
    assert not same_weights(usual, trained(name))
