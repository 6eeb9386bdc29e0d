"""Matrix products at full speed on AMD's processors.

Torch multiplies with Intel's MKL, which leaves AMD's AVX-512 unused. oneDNN uses it, and is twice as quick. Torch hands
it float32 products only when told that they may be rounded to bfloat16, which oneDNN does not do without Intel's AMX.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import nn

LARGE_PRODUCT = 8_000_000
"""Multiplications in a network's largest product. Below this, oneDNN's ten microseconds a call eat the gain."""


@contextmanager
def _using_onednn() -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    matmul.fp32_precision = "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def onednn_is_better() -> bool:
    """Whether it is quicker here, and as precise as float32. An older torch cannot say, and stays with MKL."""
    processor: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    if "AMD" not in processor.get("cpu_name", "") or not processor.get("avx512_bf16"):
        return False
    numbers = torch.linspace(1, 2, 256 * 256).view(256, 256)
    with _using_onednn():
        return torch.equal(numbers @ torch.eye(256), numbers)


def quick_products(network: nn.Module, rows: int) -> AbstractContextManager[None]:
    """A block for gradient steps on minibatches of that many rows."""
    matrices = [weights for weights in network.parameters() if weights.ndim > 1 and weights.is_cpu]
    largest = max((weights.shape[-2:].numel() for weights in matrices), default=0)
    return _using_onednn() if rows * largest >= LARGE_PRODUCT and onednn_is_better() else nullcontext()
