import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import zoo
from support import same_weights, small
from zoo.nn import soap
from zoo.nn.optimiser import FlatAdam
from zoo.nn.soap import FlatSoap

SHAPES = {"matrix": (6, 12), "stack": (2, 3, 12), "kernel": (6, 3, 2, 2)}


def narrow_valley(shape):
    """A linear regression on inputs whose spread is 30 times less in some mixtures of them than in others."""
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(12, 12)).Q
    inputs = (torch.randn(200, 12) * torch.logspace(0, -1.5, 12)) @ mixing
    truth = torch.randn(6, 12)
    weight = nn.Parameter(torch.zeros(shape))
    return weight, lambda: (inputs @ (weight.view(6, 12) - truth).T).square().mean()


def final_loss(kind, shape, rate, steps=100):
    weight, loss = narrow_valley(shape)
    optimiser = kind([weight])
    for step in range(steps):
        optimiser.minimise(loss(), rate * (1 - step / steps))
    return loss().item()


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_it_descends_a_narrow_valley_that_adam_cannot_at_any_rate(shape):
    adams_best = min(final_loss(FlatAdam, shape, rate) for rate in (0.03, 0.1, 0.3, 1))
    assert final_loss(FlatSoap, shape, 0.3) < adams_best / 10


def test_vectors_and_very_wide_matrices_get_adams_steps(monkeypatch):
    monkeypatch.setattr(soap, "WIDEST", 5)
    for shape in [(72,), (6, 12)]:
        assert final_loss(FlatSoap, shape, 0.1, 20) == pytest.approx(final_loss(FlatAdam, shape, 0.1, 20), rel=1e-4)


def test_its_state_is_all_that_the_next_steps_depend_on():
    weight, loss = narrow_valley((6, 12))
    optimiser = FlatSoap([weight])
    for _ in range(10):
        optimiser.minimise(loss(), 0.1)
    other_weight, other_loss = narrow_valley((6, 12))
    other_weight.detach().copy_(weight)
    other = FlatSoap([other_weight])
    other.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    for _ in range(10):
        optimiser.minimise(loss(), 0.1)
        other.minimise(other_loss(), 0.1)
    assert torch.equal(weight, other_weight)


def test_a_forgotten_row_loses_its_momentum_and_the_others_keep_theirs():
    weight, loss = narrow_valley((6, 12))
    optimiser = FlatSoap([nn.Parameter(torch.zeros(1)), weight])
    for _ in range(5):
        optimiser.minimise(loss(), 0.1)

    def momentum():
        return optimiser.rotations[0].out_of_basis(optimiser.split(optimiser.first)[1])

    expected = momentum().index_fill(0, torch.tensor([2]), 0)
    optimiser.forget(weight, [2])
    torch.testing.assert_close(momentum(), expected)


def test_a_gradient_that_is_not_finite_reaches_the_weights_where_training_notices_it():
    weight, loss = narrow_valley((6, 12))
    FlatSoap([weight]).minimise(loss() * torch.nan, 0.1)
    assert weight.isnan().all()


def test_a_run_resumes_with_its_bases():
    agent = small("wm-ppo", optimiser="soap", evaluations=0, score_episodes=0)
    agent.train(out="run")
    resumed = zoo.resume("run", steps=agent.history.steps + 1, imports=["toy_envs"])
    bases = [run.optimisers["actor"].rotations[0].sides[0].basis for run in (agent, resumed)]
    assert same_weights(agent, resumed) and torch.equal(*bases)
    assert not torch.equal(bases[0], torch.eye(len(bases[0])))


def test_processes_that_found_different_bases_keep_the_same_weights():
    sent, barrier = {}, threading.Barrier(2, timeout=30)

    def train(rank):
        def mean(tensor):
            sent[rank] = tensor
            barrier.wait()
            result = (sent[0] + sent[1]) / 2
            barrier.wait()
            return result

        weight, loss = problems[rank]
        optimiser = FlatSoap([weight], team=SimpleNamespace(mean=mean))
        optimiser.rotations[0].right.covariance.add_(rank * 0.01)
        for _ in range(5):
            optimiser.minimise(loss(), 0.1)
        return weight

    problems = [narrow_valley((6, 12)) for _ in range(2)]
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(train, range(2))
    assert first.any() and torch.equal(first, second)
