"""Learning to act inside the world model."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.policy import Tensors
from zoo_agents.dpi.information import masked_mean
from zoo_agents.dpi.policy import ImaginingPolicy
from zoo_agents.dpi.settings import DPISettings

SPREAD_DECAY = 0.98


class ImaginedRollout(NamedTuple):
    """H steps from each of N start states. Every tensor starts [H, N], except the states, which start [H + 1, N]."""

    states: Tensor
    log_probs: Tensor
    entropies: Tensor
    rewards: Tensor
    """In units of the real rewards' root mean square."""
    continuations: Tensor
    """The probability that the episode goes on after each step."""


def imagine(policy: ImaginingPolicy, starts: Tensor, length: int) -> ImaginedRollout:
    """Roll the world model forward from each start state, with the actor choosing every action."""
    latent, history = starts.split(policy.sizes, -1)
    states = [starts]
    choices = []
    for _ in range(length):
        choice = policy.choose(states[-1].detach(), greedy=False)
        history = policy.transition(latent, policy.features(choice.actions), history)
        latent = policy.transition.prior(history).sample()
        if not policy.is_differentiable:  # REINFORCE needs no gradient through the model.
            latent = latent.detach()
            history = history.detach()
        choices.append(choice)
        states.append(torch.cat([latent, history], -1))

    if policy.is_differentiable:
        log_probs = torch.stack([cast(Tensor, choice.log_probs) for choice in choices])
        entropies = -log_probs  # A one-sample estimate, because a squashed Gaussian's entropy has no closed form.
    else:
        actions = torch.stack([choice.actions for choice in choices])
        outputs = torch.stack([choice.outputs for choice in choices])
        log_probs, entropies = policy.head.score(outputs, actions)

    trajectory = torch.stack(states)
    standardised_rewards, continuation_logits = policy.outcome(trajectory[1:])
    rewards = policy.rewards.restore(standardised_rewards) / policy.reward_rms
    return ImaginedRollout(trajectory, log_probs, entropies, rewards, continuation_logits.sigmoid())


def lambda_returns(rewards: Tensor, discounts: Tensor, next_values: Tensor, lam: float) -> Tensor:
    """G_i = r_i + d_i·[(1 − λ)·V_{i+1} + λ·G_{i+1}], with G_H = V_H. All [H, N]."""
    one_step_terms = (rewards + discounts * (1 - lam) * next_values).unbind()
    decays = (discounts * lam).unbind()
    following = next_values[-1]
    returns = []
    for term, decay in zip(reversed(one_step_terms), reversed(decays), strict=True):
        following = torch.addcmul(term, decay, following)
        returns.append(following)
    return torch.stack(returns[::-1])


class BehaviourObjective(nn.Module):
    """The losses of the actor and the value, on imagined rollouts."""

    spread: Tensor
    """A moving average of the imagined returns' spread. Dividing by it lets one entropy weight suit every task."""

    def __init__(self, settings: DPISettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("spread", torch.ones(()))

    def forward(self, policy: ImaginingPolicy, starts: Tensor, team: Team, metrics: Tensors) -> tuple[Tensor, Tensor]:
        """The actor's loss and the value's."""
        settings = self.settings
        rollout = imagine(policy, starts, settings.imagination)
        discounts = settings.gamma * rollout.continuations
        next_values = policy.slow_value(rollout.states[1:])[..., 0] * policy.value_scale
        returns = lambda_returns(rollout.rewards, discounts, next_values, settings.return_lambda)
        values = policy.value(rollout.states[:-1].detach())[..., 0] * policy.value_scale
        with torch.no_grad():
            # A step counts by the discounted probability that the episode lasts until then.
            weights = torch.cat([torch.ones_like(discounts[:1]), discounts[:-1]]).cumprod(0)
            self.spread.lerp_(team.mean(3 * returns[0].std()), 1 - SPREAD_DECAY)

        if policy.is_differentiable:
            objective = returns
        else:
            advantages = (returns - values).detach()
            objective = advantages * rollout.log_probs
        objective = objective / self.spread.clamp(min=1) + settings.entropy * rollout.entropies
        actor_loss = -masked_mean(objective, weights)
        value_loss = masked_mean(((values - returns.detach()) / policy.value_scale).square(), weights)
        metrics |= {"critic_loss": value_loss, "value": values[0].mean(), "entropy": rollout.entropies.mean()}
        return actor_loss, value_loss
