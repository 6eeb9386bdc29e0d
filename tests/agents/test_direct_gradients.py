"""The written-out gradients against autograd's, on the losses that define them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import ON_POLICY, metrics_of, small, trained
from zoo import losses
from zoo.nn.backpropagation import Backpropagation
from zoo.nn.layers import MLP, linear
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy import direct
from zoo_agents.sac.direct import DirectGradients

CONTINUOUS = {"env_args": {"continuous": True}}
# Steps this large take many ratios past the clip, and the means past their bounds.
BOLD = {"steps": 384, "epochs": 3, "learning_rate": 0.05, "clip": 0.05, "entropy": 0.1, "evaluations": 0}


@given(st.lists(st.integers(1, 9), min_size=2, max_size=5), st.integers(1, 7), st.sampled_from(["relu", "tanh"]))
def test_backpropagation_agrees_with_autograd_for_any_widths(widths, samples, activation):
    torch.manual_seed(0)
    first, *hidden, last = widths
    body = MLP(first, hidden, activation).double()
    output = linear(body.size, last).double()
    layers = Backpropagation(body, output)
    for parameter in layers.parameters:
        torch.nn.init.normal_(parameter)
    inputs, slopes = torch.randn(samples, first).double(), torch.randn(samples, last).double()
    expected = output(body(inputs))
    torch.testing.assert_close(layers.forward(inputs), expected)
    torch.testing.assert_close(layers.backward(slopes), list(torch.autograd.grad(expected, layers.parameters, slopes)))


@given(st.floats(-3, 3), st.floats(-5, 5), st.floats(0.01, 2))
def test_the_slopes_are_the_derivatives_of_their_losses(value, advantage, clip):
    point = torch.tensor([value], dtype=torch.float64, requires_grad=True)
    advantage = torch.tensor([advantage], dtype=torch.float64)
    (of_ppo,) = torch.autograd.grad(losses.ppo(point, advantage, clip), point)
    (of_bounds,) = torch.autograd.grad(losses.bounds_loss(point), point)
    torch.testing.assert_close(losses.ppo_slope(point.detach(), advantage, clip), of_ppo)
    torch.testing.assert_close(losses.bounds_slope(point.detach()), of_bounds)


def record_gradients(monkeypatch):
    seen = []
    descend = FlatAdam.descend

    def recording(optimiser, gradients, rate):
        seen.append([gradient.clone() for gradient in gradients])
        return descend(optimiser, gradients, rate)

    monkeypatch.setattr(FlatAdam, "descend", recording)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Actor and critic then learn in turn.
    return seen


def forbid_autograd(monkeypatch):
    monkeypatch.setattr(FlatAdam, "gradients", lambda *_: pytest.fail("It used autograd."))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in ON_POLICY),
        ("ppo", {"env": "Masked"}),
        ("ppo", {"env": "TwoRewards"}),
        ("ppo", {"activation": "tanh", "hidden": (8, 16), "slow_critic": 0.5}),
        ("ppo", CONTINUOUS | {"bounds_loss": 0.5, "learning_rate": 0.1}),
        ("epo", {"follower_entropy": 3, "critic_reads_gene": True}),
        ("epo", CONTINUOUS | {"follower_entropy": 3, "critic_reads_gene": False}),
    ],
)
def test_a_run_takes_the_steps_and_reports_the_figures_that_autograd_would(name, changes, monkeypatch):
    settings = BOLD | {"curiosity": 0, "scouting": 0, "optimiser": "adam"} | changes
    with monkeypatch.context() as patch:
        forbid_autograd(patch)
        gradients = record_gradients(patch)
        metrics = metrics_of(small(name, **settings))
    monkeypatch.setattr(direct, "_is_plain", lambda *_: False)
    expected_gradients = record_gradients(monkeypatch)
    expected = metrics_of(small(name, **settings))

    assert max(row["clip_fraction"] for row in metrics) > 0.1
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-2, atol=1e-3)
    for key in ("policy_loss", "kl", "entropy", "grad_norm"):
        assert [row[key] for row in metrics] == pytest.approx([row[key] for row in expected], rel=1e-2, abs=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"loss": "spo"},
        {"temperature": 2},
        {"activation": "silu"},
        {"precision": "bfloat16"},
        {"core": "gru"},
        {"shared_trunk": True},
        {"conditioning": "film"},
        {"learn_genes": True},
        {"gene_spread": 1},
        {"spr": 0.5},
        CONTINUOUS | {"head": "beta"},
        {"env": "Everything"},
    ],
    ids=str,
)
def test_any_other_actor_is_left_to_autograd(changes):
    assert trained("epo", steps=128, **changes).learner.direct_gradients() is None


@pytest.mark.parametrize(
    "changes",
    [{}, {"hidden": (8,), "critic_hidden": (8, 4, 16)}, {"minibatch": 1}, {"optimiser": "soap", "actor_every": 2}],
    ids=str,
)
def test_sac_takes_the_steps_and_reports_the_figures_that_autograd_would(changes, monkeypatch):
    def learned(patch):
        agent = trained("sac", **changes)
        with torch.no_grad():  # Some of the deviations then lie beyond their bounds.
            agent.policy.output.weight.mul_(300)
        gradients = record_gradients(patch)
        torch.manual_seed(0)
        return agent, gradients

    with monkeypatch.context() as patch:
        forbid_autograd(patch)
        agent, gradients = learned(patch)
        metrics = agent.learn(4, 1e-3)
    agent, expected_gradients = learned(monkeypatch)
    monkeypatch.setattr(DirectGradients, "if_possible", lambda *_: None)
    expected = agent.learn(4, 1e-3)

    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(metrics, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("changes", [{"crossq": True}, {"mean_clip": 2}, {"activation": "tanh"}], ids=str)
def test_any_other_sac_is_left_to_autograd(changes, monkeypatch):
    monkeypatch.setattr(DirectGradients, "__init__", lambda *_: pytest.fail("It used written-out gradients."))
    assert metrics_of(small("sac", **changes))[-1]["updates"]


def test_sac_leaves_a_frozen_layer_as_it_is():
    agent = small("sac")
    frozen = agent.policy.body.layers[0].requires_grad_(False).weight
    before, output_before = frozen.clone(), agent.policy.output.weight.clone()
    agent.train()
    assert torch.equal(frozen, before) and not torch.equal(agent.policy.output.weight, output_before)
