"""Learning the latent, and how it moves, from replayed sequences."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.offpolicy.replay import ACTION, REAL, REWARD, TERMINATED
from zoo.policy import Tensors
from zoo_agents.dpi.gaussian import Gaussian
from zoo_agents.dpi.information import Club, InfoNce, masked_mean
from zoo_agents.dpi.policy import ImaginingPolicy
from zoo_agents.dpi.senses import Sight, shifted
from zoo_agents.dpi.settings import DPISettings


class WorldLoss(NamedTuple):
    total: Tensor
    club_fit: Tensor
    states: Tensor
    """[B, T]: the state before each step, detached."""
    metrics: Tensors


class WorldObjective(nn.Module):
    """Holds the networks that only the losses need."""

    def __init__(self, policy: ImaginingPolicy, settings: DPISettings) -> None:
        super().__init__()
        self.settings = settings
        self.club = Club(settings.latent, settings.width)
        self.info_nce = InfoNce(settings.latent + policy.head.feature_size, policy.encoder.feature_size, settings.width)

    def _consistency(self, posterior: Gaussian, prior: Gaussian, real: Tensor) -> tuple[Tensor, Tensor]:
        """The balanced loss, and the KL itself."""
        settings, kl = self.settings, masked_mean(posterior.detach().kl(prior), real)
        encoder_side = masked_mean(posterior.kl(prior.detach()), real).clamp(min=settings.free_nats)
        return settings.kl_balance * kl + (1 - settings.kl_balance) * encoder_side, kl

    def _prediction(self, policy: ImaginingPolicy, sight: Sight, anchors: Tensor, real: Tensor) -> Tensor:
        """The target is the next frame's features. A latent could drop anything that its own copy drops too."""
        with torch.no_grad():
            pairs = [anchors, policy.momentum_encoder.features(sight, real.shape[1]), real]
        if self.settings.negatives == "steps":
            pairs = [part.transpose(0, 1) for part in pairs]
        return self.info_nce.bound(*pairs)

    def forward(self, policy: ImaginingPolicy, sight: Sight, steps: Tensors) -> WorldLoss:
        """`steps` are [B, T], and `sight` holds the T + 1 observations around them."""
        settings, real, actions = self.settings, steps[REAL], policy.features(steps[ACTION])
        seen = torch.cat([real[:, :1], real], 1)
        posterior = policy.encoder(shifted(sight, settings.shift))
        latents = posterior.sample()
        shaping = latents if settings.reward_gradient else latents.detach()
        histories = policy.transition.unroll(shaping[:, :-1], actions)
        prior = policy.transition.prior(histories[:, 1:])
        consistency, kl = self._consistency(Gaussian(*(part[:, 1:] for part in posterior)), prior, real)

        states = torch.cat([shaping, histories], -1)
        predicted = prior.sample()
        # Imagination only ever meets predicted latents, so the heads must be right on those too.
        reward, goes_on = policy.outcome(torch.stack([states[:, 1:], torch.cat([predicted, histories[:, 1:]], -1)]))
        reward_error = masked_mean((reward - policy.rewards.standardise(steps[REWARD])).square().mean(0), real)
        surprise = functional.softplus(torch.where(steps[TERMINATED], goes_on, -goes_on)).mean(0)
        continuation = masked_mean(surprise, real)
        total = settings.consistency * consistency + settings.reward_weight * (reward_error + continuation)
        metrics = {"kl": kl, "reward_error": reward_error, "continuation_loss": continuation}

        if settings.compression:
            metrics["club"] = self.club.bound(latents[:, 1:], predicted, real)
            total = total + settings.compression * metrics["club"]
        if settings.prediction:
            metrics["info_nce"] = self._prediction(policy, sight, torch.cat([latents[:, :-1], actions], -1), real)
            total = total - settings.prediction * metrics["info_nce"]

        # A decoder that only watches can make do with one step of each sequence.
        decoded = latents if settings.reconstruction else latents[:, -1:].detach()
        error = masked_mean(policy.decoder.error(decoded, sight), seen[:, -decoded.shape[1] :])
        metrics |= {"reconstruction_error": error, "latent_spread": posterior.mean[:, 0].std(0).mean()}
        total = total + (settings.reconstruction or 1) * error
        club_fit = self.club.fitting_loss(latents[:, 1:], predicted, real)
        return WorldLoss(total, club_fit, states[:, :-1].detach(), metrics)
