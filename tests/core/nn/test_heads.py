import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions

from toy_envs import UNIT, Everything
from zoo.nn.heads import ActionHead
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.spaces import Spaces

SPACES = [
    Discrete(3, start=-5), MultiDiscrete([[2, 3], [4, 1]], start=[[1, 0], [0, -2]]), MultiBinary((2, 2)),
    Box(np.float32([0, -np.inf, 5, -np.inf]), np.float32([0.1, np.inf, np.inf, -3])), Box(-3, 9, (2, 3), np.int8),
    Box(0, 1, (), np.float64), Box(-3e38, 3e38, (1,)), Everything().action_space,
]  # fmt: skip


def head(space, **options):
    return ActionHead(Spaces(UNIT, space), **options)


@given(st.sampled_from(SPACES), st.sampled_from([0.0, 1.0, 1e4]), st.booleans())
def test_every_action_lies_in_its_space(space, size, greedy):
    chooser = head(space)
    rows = chooser.choose(size * torch.randn(8, chooser.size), greedy).detach().numpy()
    assert all(space.contains(action) for action in ActionDecoder(Spaces(UNIT, space)).each(rows))


@pytest.mark.parametrize("space", SPACES)
def test_spaces_survive_json(space):
    assert Spaces.from_json(Spaces(space, space).to_json()) == Spaces(space, space)


def test_scores_agree_with_torch_distributions():
    mixed = head(Tuple([Discrete(3), MultiBinary(2), Box(-1, 1, (2,))]), initial_std=0.5)
    outputs = torch.randn(6, 7)
    actions = mixed.choose(outputs, False)
    parts = [
        (distributions.Categorical(logits=outputs[:, None, :3]), actions[:, :1]),
        (distributions.Bernoulli(logits=outputs[:, 3:5]), actions[:, 1:3]),
        (distributions.Normal(outputs[:, 5:], 0.5), actions[:, 3:]),
    ]
    log_prob, entropy = mixed.score(outputs, actions)
    torch.testing.assert_close(log_prob, sum(part.log_prob(taken).sum(-1) for part, taken in parts))
    torch.testing.assert_close(entropy, sum(part.entropy().sum(-1) for part, _ in parts))


@pytest.mark.parametrize("temperature", [1, 3])
@pytest.mark.parametrize(
    ("space", "kind"), [(Discrete(4), "gaussian"), (UNIT, "gaussian"), (UNIT, "state_gaussian"), (UNIT, "beta")]
)
def test_samples_come_from_the_distribution_that_scores_them(space, kind, temperature):
    chooser = head(space, continuous=kind, temperature=temperature, initial_std=0.3)
    outputs = torch.randn(chooser.size).expand(20_000, -1)
    with torch.no_grad():
        log_prob, entropy = chooser.score(outputs, chooser.choose(outputs, False))
    assert float(-log_prob.mean()) == pytest.approx(float(entropy[0]), abs=0.03)


@pytest.mark.parametrize("temperature", [1, 3])
@pytest.mark.parametrize("kind", ["gaussian", "state_gaussian", "beta"])
def test_given_noise_makes_the_same_distribution_as_fresh_noise(kind, temperature):
    chooser = head(Tuple([Discrete(3), MultiBinary(2), UNIT]), continuous=kind, temperature=temperature)
    outputs = torch.randn(chooser.size).expand(40_000, -1)
    with torch.no_grad():
        given, fresh = chooser.sample(outputs, chooser.noise(torch.rand_like(outputs))), chooser.choose(outputs, False)
    torch.testing.assert_close(torch.std_mean(given, 0), torch.std_mean(fresh, 0), atol=0.04, rtol=0.02)


def test_the_beta_head_is_unimodal_and_greedy_at_its_mean():
    beta = head(UNIT, continuous="beta")
    outputs, grid = torch.tensor([[1.0, -20.0]]), torch.linspace(-0.999, 0.999, 2000)[:, None]
    density = beta.score(outputs.expand(2000, -1), grid)[0].exp()
    assert float(torch.trapezoid(density * grid[:, 0], grid[:, 0])) == pytest.approx(
        float(beta.choose(outputs, True)), abs=0.01
    )
    assert float(density.max()) < 10 and float(density[0]) < 1e-3


def test_illegal_actions_get_no_probability_and_add_no_entropy():
    masked, mask = head(Discrete(4)), torch.tensor([[False, True, False, True]]).expand(500, -1)
    outputs = masked.restrict(torch.tensor([[50.0, 0, 50, 0]]).expand(500, -1), mask)
    actions = masked.choose(outputs, False)
    assert set(actions.flatten().tolist()) == {1, 3}
    assert float(masked.score(outputs, actions)[1][0]) == pytest.approx(np.log(2))
