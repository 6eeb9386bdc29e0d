"""The NumPy actor against `explore`, which defines it."""

import pytest
import torch

from support import ON_POLICY, small, trained
from zoo.onpolicy import agent as on_policy
from zoo.onpolicy.held_noise import WithNoise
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


@pytest.mark.parametrize(("name", "member"), [("ppo", 0), ("epo", 0), ("epo", 3)])
@pytest.mark.parametrize("changes", [{}, CONTINUOUS])
def test_the_greedy_one_decides_as_the_chosen_member_does(name, member, changes):
    agent = trained(name, **BRIEF | changes)
    agent.policy.select(member)
    inputs = {"observation": 3 * torch.randn(40, 2), JOB: torch.arange(40)}
    quick = NumpyActor.decision(*agent.greedy_pilot(40)({"observation": inputs["observation"].numpy()}, 0))
    usual = agent.policy(inputs, {})
    torch.testing.assert_close((quick.actions, quick.notes["outputs"]), (usual.actions, usual.notes["outputs"]))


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


def test_a_users_hook_keeps_the_policy_in_torch():
    policy = small("ppo").policy
    policy.actor.output.register_forward_hook(lambda *_: None)
    assert not NumpyActor.suits(policy, 4)
