import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from zoo import losses
from zoo.nn.normalisers import RunningMoments
from zoo.nn.optimiser import EPSILON, FlatAdam
from zoo.nn.values import HistogramValue
from zoo.onpolicy.ppo import adapted_rate
from zoo.returns import discounted_sums, episode_totals, gae

NO, YES = False, True
numbers = st.floats(-100, 100)


def test_gae_on_worked_values():
    # The second step times out and still bootstraps; the fourth terminates and does not.
    rewards, values, next_values = tensor([1.0, 2, 3, 4]), tensor([2.0, 4, 2, 6]), tensor([4.0, 10, 6, 99])
    terminated, ended = tensor([NO, NO, NO, YES]), tensor([NO, YES, NO, YES])
    assert gae(rewards, values, next_values, terminated, ended, 0.5, 0.5).tolist() == [1.75, 3, 3.5, -2]


@given(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=20), st.floats(0, 1))
def test_gae_with_lambda_one_is_the_return_minus_the_value(steps, gamma):
    rewards, values = tensor(steps, dtype=torch.float64).T
    last = torch.arange(len(steps)) == len(steps) - 1
    advantages = gae(rewards, values, values.roll(-1), last, last, gamma, 1.0)
    assert advantages[0] + values[0] == pytest.approx(np.polyval(rewards.flip(0).numpy(), gamma), abs=1e-2)


@given(st.lists(st.tuples(numbers, st.booleans()), min_size=1, max_size=70), st.floats(0, 1, width=32))
def test_a_sum_is_the_polynomial_of_the_rest_of_its_episode(steps, discount):
    rewards, ended = map(np.array, zip(*steps, strict=True))
    episodes = np.split(rewards, ended.nonzero()[0] + 1)
    wanted = [np.polyval(episode[step:][::-1], discount) for episode in episodes for step in range(len(episode))]
    assert discounted_sums(tensor(rewards), tensor(ended), discount).tolist() == pytest.approx(wanted, abs=1e-6)


def test_sums_stop_at_episode_ends():
    rewards, ended = tensor([1.0, 2, 4, 8, 16]), tensor([NO, YES, NO, NO, YES])
    assert discounted_sums(rewards, ended, 0.5).tolist() == [2, 2, 12, 16, 16]
    assert episode_totals(rewards, ended).tolist() == [3, 3, 28, 28, 28]


@pytest.mark.parametrize(
    ("name", "ratio", "advantage", "expected"),
    [
        ("ppo", 1.5, 2, -2.4), ("ppo", 1.5, -2, 3.0), ("ppo", 0.5, 2, -1.0), ("ppo", 0.5, -2, 1.6),
        ("ppo", 1.1, 2, -2.2),
        ("smooth", 1.2, 1, -1.15232), ("smooth", 1.2, -1, 1.2), ("spo", 1.2, 2, -2.2), ("spo", 0.6, -1, 1.0),
        ("a2c", math.e, 3, -3.0),
    ],
)  # fmt: skip
def test_policy_losses_on_worked_values(name, ratio, advantage, expected):
    loss = losses.POLICY_LOSSES[name](tensor(ratio).log(), tensor(float(advantage)), 0.2)
    assert float(loss) == pytest.approx(expected, abs=1e-4)


@given(st.sampled_from(list(losses.POLICY_LOSSES.values())), numbers)
def test_every_policy_loss_starts_as_the_policy_gradient(loss, advantage):
    log_ratio = torch.zeros((), requires_grad=True)
    loss(log_ratio, tensor(advantage), 0.2).backward()
    assert float(log_ratio.grad) == pytest.approx(-advantage, abs=1e-4)


@pytest.mark.parametrize(("advantage", "best"), [(3.0, 1.2), (-0.1, 0.8)])
def test_spo_is_least_at_the_edge_of_the_clip(advantage, best):
    ratios = torch.linspace(0.5, 1.5, 101)
    assert float(ratios[losses.spo(ratios.log(), tensor(advantage), 0.2).argmin()]) == pytest.approx(best)


