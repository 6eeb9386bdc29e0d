"""A log's steps as flat tensors, and small networks that are fitted to them."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.accelerator import accelerated
from zoo.collect.rollout import Rollout
from zoo.nn.layers import normal
from zoo.nn.optimiser import FlatAdam
from zoo.policy import Tensors


class Steps(NamedTuple):
    """Every tensor has a row for each step. A step that does not end its episode is followed by the next row."""

    inputs: Tensors
    actions: Tensor
    rewards: Tensor
    ended: Tensor
    episodes: Tensor
    times: Tensor
    """The number of each step in its episode."""
    usable: Tensor
    """The rows whose outcome is known. Where a log was cut short, the last row's is not."""

    @classmethod
    def of(cls, rollout: Rollout) -> "Steps":
        """An episode as long as the longest has run its course, since the return counts nothing after that."""
        ended = rollout.ended[:, 0]
        episodes = ended.cumsum(0) - ended.long()
        places = torch.arange(len(ended))
        times = places - (places * ended.roll(1)).cummax(0).values
        is_cut = ended & ~rollout.terminated[:, 0] & (times < times.max())
        inputs = {key: values[:-1, 0] for key, values in rollout.inputs.items()}
        return cls(
            inputs, rollout.actions[:, 0], rollout.rewards[:, 0].sum(-1), ended, episodes, times, places[~is_cut]
        )

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.rewards)

    @property
    def neutral_reward(self) -> float:
        """If all episodes are as long, taking this off every reward changes no preference, and quietens their ends."""
        is_even = self.count == (int(self.times.max()) + 1) * int(self.ended.sum())
        return float(self.rewards.mean()) if is_even else 0.0

    def sums(self, values: Tensor) -> Tensor:
        """Over each episode. [..., steps] -> [..., episodes]"""
        totals = torch.zeros(*values.shape[:-1], int(self.episodes[-1]) + 1, dtype=torch.float64)
        return totals.index_add(-1, self.episodes, values.double())

    def following(self, rows: Tensor) -> Tensor:
        return rows + ~self.ended[rows]


class Ensemble(nn.Module):
    """Independent networks, computed as one batched product. [B, inputs] -> [members, B, outputs]"""

    def __init__(self, members: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.members = members
        self.weights = nn.ParameterList(normal(members, *shape) / math.sqrt(shape[0]) for shape in pairwise(sizes))
        self.biases = nn.ParameterList(torch.zeros(members, 1, size) for size in sizes[1:])
        self.weights[-1].data.mul_(0.1)

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs.expand(self.members, -1, -1)
        for place, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, functional.relu(values) if place else values, weight)
        return values


def fit(
    network: nn.Module,
    loss: Callable[..., Tensor],
    draw: Callable[[], tuple[Tensor, ...]],
    updates: int,
    rate: float,
    after: Callable[[], None] = lambda: None,
) -> None:
    """Minimise `loss(*draw())`, at a rate that falls to 0."""
    optimiser = FlatAdam(network.parameters())

    def step(batch: tuple[Tensor, ...], rate: float) -> Tensor:
        norm = optimiser.minimise(loss(*batch), rate)
        after()
        return norm

    quick_step = accelerated(step)
    for update in range(updates):
        quick_step(draw(), rate * (1 - update / updates))


@torch.no_grad()
def in_pieces(function: Callable[[slice], Tensor], count: int, axis: int = 0) -> Tensor:
    """For all rows, within bounded memory."""
    return torch.cat([function(slice(start, start + 4096)) for start in range(0, count, 4096)], axis)
