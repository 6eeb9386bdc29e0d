import pytest
import torch
from torch import nn

from zoo.nn import products
from zoo.nn.products import onednn_is_better, quick_products

pytestmark = pytest.mark.skipif(not hasattr(torch.cpu, "get_capabilities"), reason="This torch always uses MKL.")


def precision():
    return torch.backends.mkldnn.matmul.fp32_precision


def test_gradients_keep_the_precision_of_float32():
    torch.manual_seed(0)
    layer, inputs = nn.Linear(256, 256), torch.randn(256, 256)
    with quick_products(layer, 256):
        (gradient,) = torch.autograd.grad(layer(inputs).square().mean(), layer.weight)
    (exact,) = torch.autograd.grad(layer.double()(inputs.double()).square().mean(), layer.weight)
    assert (gradient - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize(("width", "rows", "is_used"), [(256, 256, True), (64, 1024, False), (256, 8, False)])
def test_only_large_products_change_library_and_the_users_choice_comes_back(monkeypatch, width, rows, is_used):
    monkeypatch.setattr(products, "onednn_is_better", lambda: True)
    before = precision()
    with pytest.raises(KeyboardInterrupt), quick_products(nn.Linear(width, width), rows):
        assert (precision() != before) == is_used
        raise KeyboardInterrupt
    assert precision() == before


@pytest.mark.parametrize(
    "processor",
    [{"cpu_name": "Intel Xeon", "avx512_bf16": True}, {"cpu_name": "AMD Ryzen 5 3600", "avx512_bf16": False}, {}],
)
def test_other_processors_keep_torchs_own_choice(monkeypatch, processor):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: processor)
    assert not onednn_is_better.__wrapped__()


def test_a_library_that_rounds_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD EPYC", "avx512_bf16": True})
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda left, right: left.bfloat16().float().mm(right))
    assert not onednn_is_better.__wrapped__()
