"""The one policy that every imported model becomes: encoder → hidden layers → output."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from zoo.models.importers.settings import ImportedSettings
from zoo.nn.heads import ActionHead
from zoo.nn.imported import ImportedEncoder
from zoo.nn.layers import ACTIVATIONS
from zoo.policy import Decision, Policy, Tensors
from zoo.spaces.spaces import Spaces

LOG_STD_RANGE = (-20, 2)
GSDE_VARIANCE_FLOOR = 1e-6
SOFT_ALGORITHMS = ("sac", "tqc")
"""Their critics read an action too."""


class Network(nn.Module):
    def __init__(self, encoder: ImportedEncoder, sizes: Sequence[int], activation: str) -> None:
        super().__init__()
        self.encoder = encoder
        *hidden, output = (nn.Linear(*pair) for pair in pairwise(sizes))
        self.layers = nn.ModuleList(hidden)
        self.output = output
        self.activation = ACTIVATIONS[activation]

    def latent(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = self.activation(layer(features))
        return features


class ImportedPolicy(Policy):
    """Its outputs are already in our units, where an action's bounds are ±1."""

    def __init__(self, spaces: Spaces, settings: ImportedSettings) -> None:
        super().__init__(spaces)
        self.settings = settings
        action = spaces.action
        self.head = None if isinstance(action, Box) else ActionHead(spaces)
        width = self.head.size if self.head else action.low.size  # type: ignore[attr-defined]

        def network(more_inputs: int, hidden: Sequence[int], outputs: int) -> Network:
            encoder = ImportedEncoder("imported", spaces.observation_leaves, settings.picture_features)
            return Network(encoder, [encoder.size + more_inputs, *hidden, outputs], settings.activation)

        self.actor = network(0, settings.hidden, width)
        action_inputs = width if settings.algorithm in SOFT_ALGORITHMS else 0
        self.critics: Any = nn.ModuleList(
            network(action_inputs, settings.critic_hidden, 1) for _ in range(settings.critics)
        )
        latent_size = self.actor.output.in_features
        if settings.noise == "fixed":
            self.log_std = nn.Parameter(torch.zeros(width))
        elif settings.noise == "output":
            self.log_std_output = nn.Linear(latent_size, width)
        elif settings.noise == "gsde":
            self.gsde_std = nn.Parameter(torch.zeros(latent_size, width))

    def std(self, latent: Tensor) -> Tensor:
        """Of continuous actions, before any tanh. With gSDE it is that of noise drawn afresh at each step."""
        if self.settings.noise == "fixed":
            return self.log_std.exp().expand(len(latent), -1)
        if self.settings.noise == "output":
            return self.log_std_output(latent).clamp(*LOG_STD_RANGE).exp()
        return (latent.square() @ self.gsde_std.square() + GSDE_VARIANCE_FLOOR).sqrt()

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        settings = self.settings
        encoder = self.actor.encoder
        latent = self.actor.latent(encoder(encoder.prepare(inputs)))
        outputs = self.actor.output(latent)
        noise = "none" if deterministic else settings.noise
        if self.head:
            if noise == "epsilon":
                is_random = torch.rand_like(outputs[:, :1]) < settings.epsilon
                outputs = torch.where(is_random, torch.rand_like(outputs), outputs)
            return Decision(self.head.choose(outputs, noise != "logits"), memory, {})
        if settings.mean_clip:
            outputs = outputs.clamp(-settings.mean_clip, settings.mean_clip)
        if noise in ("fixed", "output", "gsde"):
            outputs = outputs + torch.randn_like(outputs) * self.std(latent)
        return Decision(outputs.tanh() if settings.squash else outputs, memory, {})
