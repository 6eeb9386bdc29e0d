"""Tables of training samples: cutting rollouts into them, and dealing them out in minibatches."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.collect.rollout import Rollout, successors
from zoo.onpolicy.policy import Tower
from zoo.policy import FIRST, Tensors

VALID = "valid"
PICTURES_AT_ONCE = 1024


class Reading(NamedTuple):
    """A rollout as one tower sees it. All start [T, N]."""

    prepared: Tensors
    now: Tensor
    """The trunk's output at each step."""
    next: Tensor
    """And at its true successor."""
    states: Tensor | None
    """[T + 1, N]: the core's state before each step."""


def read(tower: Tower, rollout: Rollout, state: Tensor | None) -> Reading:
    """Run a tower's trunk over a rollout, from the core's `state` at its start."""
    encoder, ended = tower.encoder, rollout.ended
    prepared = encoder.prepare(rollout.inputs)
    if encoder.prepared_keys == [encoder.vector_key]:
        trunk = encoder(prepared)
    else:
        steps = max(1, PICTURES_AT_ONCE // ended.shape[1])
        starts = range(0, len(ended) + 1, steps)
        trunk = torch.cat([encoder({key: x[start : start + steps] for key, x in prepared.items()}) for start in starts])
    finals = encoder(encoder.prepare(rollout.finals)) if rollout.finals else None
    states = None
    if state is not None:
        trunk, after = tower.remember(trunk, rollout.inputs[FIRST], state, 0)
        # The look at the last input, and at finals, only gives values: the memory does not advance by it.
        states = torch.cat([state[None], after[:-1]])
        if finals is not None:
            goes_on = torch.zeros_like(ended[ended])[None]
            finals = tower.remember(finals[None], goes_on, states[1:][ended], 0)[0][0]
    return Reading({key: x[:-1] for key, x in prepared.items()}, trunk[:-1], successors(trunk, finals, ended), states)


def tabulate(steps: Tensors, starts: Tensors, valid: Tensor, chunk: int) -> Tensors:
    """[T, N] tensors as a table of real transitions.

    With a `chunk`, each entry is a sequence of that length, VALID marks its real steps, and `starts` holds the
    state before each sequence.
    """
    if not chunk:
        table, kept = {key: values.flatten(0, 1) for key, values in steps.items()}, valid.flatten()
    else:
        table = {key: values.flatten(0, 1) for key, values in starts.items()}
        for key, values in {**steps, VALID: valid}.items():
            padded = torch.cat([values, values.new_zeros(-len(values) % chunk, *values.shape[1:])])
            table[key] = padded.unflatten(0, (-1, chunk)).transpose(1, 2).flatten(0, 1)
        kept = table[VALID].any(1)
    return table if kept.all() else take(table, kept.nonzero()[:, 0])


def take(table: Tensors, rows: Tensor) -> Tensors:
    return {key: values.index_select(0, rows) for key, values in table.items()}


def count(table: Tensors) -> int:
    return len(next(iter(table.values())))


def real(values: Tensor, table: Tensors) -> Tensor:
    """`values` at the table's real steps only."""
    return values[table[VALID]] if VALID in table else values


def average(values: Tensor, table: Tensors) -> Tensor:
    """The mean over real steps, in a fixed shape, so that no device has to report how many there are."""
    if VALID not in table:
        return values.mean()
    valid = table[VALID]
    return values.reshape(*valid.shape, -1).mean(-1).masked_fill(~valid, 0).sum() / valid.sum()


def moments(values: Tensor, table: Tensors, team: Team) -> list[float]:
    """Mean and variance over the real steps of every process."""
    mean = team.mean(average(values, table))
    return [float(mean), float(team.mean(average((values - mean).square(), table)))]


def standardised(values: Tensor, mean: float, variance: float) -> Tensor:
    return (values - mean) / (math.sqrt(variance) + 1e-6 * abs(mean) + 1e-20)


def parts_for(table: Tensors, samples: int, minibatch: int, team: Team) -> int:
    """How many minibatches to deal. Every process must take as many steps."""
    return min(team.gather(min(max(1, round(samples / minibatch)), count(table))))


def minibatches(table: Tensors, parts: int, generator: torch.Generator) -> Iterator[Tensors]:
    """One shuffled pass in `parts` near-equal pieces, so that no last one is tiny."""
    order = torch.randperm(count(table), generator=generator).to(next(iter(table.values())).device)
    columns = [values.index_select(0, order).tensor_split(parts) for values in table.values()]
    return (dict(zip(table, piece, strict=True)) for piece in zip(*columns, strict=True))
