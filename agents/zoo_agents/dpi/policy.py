"""The world model, the actor and the value. A *state* is the latent z followed by the recurrent history h."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from zoo.collect.rollout import Rollout
from zoo.nn.encoders import EncoderFactory
from zoo.nn.heads import ActionHead, describe_squashed_gaussian, squashed_gaussian
from zoo.nn.layers import MLP, full_precision, linear
from zoo.nn.normalisers import RunningMoments
from zoo.policy import FIRST, Decision, Policy, Readout, Tensors
from zoo.spaces.actions import is_bounded
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces
from zoo_agents.dpi.gaussian import Gaussian
from zoo_agents.dpi.senses import Decoder, LatentEncoder, OwnLatentEncoder, Senses
from zoo_agents.dpi.settings import DPISettings

HISTORY = "history"
ACTION_GAIN = 3.0
"""Scales the action up. It has far fewer numbers than the latent, so its effect would otherwise be learned last."""
CONTINUATION_BIAS = 4.0
"""Added to the continuation logit, so that an untrained model does not end every imagined episode at once."""


class Choice(NamedTuple):
    """What the actor chose."""

    actions: Tensor
    outputs: Tensor
    """The parameters of the action distribution."""
    log_probs: Tensor | None = None
    """Given only for sampled actions that gradients pass through."""


class Network(nn.Module):
    def __init__(self, inputs: int, hidden: list[int], outputs: int, gain: float) -> None:
        super().__init__()
        self.body = MLP(inputs, hidden, "silu")
        self.output = linear(hidden[-1], outputs, gain)

    def forward(self, inputs: Tensor) -> Tensor:
        return full_precision(self.output(self.body(inputs)))


class Transition(nn.Module):
    """h' = GRU(h, z, a), and p(z' | h')."""

    def __init__(self, action_size: int, settings: DPISettings) -> None:
        super().__init__()
        self.entry = MLP(settings.latent + action_size, [settings.width], "silu")
        self.cell = nn.GRUCell(settings.width, settings.history)
        self.next_latent = Network(settings.history, [settings.width], 2 * settings.latent, 1.0)

    def embed(self, latents: Tensor, actions: Tensor) -> Tensor:
        return self.entry(torch.cat([latents, ACTION_GAIN * actions], -1))

    def forward(self, latent: Tensor, action: Tensor, history: Tensor) -> Tensor:
        return full_precision(self.cell(self.embed(latent, action), history))

    def unroll(self, latents: Tensor, actions: Tensor) -> Tensor:
        """The histories along a sequence, starting from zeros. [B, T] -> [B, T + 1]"""
        histories = [latents.new_zeros(len(latents), self.cell.hidden_size)]
        for step in self.embed(latents, actions).unbind(1):
            histories.append(full_precision(self.cell(step, histories[-1])))
        return torch.stack(histories, 1)

    def prior(self, histories: Tensor) -> Gaussian:
        return Gaussian.of(self.next_latent(histories))


