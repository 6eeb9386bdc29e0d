"""A program gives what its torch code gives."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from zoo.accelerator import accelerated, checking, rules
from zoo.nn.layers import ACTIVATIONS, RecurrentCore
from zoo.nn.soap import OPTIMISERS

WIDTH = 6


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """Or a wrong program would give way to torch, and these tests would compare torch with itself."""
    monkeypatch.setattr(checking, "_agree", lambda *_: True)


class Activation(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.function = ACTIVATIONS[name]

    def forward(self, x):
        return self.function(x)


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.core = RecurrentCore(kind, WIDTH, WIDTH)

    def forward(self, x):
        steps = x.view(2, -1, WIDTH)
        first = torch.arange(steps[..., 0].numel()).view(2, -1) % 3 == 0
        return self.core(steps, first, x.new_zeros(steps.shape[1], self.core.state_size), 0)[..., :WIDTH].flatten(0, 1)


class Attention(nn.Module):
    def forward(self, x):
        return (x @ x.T).masked_fill(torch.ones(len(x), len(x), dtype=torch.bool).triu(1), -1e9).softmax(-1) @ x


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = nn.Conv2d(1, 1, 3, padding=1)

    def forward(self, x):
        return self.kernel(x[None, None])[0, 0]


LAYERS = st.one_of(
    st.sampled_from(list(ACTIVATIONS)).map(Activation),
    st.sampled_from(["gru", "lstm"]).map(Recurrent),
    st.builds(nn.Linear, st.just(WIDTH), st.just(WIDTH), st.booleans()),
    st.builds(nn.LayerNorm, st.just(WIDTH), elementwise_affine=st.booleans()),
    st.builds(nn.BatchNorm1d, st.just(WIDTH)),
    st.builds(nn.Dropout, st.just(0.3)),
    st.builds(Attention),
    st.builds(Convolution),
)
LOSSES = {
    "squared": functional.mse_loss,
    "huber": functional.huber_loss,
    "binary": lambda y, target: functional.binary_cross_entropy_with_logits(y, target.sigmoid()),
    "entropy": lambda y, target: -y.log_softmax(-1).gather(1, target.argmax(1, keepdim=True)).mean(),
    "clipped": lambda y, target: -torch.minimum(y.exp() * target, y.exp().clamp(0.8, 1.2) * target).mean(),
    "noisy": lambda y, target: (y[:, :3] + y[:, 3:].exp() * torch.randn_like(y[:, 3:])).tanh().var() + y[0, 1],
    "lowest": lambda y, target: torch.stack([y, target]).min(0).values.square().sum(-1).sqrt().mean(),
    "padded": lambda y, target: (functional.pad(y[1:], (0, 0, 0, 1)).cumsum(0) * target).abs().mean(),
}


class Learner:
    def __init__(self, network, loss, optimiser):
        self.network, self.loss = network, loss
        self.optimiser = OPTIMISERS[optimiser](network.parameters(), max_norm=1.0, weight_decay=0.1)

    def step(self, x, target, rate):
        loss = self.loss(self.network(x), target)
        return loss.detach(), self.optimiser.minimise(loss, rate)


@settings(max_examples=30)
@given(st.lists(LAYERS, max_size=3), st.sampled_from(list(LOSSES)), st.sampled_from(list(OPTIMISERS)))
def test_any_network_and_loss_take_the_same_step(layers, loss, optimiser):
    torch.manual_seed(0)
    ours = Learner(nn.Sequential(nn.Linear(3, WIDTH), *layers), LOSSES[loss], optimiser)
    step = accelerated(ours.step)
    for _ in range(8):
        step(torch.randn(8, 3), torch.randn(8, WIDTH), 0.01)
    theirs = Learner(copy.deepcopy(ours.network), ours.loss, optimiser)
    theirs.optimiser.load_state_dict(ours.optimiser.state_dict())
    batch = torch.randn(8, 3), torch.randn(8, WIDTH), 0.02
    results = [(torch.manual_seed(1), one(*batch))[1] for one in (step, theirs.step)]
    assert step.status.startswith("accelerated"), step.status
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(ours.optimiser.first, theirs.optimiser.first, rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(ours.network.state_dict(), theirs.network.state_dict(), rtol=0, atol=2e-3)


VIEWS = [
    lambda x: x,
    lambda x: x.movedim(0, -1),
    lambda x: x[1:] if len(x) > 1 else x,
    lambda x: x[..., ::2],
    lambda x: x[..., -1:],
    lambda x: x[-1] if x.ndim > 1 else x,
    lambda x: x[None],
    lambda x: x.diagonal(0, -1, -2) if x.ndim > 1 else x,
]
PATHS = st.lists(st.sampled_from(VIEWS), max_size=3)


def through(path, x):
    for view in path:
        x = view(x)
    return x


@given(st.lists(st.tuples(PATHS, PATHS), min_size=1, max_size=4), st.booleans())
def test_views_and_changes_in_place_mean_what_they_do_in_torch(edits, is_state):
    def edit(x, state):
        x = state.add_(x) if is_state else x + state
        seen = []
        for written, read in edits:
            earlier = through(read, x).clone()
            through(written, x).mul_(2).add_(1)
            seen += [earlier, through(read, x).expand(2, *earlier.shape) + 0]
        return seen

    ours, theirs = torch.zeros(3, 4, 5), torch.zeros(3, 4, 5)
    step = accelerated(lambda x: edit(x, ours))
    for _ in range(5):
        x = torch.randint(9, (3, 4, 5)).float()
        torch.testing.assert_close((step(x), ours), (edit(x, theirs), theirs))
    assert step.status == "accelerated"


POSITIVE = ("log", "log1p", "reciprocal", "rsqrt", "sqrt")
ANY = ("abs", "ceil", "cos", "erf", "exp", "floor", "neg", "round", "sign", "sin", "sigmoid", "std", "max", "argmin")
OPERATIONS = [
    *(lambda x, name=name: getattr(torch, name)(x.abs()) for name in POSITIVE),
    *(getattr(torch, name) for name in ANY),
    lambda x: (1e-7 * x).log1p() * 1e7,
    lambda x: (20 * x).sigmoid().log().clamp(min=-60),
    lambda x: (2**x, x**3, x.abs() ** 1.5, 1 - x, 1 / x, x.hypot(x.flip(0)), x.lerp(x.exp(), 0.3)),
    lambda x: ((x > 0).any(1), (x <= 0).all(), (x >= 0) | (x != x.round()), ~(x == x), torch.where(x < 0, x, 2)),
    lambda x: ((9 * x).long() % 4, (9 * x).long() > 0.5, (x > 0).sum(0), (x > 0) * x, (x > 0) + (x > 1)),
    lambda x: (x.amax(1), x.amin((0, 1)), x.norm(dim=0), x.var(1, correction=0), x.sum(1, keepdim=True), x @ x[0]),
    lambda x: (x[x.argmax(1)], x[:, x.argmax(1)], functional.embedding(x.argmax(0), x), x.index_select(1, x.argmax(0))),
    lambda x: (x.scatter(1, x.argmax(1, True), 5.0), x.scatter_add(1, (x > 0).long(), x), x.sort().values),
    lambda x: (torch.cat([x.long(), x, x[:0]]), torch.tensor([1.0, 2.0])[:, None, None] * x, x.double().mean()),
    lambda x: x.clone().index_put_((x.argmax(1)[:1],), x[:1]),
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_gives_what_it_does_in_torch(operation):
    step = accelerated(operation)
    for _ in range(5):
        x = torch.randn(4, 4)
        torch.testing.assert_close(step(x), operation(x), rtol=1e-4, atol=1e-5)
    assert step.status.startswith("accelerated"), step.status


def test_an_operation_without_a_rule_runs_in_torch_and_the_rest_does_not(monkeypatch):
    monkeypatch.delitem(rules.ELEMENTWISE, "tanh")
    step = accelerated(lambda x: (2 * x).tanh() + x)
    for _ in range(5):
        x = torch.randn(3)
        torch.testing.assert_close(step(x), (2 * x).tanh() + x)
    assert step.status == "accelerated, but for tanh"


def test_a_snapshot_keeps_its_weights_and_needs_no_torch():
    layer = nn.Linear(3, 2)
    step = accelerated(lambda inputs: {"y": layer(inputs["x"])})
    inputs = {"x": torch.ones(4, 3), "unused": torch.ones(1)}
    with torch.no_grad():
        for _ in range(3):
            assert step.snapshot(1, inputs) is None
            step(inputs)
        data = pickle.dumps(step.snapshot(1, inputs))
        expected = layer(2 * inputs["x"])[0].tolist()
        layer.weight.zero_()
    program = """if True:
        import numpy, pickle, sys
        result = pickle.loads(sys.stdin.buffer.read())({"x": numpy.full((4, 3), 2)})
        print(*result["y"][0], int("torch" in sys.modules))"""
    shown = subprocess.run([sys.executable, "-c", program], input=data, capture_output=True, check=True).stdout
    assert np.allclose(list(map(float, shown.split())), [*expected, 0], atol=1e-6)


def test_a_change_in_place_without_a_rule_leaves_a_clones_original_alone():
    def function(x):
        doubled = 2 * x
        return doubled.clone().atan_() + doubled

    step = accelerated(function)
    for _ in range(5):
        x = torch.randn(4)
        torch.testing.assert_close(step(x), function(x))
    assert step.status == "accelerated, but for atan_"
