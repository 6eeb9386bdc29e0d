"""Returns and advantages. Time is the first axis; flags broadcast against rewards."""

import torch
from torch import Tensor


def discounted_sums(terms: Tensor, ended: Tensor, discount: float) -> Tensor:
    """S_t = x_t + discount·(1 − ended_t)·S_{t+1}, with nothing after the last step. [T, ...] -> [T, ...]

    It is a parallel scan: each pass doubles the steps that a sum holds, so a million steps take twenty passes.
    """
    sums = terms.clone()
    carries = (~ended * discount).to(terms.dtype)  # The weight, in each sum, of the first step that it lacks.
    held = 1
    while held < len(sums):
        sums[:-held] += carries[: len(sums) - held] * sums[held:]
        carries = carries[:-held] * carries[held:]
        held *= 2
    return sums


def one_step_targets(rewards: Tensor, next_values: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """r + γ(1 − terminated)·V(s'), where s' is the true successor even at a time limit."""
    return rewards + gamma * next_values.masked_fill(terminated, 0)


def gae(
    rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, ended: Tensor, gamma: float, lam: float
) -> Tensor:
    """A_t = δ_t + γλ(1 − ended_t)·A_{t+1}, with δ_t the one-step target minus V(s_t). All [T, ...]."""
    return discounted_sums(one_step_targets(rewards, next_values, terminated, gamma) - values, ended, gamma * lam)


def episode_totals(rewards: Tensor, ended: Tensor) -> Tensor:
    """At every step, the undiscounted return of the whole episode that it belongs to. [T, ...] -> [T, ...]"""
    to_come = discounted_sums(rewards, ended, 1.0)
    so_far = discounted_sums(rewards.flip(0), ended.roll(1, 0).flip(0), 1.0).flip(0)
    return to_come + so_far - rewards


def n_step(rewards: Tensor, terminated: Tensor, real: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Σ γ^k·r_k over the m real steps of each row, and the weight γ^m (0 once terminated) of the value after them.

    Here time is the last axis: [B, n] -> [B], [B].
    """
    powers = gamma ** torch.arange(rewards.shape[-1] + 1, device=rewards.device, dtype=rewards.dtype)
    return (rewards * real) @ powers[:-1], powers[real.sum(-1)] * ~(terminated & real).any(-1)
