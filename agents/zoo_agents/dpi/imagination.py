"""Learning to act inside the world model."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.policy import Tensors
from zoo_agents.dpi.information import masked_mean
from zoo_agents.dpi.policy import ImaginingPolicy
from zoo_agents.dpi.settings import DPISettings

SPREAD_DECAY = 0.98


class Dream(NamedTuple):
    """[H, N], but for the H + 1 states."""

    states: Tensor
    log_probs: Tensor
    entropies: Tensor
    rewards: Tensor
    """In units of the real rewards' root mean square."""
    continuations: Tensor


def imagine(policy: ImaginingPolicy, starts: Tensor, length: int) -> Dream:
    """Roll the model on from each start, asking the actor at every step."""
    (latent, history), states, choices = starts.split(policy.sizes, -1), [starts], []
    for _ in range(length):
        choices.append(policy.choose(states[-1].detach(), greedy=False))
        history = policy.transition(latent, policy.features(choices[-1][0]), history)
        latent = policy.transition.prior(history).sample()
        states.append(torch.cat([latent, history], -1))
        if not policy.is_differentiable:
            latent, history, states[-1] = latent.detach(), history.detach(), states[-1].detach()
    actions, scores = (torch.stack(column) for column in zip(*choices, strict=True))
    log_probs, entropies = (scores, -scores) if policy.is_differentiable else policy.head.score(scores, actions)
    path = torch.stack(states)
    rewards, goes_on = policy.outcome(path[1:])
    unit = torch.hypot(policy.rewards.mean, policy.rewards.std)
    return Dream(path, log_probs, entropies, policy.rewards.restore(rewards) / unit, goes_on.sigmoid())


def lambda_returns(rewards: Tensor, discounts: Tensor, next_values: Tensor, lam: float) -> Tensor:
    """G_i = r_i + d_i·[(1 − λ)·V_{i+1} + λ·G_{i+1}], with G_H = V_H. All [H, N]."""
    heads, carries = (rewards + discounts * (1 - lam) * next_values).unbind(), (discounts * lam).unbind()
    returns = [next_values[-1]]
    for head, carry in zip(reversed(heads), reversed(carries), strict=True):
        returns.append(torch.addcmul(head, carry, returns[-1]))
    return torch.stack(returns[:0:-1])


class BehaviourObjective(nn.Module):
    spread: Tensor
    """Of imagined returns, slowly averaged. Dividing by it makes one entropy weight suit every task."""

    def __init__(self, settings: DPISettings) -> None:
        super().__init__()
        self.settings = settings
        self.value_unit = max(1 - settings.gamma, 1e-3) ** -0.5
        self.register_buffer("spread", torch.ones(()))

    def forward(self, policy: ImaginingPolicy, starts: Tensor, team: Team) -> tuple[Tensor, Tensor, Tensors]:
        """The actor's loss, the value's, and metrics."""
        settings, dream = self.settings, imagine(policy, starts, self.settings.imagination)
        discounts = settings.gamma * dream.continuations
        next_values = policy.slow_value(dream.states[1:])[..., 0] * self.value_unit
        returns = lambda_returns(dream.rewards, discounts, next_values, settings.return_lambda)
        values = policy.value(dream.states[:-1].detach())[..., 0] * self.value_unit
        with torch.no_grad():
            weights = torch.cat([torch.ones_like(discounts[:1]), discounts[:-1]]).cumprod(0)
            self.spread.lerp_(team.mean(3 * returns[0].std()), 1 - SPREAD_DECAY)
        gains = returns if policy.is_differentiable else (returns - values).detach() * dream.log_probs
        actor_loss = -masked_mean(gains / self.spread.clamp(min=1) + settings.entropy * dream.entropies, weights)
        value_loss = masked_mean(((values - returns.detach()) / self.value_unit).square(), weights)
        metrics = {"critic_loss": value_loss, "value": values[0].mean(), "entropy": dream.entropies.mean()}
        return actor_loss, value_loss, metrics
