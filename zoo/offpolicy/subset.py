"""A set of indices that is sampled without being scanned."""

import math

import torch
from torch import Tensor

BLOCK = 64


class Subset:
    """Counts of members by block lead to the k-th member, so a draw reads one block however many there are."""

    def __init__(self, size: int) -> None:
        self._is_member = torch.zeros(math.ceil(size / BLOCK), BLOCK, dtype=torch.bool)
        self._counts = torch.zeros(len(self._is_member), dtype=torch.int64)

    def update(self, indices: Tensor, is_member: Tensor) -> None:
        self._is_member.view(-1)[indices] = is_member
        blocks = (indices // BLOCK).unique()
        self._counts[blocks] = self._is_member[blocks].sum(1)

    def sample(self, count: int) -> Tensor:
        """Members drawn uniformly, with replacement."""
        totals = self._counts.cumsum(0)
        ranks = torch.randint(int(totals[-1]), (count,))
        blocks = torch.searchsorted(totals, ranks, right=True)
        ranks_in_block = ranks - (totals[blocks] - self._counts[blocks])
        members_so_far = self._is_member.index_select(0, blocks).cumsum(1)
        offsets = torch.searchsorted(members_so_far, ranks_in_block[:, None], right=True)[:, 0]
        return blocks * BLOCK + offsets
