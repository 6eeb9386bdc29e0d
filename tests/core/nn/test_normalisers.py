"""Inputs that were constant, beside those that are only small."""

import pytest
import torch

from zoo.nn.normalisers import STANDARD_CLIP, InputNormaliser


def noise(rows):
    return torch.randn(rows, 1, generator=torch.Generator().manual_seed(rows))


def after(*batches):
    normaliser = InputNormaliser(1)
    for batch in batches:
        normaliser.update(batch)
    return normaliser


@pytest.mark.parametrize("level", [0.0, 0.3, -4e6])
@pytest.mark.parametrize("jitter", [0, 1e-7])
def test_an_input_that_never_varied_beyond_rounding_is_ignored(level, jitter):
    normaliser = after(level * (1 + jitter * noise(1000)))
    assert not normaliser(level + torch.tensor([[1e-9], [1e-3], [50]])).any()


@pytest.mark.parametrize(("level", "scale"), [(0, 1e-15), (0, 1e-9), (1, 1e-5), (1e6, 10)])
def test_a_tiny_but_real_spread_is_standardised(level, scale):
    values = level + scale * noise(1000)
    assert float(after(values)(values).std()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("earlier_scale", [0, 1e-6])
def test_an_input_that_begins_to_vary_has_an_ordinary_size_at_once(earlier_scale):
    normaliser = after(earlier_scale * noise(100_000), noise(100))
    assert float(normaliser(noise(1000)).std()) == pytest.approx(1, abs=0.3)


def test_so_has_one_that_began_at_the_very_end_of_a_batch():
    normaliser = after(torch.zeros(100_000, 1), torch.cat([torch.zeros(990, 1), noise(10)]))
    assert 0.5 < normaliser(noise(1000)).std() < 2


def test_a_rare_outlier_is_clipped_and_leaves_the_scale_alone():
    outlier = torch.tensor([[100.0]])
    normaliser = after(noise(100_000), torch.cat([noise(99), outlier]))
    assert float(normaliser.std) == pytest.approx(1, abs=0.1) and normaliser(outlier) == STANDARD_CLIP
