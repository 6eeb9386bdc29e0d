"""A policy's return, estimated from a log by fitted Q evaluation (arXiv 1903.08738).

The values are undiscounted, and know how many steps are left. Their level drifts as they are fitted, so the estimate
does not read it. It uses the identity J(π) − J(log) = E Σ_t Q(s_t, π(s_t)) − Q(s_t, a_t), over the logged steps.
"""

import copy
import math
from typing import NamedTuple

import torch
from scipy.special import stdtrit
from torch import Tensor

from zoo.logs.steps import Ensemble, Steps, fit, in_pieces
from zoo.nn.heads import one_hot
from zoo.nn.layers import PolyakAverage

MEMBERS = 8
WIDTH = 64
MINIBATCH = 256
UPDATES = 4000
TARGET_DECAY = 0.98
EARLIER_ACTIONS = 4
BIAS = 0.15
"""Of the estimated gain. Resampling shows the log's noise, but not the error that all the members share."""
FEWEST_EPISODES = 20
MOST_JUDGED_STEPS = 200_000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def _as_number(actions: Tensor, choices: int) -> Tensor:
    return 4 * actions / max(1, choices - 1) - 2 if choices else 2 * actions


def _action_features(actions: Tensor, choices: int) -> Tensor:
    """Choices are often in order, so their index is given too."""
    number = _as_number(actions, choices)
    return torch.cat([one_hot(actions, choices), number], -1) if choices else number


def estimate_return(steps: Steps, features: Tensor, chosen: Tensor, choices: int) -> Estimate:
    """`chosen` is the policy's action at each logged step. Each member of an ensemble weighs the episodes afresh."""
    returns = steps.sums(steps.rewards)
    longest = int(steps.times.max()) + 1
    left = 1 - (steps.times[:, None] + 1) / longest
    # An action may take some steps to show in the observation.
    taken = _as_number(steps.actions, choices)
    earlier = [taken.roll(lag, 0) * (steps.times[:, None] >= lag) for lag in range(1, EARLIER_ACTIONS + 1)]
    states = torch.cat([features, *earlier, 2 * left - 1, (-left * longest / 5).exp()], -1)

    centre = steps.neutral_reward
    scale = 3 * float((steps.rewards - centre).square().mean().sqrt()) or 1
    rewards = (steps.rewards - centre) / scale
    weights = torch.empty(MEMBERS, len(returns)).exponential_()

    def inputs(rows: Tensor | slice, actions: Tensor) -> Tensor:
        return torch.cat([states[rows], _action_features(actions[rows], choices)], -1)

    network = Ensemble(MEMBERS, [inputs(slice(1), chosen).shape[1], WIDTH, WIDTH, 1])
    target = copy.deepcopy(network).requires_grad_(False)

    def draw() -> tuple[Tensor, ...]:
        rows = steps.usable[torch.randint(len(steps.usable), (MINIBATCH,))]
        goes_on = (~steps.ended[rows]).float()
        pairs = inputs(rows, steps.actions), inputs(steps.following(rows), chosen)
        return *pairs, rewards[rows], goes_on, weights[:, steps.episodes[rows]]

    def loss(now: Tensor, following: Tensor, reward: Tensor, goes_on: Tensor, weight: Tensor) -> Tensor:
        errors = network(now)[..., 0] - reward - goes_on * target(following)[..., 0]
        return (weight * errors * errors).mean()

    fit(network, loss, draw, UPDATES, 5e-3, PolyakAverage(target, network, TARGET_DECAY).step)

    rows = torch.randperm(steps.count)[:MOST_JUDGED_STEPS]

    def advantages(part: slice) -> Tensor:
        return (network(inputs(rows[part], chosen)) - network(inputs(rows[part], steps.actions)))[..., 0]

    own_weights = weights[:, steps.episodes[rows]]
    mean_advantages = (in_pieces(advantages, len(rows), 1) * own_weights).sum(1) / own_weights.sum(1)
    gains = mean_advantages.double() * scale * steps.count / len(returns)
    estimates = (weights * returns).sum(1) / weights.sum(1) + gains
    value = float(returns.mean() + gains.mean())
    margin = math.hypot(stdtrit(MEMBERS - 1, 0.975) * float(estimates.std()), BIAS * float(gains.mean()))
    return Estimate(value, value - margin, value + margin)
