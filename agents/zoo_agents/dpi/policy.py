"""The world model, and the actor and value that live in it. A state is [z, h]."""

import copy

import torch
from torch import Tensor, nn

from zoo.collect.rollout import Rollout
from zoo.nn.heads import ActionHead, squashed_gaussian
from zoo.nn.layers import MLP, full_precision, linear
from zoo.nn.normalisers import RunningMoments
from zoo.policy import FIRST, Decision, Policy, Tensors
from zoo.spaces.actions import is_bounded
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces
from zoo_agents.dpi.gaussian import Gaussian
from zoo_agents.dpi.senses import Decoder, LatentEncoder, Senses
from zoo_agents.dpi.settings import DPISettings

HISTORY = "history"
ACTION_GAIN = 3.0
"""Or an action's few numbers would be lost among the latent's many, and its effect learned last."""
GOES_ON_AT_FIRST = 4.0
"""Added to the continuation's logit, so that an untrained model does not end every dream at once."""


class Network(nn.Module):
    def __init__(self, inputs: int, hidden: list[int], outputs: int, gain: float) -> None:
        super().__init__()
        self.body, self.output = MLP(inputs, hidden, "silu"), linear(hidden[-1], outputs, gain)

    def forward(self, inputs: Tensor) -> Tensor:
        return full_precision(self.output(self.body(inputs)))


class Transition(nn.Module):
    """h' = GRU(h, z, a), and p(z' | h')."""

    def __init__(self, action_size: int, settings: DPISettings) -> None:
        super().__init__()
        self.entry = MLP(settings.latent + action_size, [settings.width], "silu")
        self.cell = nn.GRUCell(settings.width, settings.history)
        self.next_latent = Network(settings.history, [settings.width], 2 * settings.latent, 1.0)

    def take_in(self, latents: Tensor, actions: Tensor) -> Tensor:
        return self.entry(torch.cat([latents, ACTION_GAIN * actions], -1))

    def forward(self, latent: Tensor, action: Tensor, history: Tensor) -> Tensor:
        return full_precision(self.cell(self.take_in(latent, action), history))

    def unroll(self, latents: Tensor, actions: Tensor) -> Tensor:
        """[B, T] steps -> [B, T + 1] histories, from an empty one."""
        histories = [latents.new_zeros(len(latents), self.cell.hidden_size)]
        for step in self.take_in(latents, actions).unbind(1):
            histories.append(full_precision(self.cell(step, histories[-1])))
        return torch.stack(histories, 1)

    def prior(self, histories: Tensor) -> Gaussian:
        return Gaussian.of(self.next_latent(histories))


class ImaginingPolicy(Policy):
    def __init__(self, spaces: Spaces, settings: DPISettings) -> None:
        super().__init__(spaces)
        self.sizes, self.dream_length = [settings.latent, settings.history], settings.imagination
        state, hidden = sum(self.sizes), [settings.width] * 2
        self.head = ActionHead(spaces)
        self.is_differentiable = all(is_bounded(leaf.space) for leaf in spaces.action_leaves)
        """Whether gradients can pass through actions; if not, the actor learns by the score function."""
        self.senses = Senses(spaces, settings.frame_stack)
        self.can_dream = self.senses.camera is not None
        self.encoder, self.decoder = LatentEncoder(self.senses, settings), Decoder(self.senses, settings)
        self.momentum_encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        self.transition = Transition(self.head.feature_size, settings)
        self.rewards, self.outcome_head = RunningMoments(1), Network(state, hidden, 2, 0.1)
        self.actor = Network(state, hidden, self.head.size * (1 + self.is_differentiable), 0.01)
        self.value = Network(state, hidden, 1, 0.01)
        self.slow_value = copy.deepcopy(self.value).requires_grad_(False)

    def initial_memory(self, rows: int) -> Tensors:
        return {HISTORY: torch.zeros(rows, self.sizes[1], device=self.device, dtype=self.dtype)}

    def outcome(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """For the step that led to each state: its standardised reward, and the logit of the episode's going on."""
        reward, goes_on = self.outcome_head(states).unbind(-1)
        return reward, goes_on + GOES_ON_AT_FIRST

    def choose(self, states: Tensor, greedy: bool, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Actions, and the actor's outputs; where the actions are differentiable, their log-probability instead."""
        outputs = self.actor(states)
        if not self.is_differentiable:
            return self.head.choose(self.head.restrict(outputs, mask).detach(), greedy).detach(), outputs
        return (outputs[..., : self.head.size].tanh(), outputs) if greedy else squashed_gaussian(outputs)

    def features(self, actions: Tensor) -> Tensor:
        return actions if self.is_differentiable else self.head.features(actions)

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        history = memory[HISTORY].masked_fill(inputs[FIRST][:, None], 0)
        belief = self.encoder(self.senses({key: value[:, None] for key, value in inputs.items()}))
        latent = (belief.mean if deterministic else belief.sample())[:, 0]
        actions, _ = self.choose(torch.cat([latent, history], -1), deterministic, inputs.get(MASK))
        return Decision(actions, {HISTORY: self.transition(latent, self.features(actions), history)}, {})

    @torch.no_grad()
    def dream(self, episode: Rollout) -> Tensors:
        """The imagined film sees one real frame in every `imagination` + 1, and between them only the actions."""
        camera, actions = self.senses.camera, self.features(episode.actions[:, :1].transpose(0, 1))
        sight = self.senses({key: value[None, :-1, 0] for key, value in episode.inputs.items()})
        assert camera and sight.frames is not None
        latents = self.encoder(sight).mean
        histories, imagined = self.transition.unroll(latents, actions), []
        for step in range(latents.shape[1]):
            if step % (self.dream_length + 1) == 0:
                latent, history = latents[:, step], histories[:, step]
            imagined.append(latent)
            history = self.transition(latent, actions[:, step], history)
            latent = self.transition.prior(history).mean
        films = {
            "real": sight.frames[0, -len(imagined) :],
            "reconstructed": self.decoder.frames(latents[0]),
            "imagined": self.decoder.frames(torch.cat(imagined)),
        }
        return {label: camera.develop(frames) for label, frames in films.items()}
