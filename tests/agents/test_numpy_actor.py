"""The NumPy actor against `explore`, which defines it."""

import pytest
import torch
from torch import nn

from support import ON_POLICY, small, trained
from zoo.nn.layers import MLP
from zoo.onpolicy import agent as on_policy
from zoo.onpolicy.noise import WithNoise
from zoo.onpolicy.numpy_actor import NumpyActor
from zoo.policy import JOB

CONTINUOUS = {"env_args": {"continuous": True}}
BRIEF = {"steps": 256, "learning_rate": 0.03, "evaluations": 0, "score_episodes": 0}


@pytest.mark.parametrize("name", ON_POLICY)
@pytest.mark.parametrize(
    "changes", [{}, {"activation": "tanh", "hidden": [5, 3, 4]}, CONTINUOUS, {"hidden": [128, 128]}]
)
def test_it_decides_as_the_policy_does_with_the_same_noise(name, changes):
    policy = trained(name, **BRIEF | changes).policy
    ((key, (shape, _)),) = policy.spaces.layout().items()
    blocks = list(torch.rand(2, 3, 40, policy.head.size))
    assert NumpyActor.suits(policy, 40)
    quick = NumpyActor(policy, iter(blocks))
    usual = WithNoise(policy.explore, iter(blocks))
    for scale in (0, 0.1, 1, 10, 1e6, 1):  # Large observations are clipped.
        inputs = {key: scale * torch.randn(40, *shape), JOB: torch.arange(40)}
        torch.testing.assert_close(quick(inputs, {}), usual(inputs, {}), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "is_used"),
    [
        ({}, True),
        ({"env": "Everything"}, False),
        ({"env": "Masked"}, False),
        ({"core": "gru", "core_size": 4}, False),
        ({"gene_spread": 1}, False),
        ({"conditioning": "film"}, False),
        ({"activation": "elu"}, False),
        ({"temperature": 2}, False),
        ({"normalise_observations": False}, False),
        ({"hidden": [128, 128], "num_envs": 24}, True),
        ({"hidden": [512, 1024]}, False),
        ({"collection": "episodes"}, False),
        ({"num_envs": 1, "population": 4}, False),
        ({"head": "beta", **CONTINUOUS}, False),
    ],
)
def test_it_acts_only_for_the_policies_that_it_can_stand_for(changes, is_used, monkeypatch):
    made = []

    class Noted(NumpyActor):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self)

    monkeypatch.setattr(on_policy, "NumpyActor", Noted)
    trained("epo", **BRIEF | changes)
    assert bool(made) == is_used


def subclassed(module):
    module.__class__ = type("Mine", (type(module),), {"__module__": __name__})


CHANGES = {
    "hook": lambda policy, patch: policy.actor.output.register_forward_hook(lambda *_: None),
    "layer without weights": lambda policy, patch: policy.actor.body.layers.append(nn.Hardtanh(0, 1e3)),
    "wrapped output": lambda policy, patch: setattr(policy.actor, "output", nn.Sequential(policy.actor.output)),
    "no bias": lambda policy, patch: setattr(policy.actor.output, "bias", None),
    "parametrised": lambda policy, patch: nn.utils.parametrizations.weight_norm(policy.actor.output),
    "policy's class": lambda policy, patch: subclassed(policy),
    "network's class": lambda policy, patch: subclassed(policy.actor),
    "distribution's class": lambda policy, patch: subclassed(policy.head.parts[0]),
    "method": lambda policy, patch: setattr(policy, "explore", policy.explore),
    "edited class": lambda policy, patch: patch.setattr(MLP, "forward", lambda *given, f=MLP.forward: f(*given).sin()),
}


@pytest.mark.parametrize("name", ON_POLICY)
@pytest.mark.parametrize("change", CHANGES)
def test_a_policy_that_the_user_has_changed_acts_in_torch(name, change, monkeypatch):
    policy = small(name).policy
    assert NumpyActor.suits(policy, 4)
    CHANGES[change](policy, monkeypatch)
    assert not NumpyActor.suits(policy, 4)
