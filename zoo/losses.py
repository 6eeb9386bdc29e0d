"""Losses, one value for each sample. ρ is new over behaviour probability, A the advantage, ε the clip width."""

from collections.abc import Callable

import torch
from torch import Tensor

BOUND = 1.1
"""How far a Gaussian's mean may be from 0 at no cost, where the action bounds are ±1."""


def ppo(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """−min(ρA, clip(ρ, 1 ± ε)·A)"""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def smooth_ppo(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO with the clip replaced by 1 + ε·tanh((ρ − 1)/ε)."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, (1 + clip * torch.tanh((ratio - 1) / clip)) * advantage)


def spo(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """−ρA + |A|(ρ − 1)²/(2ε), least at ρ = 1 + ε·sign(A) (arXiv 2401.16025)."""
    ratio = log_ratio.exp()
    return advantage.abs() * (ratio - 1).square() / (2 * clip) - ratio * advantage


def a2c(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """−A·ln π, but for the constant A·ln π_behaviour."""
    return -advantage * log_ratio


POLICY_LOSSES = {"ppo": ppo, "smooth": smooth_ppo, "spo": spo, "a2c": a2c}


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """ρ − 1 − ln ρ: never negative, and on average KL(behaviour ‖ new)."""
    return log_ratio.expm1() - log_ratio


def bounds_loss(means: Tensor) -> Tensor:
    """Σ max(|μ| − 1.1, 0)² over the last axis: keeps a Gaussian's mean near the range that is not clipped away."""
    return (means.abs() - BOUND).clamp(min=0).square().sum(-1)


def classic_value_clip(
    loss_to: Callable[[Tensor], Tensor], new: Tensor, old: Tensor, target: Tensor, width: float
) -> Tensor:
    """max(ℓ(v, R), ℓ(u + clip(v − u, ±c), R)) for old value u and new value v; `loss_to(R)` is ℓ(v, R).

    The second term wins only once v has left u ± c, where it has no gradient, so it is taken as a squared error
    whatever ℓ is.
    """
    new = new.detach()
    clipped_error = (new.clamp(old - width, old + width) - target).square()
    return torch.where(clipped_error > (new - target).square(), clipped_error, loss_to(target))


def improved_value_clip(
    loss_to: Callable[[Tensor], Tensor], new: Tensor, old: Tensor, target: Tensor, width: float
) -> Tensor:
    """0 if R < v < u − c or u + c < v < R; otherwise min(ℓ(v, R), ℓ(v, clip(R, u ± c)))."""
    low, high = old - width, old + width
    far_enough = ((target < new) & (new < low)) | ((high < new) & (new < target))
    return torch.minimum(loss_to(target), loss_to(target.clamp(low, high))).masked_fill(far_enough, 0)


VALUE_CLIPS = {"classic": classic_value_clip, "improved": improved_value_clip}


def explained_variance(values: Tensor, targets: Tensor) -> Tensor:
    """1 − Var(target − value)/Var(target): 1 for a perfect critic, 0 for a constant one."""
    return 1 - (targets - values).var(correction=0) / targets.var(correction=0).clamp(min=1e-30)
