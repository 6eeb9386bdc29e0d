"""Behaviour cloning, for any policy that can be inspected."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from zoo.accelerator import accelerated
from zoo.base.team import Team
from zoo.collect.rollout import Rollout
from zoo.errors import Diverged
from zoo.nn.optimiser import FlatAdam
from zoo.policy import FIRST, Policy, Readout, Tensors
from zoo.returns import discounted_sums
from zoo.spaces.actions import ActionDecoder

MINIBATCH = 256
SEQUENCE_LENGTH = 32
"""Steps that gradients flow back through a policy's memory. The memory itself is carried along whole episodes."""
EPOCHS = 50
UPDATES_RANGE = (300, 10_000)
"""Bounds on the gradient steps that those epochs come to."""
LEAST_STD = 0.15
"""Of Box actions with bounds of ±1. Without a floor, a greedy teacher would leave nothing to explore with."""
Q_TEMPERATURE = 0.02
"""Q-values are cloned as the logits of a softmax, whose temperature is this share of a typical return."""


class Imitation(NamedTuple):
    """What `imitate` returns."""

    episodes: int
    steps: int
    updates: int
    loss: float
    """At the end: the cross-entropy of discrete actions, plus the squared error of Box ones with bounds of ±1."""


class Losses(NamedTuple):
    action: Tensor
    spread: Tensor
    value: Tensor
    memory: Tensors
    """The policy's, after these steps."""


class Demonstrated(NamedTuple):
    """A minibatch of demonstrations, [rows, steps]."""

    inputs: Tensors
    actions: Tensor
    returns: Tensor
    typical_return: Tensor


class Demonstrations:
    """The steps of some episodes, end to end."""

    def __init__(self, inputs: Tensors, actions: Tensor, returns: Tensor) -> None:
        self.inputs = inputs
        self.actions = actions
        self.returns = returns
        self.typical_return = float(returns.square().mean().sqrt()) or 1.0

    def __len__(self) -> int:
        return len(self.actions)

    def state_dict(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "actions": self.actions, "returns": self.returns}

    def windows(self, starts: Tensor, length: int, device: torch.device) -> Demonstrated:
        """`length` steps from each start, going round after the last."""
        indices = (starts[:, None] + torch.arange(length)) % len(self)
        inputs = {key: values[indices].to(device) for key, values in self.inputs.items()}
        others = self.actions[indices], self.returns[indices], torch.tensor(self.typical_return)
        return Demonstrated(inputs, *(tensor.to(device) for tensor in others))


def cloning_losses(policy: Policy, batch: Demonstrated, memory: Tensors, confidence: float = 1.0) -> Losses:
    """A discrete action that has reached the probability `confidence` is not pushed any further."""
    readout = policy.inspect(batch.inputs, memory, batch.actions)
    if readout.q_values is not None:
        logits = readout.q_values / (Q_TEMPERATURE * batch.typical_return)
        readout = readout._replace(choices=[logits.log_softmax(-1)])
    action_loss, spread_loss = _action_losses(readout, batch.actions, ActionDecoder(policy.spaces), confidence)
    value_loss = torch.zeros_like(action_loss)
    if readout.value is not None:
        value_loss = ((readout.value - batch.returns) / batch.typical_return).square().mean()
    next_memory = {key: part.detach() for key, part in readout.memory.items()}
    return Losses(action_loss, spread_loss, value_loss, next_memory)


def _action_losses(
    readout: Readout, actions: Tensor, decoder: ActionDecoder, confidence: float
) -> tuple[Tensor, Tensor]:
    """The loss of the greedy action, and that of the standard deviation, which is brought down to its errors' size."""
    choices = [
        column for part in decoder.parts if part.scale is None for column in actions[..., part.columns].unbind(-1)
    ]
    losses = torch.zeros_like(actions[..., 0])
    for log_probs, chosen in zip(readout.choices, choices, strict=True):
        losses = losses - log_probs.gather(-1, chosen.long()[..., None])[..., 0].clamp(max=math.log(confidence))
    if readout.mean is None or readout.std is None:
        return losses.mean(), losses.new_zeros(())
    boxes = [actions[..., part.columns] for part in decoder.parts if part.scale is not None]
    errors = readout.mean - torch.cat(boxes, -1)
    wanted_std = errors.detach().square().mean((0, 1)).sqrt().clamp(min=LEAST_STD)
    excess_std = (readout.std - wanted_std).relu()
    return (losses + errors.square().sum(-1)).mean(), excess_std.square().sum(-1).mean()


def demonstrated_returns(rollout: Rollout, rewards: Tensor, gamma: float) -> Tensor:
    """Discounted returns. Past a time limit, rewards are taken to go on as they were. [T, 1, ...] -> [T, ...]"""
    ended = rollout.ended[..., None]
    returns = discounted_sums(rewards, ended, gamma)
    if gamma == 1:
        return returns[:, 0]
    timed_out = (rollout.ended & ~rollout.terminated)[..., None]
    weight_past_the_limit = gamma * discounted_sums(timed_out.double(), ended, gamma)
    return (returns / (1 - weight_past_the_limit).to(returns.dtype))[:, 0]


def _minibatches(demonstrations: Demonstrations, has_memory: bool, device: torch.device) -> Iterator[Demonstrated]:
    """Single steps at random or, with memory, rows that each read on from where they stopped."""
    while not has_memory:
        yield demonstrations.windows(torch.randint(len(demonstrations), (MINIBATCH,)), 1, device)
    episode_starts = demonstrations.inputs[FIRST].nonzero()[:, 0]
    rows = MINIBATCH // SEQUENCE_LENGTH
    starts = episode_starts[torch.arange(rows) * len(episode_starts) // rows]
    while True:
        yield demonstrations.windows(starts, SEQUENCE_LENGTH, device)
        starts = starts + SEQUENCE_LENGTH


def update_count(steps: int, epochs: int | None) -> int:
    if epochs is not None:
        return math.ceil(epochs * steps / MINIBATCH)
    fewest, most = UPDATES_RANGE
    return min(max(EPOCHS * steps // MINIBATCH, fewest), most)


def clone(
    policy: Policy,
    demonstrations: Demonstrations,
    updates: int,
    rate: float,
    fits_value: bool,
    team: Team,
    accelerate: bool,
    confidence: float = 1.0,
) -> float:
    """Fit the policy to the actions and its value to the returns, and give the actions' final loss."""
    optimiser = FlatAdam(policy.parameters(), max_norm=1.0, team=team)

    def gradient_step(batch: Demonstrated, memory: Tensors, rate: float) -> tuple[Tensor, Tensor, Tensors]:
        action_loss, spread_loss, value_loss, memory = cloning_losses(policy, batch, memory, confidence)
        loss = action_loss + spread_loss + fits_value * value_loss
        optimiser.minimise(loss, rate)
        return loss.detach(), action_loss.detach(), memory

    step = accelerated(gradient_step, accelerate)
    memory = policy.initial_memory(MINIBATCH // SEQUENCE_LENGTH)
    acting_member = policy.member
    losses = []
    try:
        for update, batch in enumerate(islice(_minibatches(demonstrations, bool(memory), policy.device), updates)):
            policy.select(update % policy.members)  # The members of a population take turns.
            loss, action_loss, memory = step(batch, memory, rate * (1 - update / updates))
            if not math.isfinite(loss):
                raise Diverged(f"Cloning diverged after {update:,} updates. Try a lower learning_rate.")
            losses.append(action_loss.item())
    finally:
        policy.select(acting_member)
    policy.update_copies()
    last_losses = losses[-max(1, updates // 20) :]
    return sum(last_losses) / len(last_losses)
