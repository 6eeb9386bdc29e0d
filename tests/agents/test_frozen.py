"""Nothing that learning does may change a frozen weight. The contract suite has the plain case for every agent."""

import pytest
import torch
from torch import nn

import zoo
from support import same_weights, small
from zoo.nn.soap import OPTIMISERS

UNSCORED = {"steps": 640, "evaluations": 0, "score_episodes": 0}
CONTINUOUS = {"env_args": {"continuous": True}}
EVOLVING = {"evolve_every": 1, "evolve_pairs": 2}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("ppo", {"optimiser": "soap", "weight_decay": 0.5}),
        ("ppo", CONTINUOUS | {"curiosity": 1, "curiosity_until": 1, "entropy": 0, "learning_rate": 0.3}),
        ("epo", {"shrink_every": 1, "learn_genes": True, "diversity": 1, "spr": 1}),
        ("wm-ppo", EVOLVING | {"optimiser": "adopt_atan2", "averaging": 0.9, "copy_back_every": 2}),
        ("sac", {"optimiser": "soap", "crossq": True}),
        ("dqn", {"optimiser": "soap"}),
        ("dpi", {"optimiser": "soap"}),
    ],
)
def test_weights_that_a_callback_freezes_stay_as_they_are(name, changes):
    agent = small(name, **UNSCORED | changes)
    learning = {key: weight for key, weight in agent.policy.named_parameters() if weight.requires_grad}
    frozen = {}

    def freeze(cycle):
        if cycle.metrics["step"] >= 128 and not frozen:
            for key, weight in learning.items():
                frozen[key] = weight.requires_grad_(False).clone()

    agent.train(callback=freeze)
    assert frozen and same_weights(frozen, learning)


@pytest.mark.parametrize("kind", OPTIMISERS)
def test_a_thawed_weight_learns_as_if_the_optimiser_were_new(kind):
    torch.manual_seed(0)
    network, twin = (nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2)) for _ in range(2))
    inputs = torch.randn(8, 3)

    def fit(network, optimiser):
        for _ in range(10):
            optimiser.minimise(network(inputs).square().mean(), 0.01)

    network[0].requires_grad_(False)
    optimiser = OPTIMISERS[kind](network.parameters())
    fit(network, optimiser)
    twin.load_state_dict(network.state_dict())
    network[0].requires_grad_(True)
    fit(network, optimiser)
    fit(twin, OPTIMISERS[kind](twin.parameters()))
    assert same_weights(dict(network.state_dict()), dict(twin.state_dict()))


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_a_run_with_a_frozen_layer_resumes_with_its_moments(optimiser):
    agent = small("ppo", optimiser=optimiser, **UNSCORED)
    agent.policy.actor.body.requires_grad_(False)
    agent.train(out="run")
    resumed = zoo.resume("run", steps=agent.history.steps + 256)
    assert resumed.optimisers["actor"].steps == agent.optimisers["actor"].steps
    assert torch.equal(resumed.optimisers["actor"].second, agent.optimisers["actor"].second)
    resumed.policy.actor.body.requires_grad_(False)
    resumed.train()
    assert torch.equal(resumed.policy.actor.body.layers[0].weight, agent.policy.actor.body.layers[0].weight)
    assert not torch.equal(resumed.policy.actor.output.weight, agent.policy.actor.output.weight)


def test_a_layer_that_is_added_between_calls_learns():
    agent = small("ppo", **UNSCORED)
    agent.train()
    added = nn.Linear(16, 16)
    before = added.weight.clone()
    agent.policy.actor.body.layers.append(added)
    agent.train()
    assert not torch.equal(added.weight, before)