def test_approximate_kl_averages_to_the_true_kl():
    old, new = tensor([0.5, 0.3, 0.2]), tensor([0.2, 0.2, 0.6])
    exact = torch.distributions.kl_divergence(*map(torch.distributions.Categorical, (old, new)))
    assert float(old @ losses.approximate_kl((new / old).log())) == pytest.approx(float(exact), abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "new", "target", "expected"),
    [
        ("classic", 2.0, 3.0, 4.0), ("classic", 0.5, 3.0, 6.25), ("classic", -2.0, 3.0, 25.0),
        ("improved", 2.0, 3.0, 0.0), ("improved", -2.0, -3.0, 0.0), ("improved", 0.5, 3.0, 0.25),
        ("improved", 4.0, 3.0, 1.0),
    ],
)  # fmt: skip
def test_value_clips_on_worked_values(kind, new, target, expected):
    loss = losses.VALUE_CLIPS[kind](lambda aim: (new - aim) ** 2, tensor(new), tensor(0.0), tensor(target), 1.0)
    assert float(loss) == expected


def test_bounds_loss_and_explained_variance():
    assert losses.bounds_loss(tensor([[1.0, -1.1], [2.1, -3.1]])).tolist() == pytest.approx([0, 5])
    targets = tensor([1.0, 2, 6])
    assert [float(losses.explained_variance(values, targets)) for values in (targets + 3, 0 * targets)] == [1, 0]


def test_the_adaptive_rate_moves_against_kl_within_its_limits():
    assert [adapted_rate(3e-3, kl, 0.008) for kl in (0.02, 0.008, 0.001)] == pytest.approx([2e-3, 3e-3, 4.5e-3])
    assert (adapted_rate(1e-2, 0, 0.008), adapted_rate(1e-6, 1, 0.008)) == (1e-2, 1e-6)


@given(st.lists(st.lists(numbers, min_size=1, max_size=9), min_size=1, max_size=6))
def test_merged_moments_equal_those_of_all_the_data(batches):
    moments, everything = RunningMoments(1), np.concatenate(batches)
    for batch in batches:
        moments.update(tensor(batch))
    assert int(moments.count) == len(everything)
    assert [float(moments.mean), float(moments.std)] == pytest.approx([everything.mean(), everything.std()], abs=1e-3)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5))
def test_a_reach_holds_the_latest_batch_however_calm_the_past(outliers):
    moments = RunningMoments(1, reach=3)
    moments.update(torch.linspace(-1, 1, 10_000))
    assert float(moments.std) == pytest.approx(3**-0.5, rel=1e-3)  # Nothing lay out of reach.
    moments.update(tensor(outliers))
    assert moments.standardise(tensor(outliers)).abs().max() <= 3.001


@given(st.floats(-4, 4))
def test_a_histogram_target_reads_back_as_its_value(target):
    head = HistogramValue(1, 101)
    histogram = head.histogram(tensor(target))
    assert float(histogram.sum()) == pytest.approx(1, abs=1e-5)
    assert float(head(histogram.clamp(min=1e-30).log())) == pytest.approx(target, abs=1e-3)


def test_a_histogram_target_beyond_the_support_is_clamped():
    assert HistogramValue(1, 51).histogram(tensor([-1e9, 1e9])).argmax(-1).tolist() == [0, 50]


@pytest.mark.parametrize("decay", [0, 0.9])
def test_flat_adam_follows_torch(decay):
    ours, theirs, inputs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2), torch.randn(5, 3)
    theirs.load_state_dict(ours.state_dict())
    flat = FlatAdam(ours.parameters(), 0.5, weight_decay=decay)
    groups = [{"params": [theirs.weight], "weight_decay": decay}, {"params": [theirs.bias], "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, 0.01, eps=EPSILON)
    for _ in range(20):
        flat.minimise(ours(inputs).square().sum(), 0.01)
        reference.zero_grad()
        theirs(inputs).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
