"""The samples that PPO learns from, and how they are dealt into minibatches."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.losses import explained_variance
from zoo.nn.normalisers import RunningMoments
from zoo.policy import Tensors

MOST_REPEATED = 1 / 8


class Pace(NamedTuple):
    minibatches: int
    """In each epoch."""
    epochs: int
    rate: float
    """Multiplies the learning rate."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Steps of experience with their advantages. An agent that needs more of each step adds fields in a subclass.

    The tensors start in a rollout's shape, [T, N]. `as_samples` turns that into [samples], or for networks with
    memory into [sequences, steps].
    """

    inputs: Tensors
    """What the networks read at each step: prepared observations, and any action masks and episode starts."""
    memory: Tensors
    """The networks' memory at the start of each sequence. Empty without memory."""
    valid: Tensor | None
    """False for padding and for steps in which nothing happened. None if every step is valid."""
    actions: Tensor
    log_probs: Tensor
    """Of those actions, under the policy that took them."""
    advantages: Tensor
    entropy_weight: Tensor
    """Of each step's entropy bonus."""
    values: Tensor | None
    """What the critic predicted, with a last axis for the components of the reward. None without a critic."""
    returns: Tensor
    """What it should have predicted."""
    conditions: Tensor | None = None
    """A vector that the networks read beside the observation, such as a gene of `epo`."""

    def __len__(self) -> int:
        return len(self.actions)

    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        for value in vars(self).values():
            if value is not None:
                found += value.values() if isinstance(value, dict) else [value]
        return found

    def with_tensors(self, tensors: Iterable[Tensor]) -> Self:
        """The same fields holding other tensors, given in the order of `tensors()`."""
        remaining = iter(tensors)
        fields: dict[str, Any] = dict(vars(self))
        for name, value in fields.items():
            if value is not None:
                fields[name] = {key: next(remaining) for key in value} if isinstance(value, dict) else next(remaining)
        return type(self)(**fields)

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return self.with_tensors(change(tensor) for tensor in self.tensors())

    def take(self, rows: Tensor) -> Self:
        return self.map(lambda tensor: tensor.index_select(0, rows))

    def followed_by(self, other: Self) -> Self:
        return self.with_tensors(torch.cat(pair) for pair in zip(self.tensors(), other.tensors(), strict=True))

    def as_samples(self, sequence_length: int = 0) -> Self:
        """From [T, N] to the valid steps one by one or, given a length, to sequences with a valid step in them."""
        assert self.valid is not None
        if sequence_length:
            samples = replace(self, memory={}, valid=None).map(lambda tensor: _as_sequences(tensor, sequence_length))
            padding = self.valid.new_zeros(-len(self.valid) % sequence_length, self.valid.shape[1])
            valid = _as_sequences(torch.cat([self.valid, padding]), sequence_length)
            memory = {key: value.flatten(0, 1) for key, value in self.memory.items()}
            samples = replace(samples, memory=memory, valid=valid)
            kept = valid.any(1)
        else:
            samples = replace(self, valid=None).map(lambda tensor: tensor.flatten(0, 1))
            kept = self.valid.flatten()
        return samples if kept.all() else samples.take(kept.nonzero()[:, 0])

    def where_valid(self, values: Tensor) -> Tensor:
        return values if self.valid is None else values[self.valid]

    def mean(self, values: Tensor) -> Tensor:
        """The mean over valid steps. Shapes stay fixed, so no device has to report how many there are."""
        if self.valid is None:
            return values.mean()
        per_step = values.reshape(*self.valid.shape, -1).mean(-1)
        return per_step.masked_fill(~self.valid, 0).sum() / self.valid.sum()

    def value_metrics(self) -> dict[str, float]:
        """How well the critic, if there is one, predicted the returns before it trained on them."""
        if self.values is None:
            return {}
        values, returns = self.where_valid(self.values), self.where_valid(self.returns)
        return {
            "explained_variance": float(explained_variance(values, returns)),
            "value_error": float((values - returns).abs().mean()),
        }

    def with_standardised_values(self, moments: RunningMoments, team: Team, updates_moments: bool = True) -> Self:
        """A critic learns in units of the returns' running mean and standard deviation."""
        assert self.values is not None
        if updates_moments:
            moments.update(self.where_valid(self.returns), team)
        return replace(self, returns=moments.standardise(self.returns), values=moments.standardise(self.values))

    def pace(self, size: int, epochs: int, portion: float, team: Team) -> Pace:
        """How to train on this `portion` of a whole cycle, so that each sample moves the weights as far as usual.

        Less than a minibatch gets fewer epochs, and a lower rate for the part of an epoch that is left over.
        """
        steps = len(self) if self.valid is None else int(self.valid.sum())
        due_epochs = epochs * min(1, *team.gather(max(portion, steps / size)))
        padded_steps = len(self) if self.valid is None else self.valid.numel()
        wanted = min(max(1, round(padded_steps / size)), len(self))
        minibatches = min(team.gather(wanted))  # Every process must take as many gradient steps.
        return Pace(minibatches, math.ceil(due_epochs), due_epochs / math.ceil(due_epochs))

    def minibatches(self, count: int, size: int = 0) -> Iterator[Self]:
        """One shuffled pass in near-equal pieces, so that no last one is tiny.

        Pieces that fall a little short of `size` steps are filled up with repeats. A few invalid steps would otherwise
        give each cycle another shape, and the accelerator works for one shape at a time.
        """
        order = torch.randperm(len(self)).to(self.actions.device)
        missing = count * (size // self.log_probs[0].numel()) - len(self)
        if 0 < missing <= MOST_REPEATED * len(self):
            order = torch.cat([order, order[:missing]])
        pieces = [tensor.index_select(0, order).tensor_split(count) for tensor in self.tensors()]
        return (self.with_tensors(piece) for piece in zip(*pieces, strict=True))


BatchT = TypeVar("BatchT", bound=Batch)


def _as_sequences(steps: Tensor, length: int) -> Tensor:
    """[T, N, ...] -> [⌈T / length⌉·N, length, ...]. The last step pads it, as an encoder may not take zeros."""
    padding = steps[-1].expand(-len(steps) % length, *steps.shape[1:])
    return torch.cat([steps, padding]).unflatten(0, (-1, length)).transpose(1, 2).flatten(0, 1)