class ImaginingPolicy(Policy):
    def __init__(self, spaces: Spaces, settings: DPISettings, encoder: EncoderFactory | None = None) -> None:
        super().__init__(spaces)
        self.sizes = [settings.latent, settings.history]
        self.imagination_length = settings.imagination
        self.is_differentiable = all(is_bounded(leaf.space, spaces.widest_range) for leaf in spaces.action_leaves)
        """Whether gradients can pass through actions. If not, the actor learns by REINFORCE."""
        self.value_scale = max(1 - settings.gamma, 1e-3) ** -0.5  # It keeps the value network's outputs small.
        state_size = sum(self.sizes)
        hidden = [settings.width] * 2

        self.head = ActionHead(spaces)
        self.senses = Senses(
            spaces,
            settings.frame_stack,
            has_own_encoder=encoder is not None,
            sharpen=settings.sharpen,
            saliency=settings.saliency,
        )
        self.can_dream = self.senses.camera is not None
        self.encoder = OwnLatentEncoder(spaces, settings, encoder) if encoder else LatentEncoder(self.senses, settings)
        self.decoder = Decoder(self.senses, settings)
        self.momentum_encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        self.transition = Transition(self.head.feature_size, settings)
        self.rewards = RunningMoments(1)
        self.outcome_head = Network(state_size, hidden, 2, 0.1)

        # A squashed Gaussian takes a mean and a log standard deviation for each element of the action.
        actor_outputs = 2 * self.head.size if self.is_differentiable else self.head.size
        self.actor = Network(state_size, hidden, actor_outputs, 0.01)
        self.value = Network(state_size, hidden, 1, 0.01)
        self.slow_value = copy.deepcopy(self.value).requires_grad_(False)

    def initial_memory(self, rows: int) -> Tensors:
        _, history_size = self.sizes
        return {HISTORY: torch.zeros(rows, history_size, device=self.device, dtype=self.dtype)}

    @property
    def reward_rms(self) -> Tensor:
        """The real rewards' root mean square, which is the unit of imagined rewards and of values."""
        return torch.hypot(self.rewards.mean, self.rewards.std)

    def outcome(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """For the step that led to each state: its standardised reward, and the logit that the episode continues."""
        reward, continuation_logit = self.outcome_head(states).unbind(-1)
        return reward, continuation_logit + CONTINUATION_BIAS

    def choose(self, states: Tensor, greedy: bool, mask: Tensor | None = None) -> Choice:
        outputs = self.actor(states)
        if not self.is_differentiable:
            legal_outputs = self.head.restrict(outputs, mask).detach()
            return Choice(self.head.choose(legal_outputs, greedy).detach(), outputs)
        if greedy:
            return Choice(outputs[..., : self.head.size].tanh(), outputs)
        actions, log_probs = squashed_gaussian(outputs)
        return Choice(actions, outputs, log_probs)

    def features(self, actions: Tensor) -> Tensor:
        """Actions as the transition model reads them."""
        return actions if self.is_differentiable else self.head.features(actions)

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        history = memory[HISTORY].masked_fill(inputs[FIRST][:, None], 0)
        one_step_sequences = {key: value[:, None] for key, value in inputs.items()}
        posterior = self.encoder(self.senses(one_step_sequences))
        latent = (posterior.mean if deterministic else posterior.sample())[:, 0]
        actions = self.choose(torch.cat([latent, history], -1), deterministic, inputs.get(MASK)).actions
        next_history = self.transition(latent, self.features(actions), history)
        return Decision(actions, {HISTORY: next_history}, {})

    def inspect(self, inputs: Tensors, memory: Tensors, actions: Tensor) -> Readout:
        """For the likeliest latents."""
        latents = self.encoder(self.senses(inputs)).mean
        action_features = self.features(actions)
        history = memory[HISTORY]
        histories = []
        for step in range(latents.shape[1]):
            history = history.masked_fill(inputs[FIRST][:, step, None], 0)
            histories.append(history)
            history = self.transition(latents[:, step], action_features[:, step], history)
        states = torch.cat([latents, torch.stack(histories, 1)], -1)

        outputs = self.actor(states)
        if self.is_differentiable:
            spread = describe_squashed_gaussian(outputs)
        else:
            spread = self.head.describe(self.head.restrict(outputs, inputs.get(MASK)))
        value = self.value(states) * self.value_scale * self.reward_rms
        return Readout(*spread, value, None, {HISTORY: history})

    def forget_returns(self) -> None:
        self.rewards.count.zero_()

    def value_unit(self, reward_unit: float) -> float:
        return 1.0

    def update_copies(self) -> None:
        self.momentum_encoder.load_state_dict(self.encoder.state_dict())
        self.slow_value.load_state_dict(self.value.state_dict())

    @torch.no_grad()
    def dream(self, episode: Rollout) -> Tensors:
        """The imagined video starts again from a real frame after every `imagination` predicted ones."""
        camera = self.senses.camera
        actions = self.features(episode.actions[:, :1].transpose(0, 1))
        observations = self.senses({key: value[None, :-1, 0] for key, value in episode.inputs.items()})
        assert camera and observations.plain_frames is not None
        latents = self.encoder(observations).mean
        histories = self.transition.unroll(latents, actions)

        imagined = []
        for step in range(latents.shape[1]):
            if step % (self.imagination_length + 1) == 0:
                latent = latents[:, step]
                history = histories[:, step]
            imagined.append(latent)
            history = self.transition(latent, actions[:, step], history)
            latent = self.transition.prior(history).mean
        videos = {
            "real": observations.plain_frames[0, -len(imagined) :],
            "reconstructed": self.decoder.frames(latents[0]),
            "imagined": self.decoder.frames(torch.cat(imagined)),
        }
        return {label: camera.to_rgb(frames) for label, frames in videos.items()}
