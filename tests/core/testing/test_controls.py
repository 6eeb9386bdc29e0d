"""The contracts fail when an agent takes the shortcuts that they exist to catch."""

from functools import partial

import pytest
import torch
from torch.nn import functional

from support import SMALL
from zoo.agent import Agent
from zoo.nn.gradients import minimise
from zoo.nn.layers import MLP
from zoo.testing.learning_contract import LearningContract
from zoo.testing.policy_contract import PolicyContract
from zoo_agents.ppo.agent import PPO


class Contract(PolicyContract, LearningContract):
    agent = "ppo"
    settings = SMALL["ppo"]


def calls_forward_directly(self, features, condition=None):
    return self.layers[0].forward(features).relu()


def reads_the_weights(self, features, condition=None):
    return functional.linear(features, self.layers[0].weight, self.layers[0].bias).relu()


def caches_the_weights(self, features, condition=None):
    layer = self.layers[0]
    weight, bias = vars(self).setdefault("cached", (layer.weight, layer.bias))
    return functional.linear(features, weight, bias).relu()


def keeps_a_closure(self, features, condition=None):
    return vars(self).setdefault("closure", lambda inputs: self.layers[0](inputs))(features).relu()


def works_in_place(self, features, condition=None):
    return self.layers[0](features).relu_()


def rounds_to_float32(self, features, condition=None):
    return self.layers[0](features).relu().float()


@pytest.mark.parametrize(
    ("fault", "test", "message"),
    [
        (calls_forward_directly, "test_forward_hooks_fire_on_the_policy_and_on_every_layer_that_acts", "`forward`"),
        (reads_the_weights, "test_forward_hooks_fire_on_the_policy_and_on_every_layer_that_acts", "their weights"),
        (works_in_place, "test_backward_hooks_fire_and_leave_the_gradient_alone", "inplace"),
        (caches_the_weights, "test_assigned_weights_act", "not close"),
        (caches_the_weights, "test_functional_call_uses_the_weights_that_it_is_given", "not close"),
        (caches_the_weights, "test_func_grad_agrees_with_autograd", "not close"),
        (keeps_a_closure, "test_a_deep_copy_acts_alike_and_shares_nothing", "keys"),
        (rounds_to_float32, "test_it_moves_to_float64_and_back", "dtype"),
    ],
)
def test_a_faulty_layer_is_caught(monkeypatch, fault, test, message):
    monkeypatch.setattr(MLP, "forward", fault)
    with pytest.raises((AssertionError, RuntimeError), match=message):
        getattr(Contract(), test)()


@pytest.mark.parametrize(
    "test",
    [
        "test_a_loss_with_its_sign_flipped_moves_the_weights_the_other_way",
        "test_a_penalty_on_the_weights_lowers_each_of_them",
    ],
)
def test_a_second_copy_of_the_loss_is_caught(monkeypatch, test):
    def step_on_the_copy(self, batch, rates):
        return minimise(partial(PPO.loss, self), batch, self.optimisers, rates)

    monkeypatch.setattr(PPO, "gradient_step", step_on_the_copy)
    with pytest.raises(AssertionError, match="`loss`"):
        getattr(Contract(), test)()


def test_a_layer_that_only_acting_runs_is_caught(monkeypatch):
    def skips_it_in_learning(self, features, condition=None):
        layer = self.layers[0]
        return (layer[0] if isinstance(layer, torch.nn.Sequential) and torch.is_grad_enabled() else layer)(
            features
        ).relu()

    monkeypatch.setattr(MLP, "forward", skips_it_in_learning)
    with pytest.raises(AssertionError, match="skips a layer"):
        Contract().test_an_inserted_layer_without_weights_takes_part_in_learning()


def test_an_optimiser_left_with_the_old_parameters_is_caught(monkeypatch):
    monkeypatch.setattr(Agent, "_has_new_pieces", lambda self: False)
    with pytest.raises(AssertionError, match="changed no parameter"):
        Contract().test_assigned_weights_learn()
