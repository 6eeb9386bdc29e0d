"""Whatever changes around a step, it goes on doing what its code says."""

import copy
import gc
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from zoo.accelerator import accelerated, plain, rules, step
from zoo.nn.gradients import stop_gradient
from zoo.nn.optimiser import FlatAdam

OFFSET = 0.0


class Learner:
    def __init__(self):
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
        self.optimiser = FlatAdam(self.network.parameters())
        self.options = SimpleNamespace(weight=1.0, targets=[0.0])
        self.scale = torch.ones(())

    def loss(self, x):
        return (self.options.weight * self.scale * self.network(x) - self.options.targets[0] - OFFSET).square().mean()

    def step(self, x, rate):
        loss = self.loss(x)
        self.optimiser.minimise(loss, rate)
        return loss.detach()


def losses(step, rows=5):
    return torch.stack([step(torch.full((rows, 2), 0.1 * call), 0.01 * (1 + call)) for call in range(8)])


CHANGES = {
    "a number": lambda one, patch: setattr(one.options, "weight", 3.0),
    "an item": lambda one, patch: one.options.targets.__setitem__(0, 2.0),
    "a global": lambda one, patch: patch.setitem(globals(), "OFFSET", 2.0),
    "a tensor": lambda one, patch: setattr(one, "scale", torch.tensor(3.0)),
    "a tensor's contents": lambda one, patch: one.scale.fill_(3),
    "a weight's memory": lambda one, patch: setattr(one.network[2].bias, "data", torch.ones(1)),
    "a frozen layer": lambda one, patch: one.network[0].requires_grad_(False),
    "an inserted layer": lambda one, patch: one.network.insert(1, nn.ReLU()),
    "a replaced layer": lambda one, patch: one.network.__setitem__(1, nn.Sigmoid()),
    "a method of the object": lambda one, patch: setattr(one, "loss", lambda x: -Learner.loss(one, x)),
    "a method of the class": lambda one, patch: patch.setattr(Learner, "loss", lambda self, x: self.network(x).sum()),
    "a hook": lambda one, patch: one.network[0].register_forward_hook(lambda layer, inputs, output: 2 * output),
    "a weight's hook": lambda one, patch: one.network[0].weight.register_hook(torch.neg),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_takes_effect_at_the_very_next_call(change, monkeypatch):
    ours, theirs, unchanged = Learner(), Learner(), Learner()
    quick = accelerated(ours.step)
    for one in (quick, theirs.step, unchanged.step):
        losses(one)
    assert quick.status == "accelerated"
    control = losses(unchanged.step)
    for one in (ours, theirs):
        change(one, monkeypatch)
    expected = losses(theirs.step)
    torch.testing.assert_close(losses(quick), expected, rtol=1e-3, atol=1e-6)
    assert not torch.allclose(expected, control, rtol=1e-2)


def test_what_garbage_collection_runs_is_no_part_of_a_step():
    times = []
    thresholds = gc.get_threshold()
    quick = accelerated(Learner().step)
    gc.callbacks.append(lambda phase, facts: times.append(time.time()))
    gc.set_threshold(1)
    try:
        collected = losses(quick)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert times and gc.isenabled()
    assert quick.status == "accelerated"
    assert torch.equal(collected, losses(accelerated(Learner().step)))


def test_other_shapes_and_copies_get_programs_of_their_own():
    ours, theirs = Learner(), Learner()
    ours.quick = accelerated(ours.step)
    for rows in (5, 3, 5):
        torch.testing.assert_close(losses(ours.quick, rows), losses(theirs.step, rows), rtol=1e-3, atol=1e-6)
    before = ours.network[0].weight.clone()
    losses(copy.deepcopy(ours).quick)
    assert torch.equal(before, ours.network[0].weight)


class Untidy:
    def __init__(self):
        self.count = 0
        self.log = []
        self.table = np.zeros(1)

    def counts(self, x):
        self.count += 1
        return x

    def logs(self, x):
        self.log.append(1)
        return x

    def prints(self, x):
        print("step")
        return x

    def branches(self, x):
        return x if x.sum() > 0 else -x

    def reads(self, x):
        return x * x.tolist()[0]

    def selects(self, x):
        return x[x > 0]

    def draws(self, x):
        return x * (random.random() < 2)

    def looks_at_the_clock(self, x):
        return x * (time.time() > 0)

    def reads_an_array(self, x):
        return x + float(self.table[0])

    def changes_its_argument(self, x):
        return x.add_(0)


@pytest.mark.parametrize("name", [name for name in vars(Untidy) if not name.startswith("_")])
def test_what_a_replay_would_not_repeat_stays_in_torch(name):
    quick = accelerated(getattr(Untidy(), name))
    for _ in range(10):
        assert quick(torch.ones(2)).tolist() == [1, 1]
    assert quick.status.startswith("plain torch") and "often enough" not in quick.status


def test_a_users_loss_may_stop_a_gradient():
    network = nn.Linear(2, 1)

    def slope(x):
        x = x.clone().requires_grad_()
        with stop_gradient(network):
            return torch.autograd.grad(network(x).sum(), x)[0]

    quick = accelerated(slope)
    for _ in range(10):
        torch.testing.assert_close(quick(torch.ones(2)), network.weight[0])
    assert quick.status == "accelerated"


def test_a_plain_method_runs_at_every_call_and_its_changes_are_seen():
    class Counter:
        calls = 0
        total = torch.zeros(())

        @plain
        def count(self):
            self.calls += 1
            self.total.mul_(self.calls % 3)

        def step(self, x):
            self.total.add_(x)
            self.count()
            return self.total + 0

    counter = Counter()
    quick = accelerated(counter.step)
    assert [int(quick(torch.tensor(1.0))) for _ in range(9)] == [1, 4, 0] * 3
    assert counter.calls == 9 and quick.status == "accelerated"


def test_a_wrong_program_is_never_used(monkeypatch):
    monkeypatch.setitem(rules.ELEMENTWISE, "tanh_backward", lambda gradient, y: gradient)
    ours, theirs = Learner(), Learner()
    quick = accelerated(ours.step)
    for _ in range(3):
        torch.testing.assert_close(losses(quick), losses(theirs.step))
    assert "other results" in quick.status


def test_a_change_that_no_guard_sees_is_found_by_a_later_check(monkeypatch):
    monkeypatch.setattr(step, "CHECK_EVERY", 5)
    quick = accelerated(lambda x: torch.tanh(x))
    x = torch.ones(1)
    assert all(quick(x) < 1 for _ in range(4))
    monkeypatch.setattr(torch, "tanh", torch.exp)
    assert [bool(quick(x) > 2) for _ in range(8)][-3:] == [True] * 3


def test_it_can_be_turned_off():
    quick = accelerated(Learner().step, is_on=False)
    assert torch.equal(losses(quick), losses(Learner().step)) and "off" in quick.status
