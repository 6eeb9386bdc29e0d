"""The one policy that every imported model becomes: encoder → hidden layers → output."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from zoo.nn.heads import ActionHead, Spread, epsilon_greedy, squashed_spread
from zoo.nn.imported import ImportedEncoder, ImportedNetwork
from zoo.policy import Decision, Policy, Readout, Tensors
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces
from zoo_agents.imported.settings import ImportedSettings

LOG_STD_RANGE = (-20, 2)
GSDE_VARIANCE_FLOOR = 1e-6
GSDE_STD_RANGE = (0.05, 1.0)
TYPICAL_INPUTS = 256
Q_CRITIC_ALGORITHMS = ("sac", "tqc", "td3", "ddpg")
"""Their critics read an action too."""


class ImportedPolicy(Policy):
    """Its outputs are already in our units, where an action's bounds are ±1."""

    def __init__(self, spaces: Spaces, settings: ImportedSettings) -> None:
        super().__init__(spaces)
        self.settings = settings
        action = spaces.action
        self.head = None if isinstance(action, Box) else ActionHead(spaces)
        width = self.head.size if self.head else action.low.size  # type: ignore[attr-defined]

        def network(more_inputs: int, hidden: Sequence[int], outputs: int) -> ImportedNetwork:
            encoder = ImportedEncoder("imported", spaces.observation_leaves, settings.picture_features)
            return ImportedNetwork(encoder, [encoder.size + more_inputs, *hidden, outputs], settings.activation)

        self.actor = network(0, settings.hidden, width)
        action_inputs = width if settings.algorithm in Q_CRITIC_ALGORITHMS else 0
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
            return self.log_std.exp().expand(*latent.shape[:-1], -1)
        if self.settings.noise == "output":
            return self.log_std_output(latent).clamp(*LOG_STD_RANGE).exp()
        return (latent.square() @ self.gsde_std.square() + GSDE_VARIANCE_FLOOR).sqrt()

    @torch.no_grad()
    def typical_log_std(self) -> Tensor:
        """One spread for each element of the action. gSDE's depends on the state, so it is averaged over some."""
        if self.settings.noise == "fixed":
            return self.log_std
        features = torch.randn(TYPICAL_INPUTS, self.actor.encoder.size, generator=torch.Generator().manual_seed(0))
        log_std = self.std(self.actor.latent(features.to(self.device))).log().mean(0)
        return log_std.clamp(*map(math.log, GSDE_STD_RANGE))

    def _outputs(self, inputs: Tensors) -> tuple[Tensor, Tensor]:
        """Logits, Q-values or the means of continuous actions, and the last hidden layer."""
        encoder, limit = self.actor.encoder, self.settings.mean_clip
        latent = self.actor.latent(encoder(encoder.prepare(inputs)))
        outputs = self.actor.output(latent)
        return outputs.clamp(-limit, limit) if limit else outputs, latent

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        settings = self.settings
        outputs, latent = self._outputs(inputs)
        noise = "none" if deterministic else settings.noise
        if self.head:
            if noise == "epsilon":
                is_random = torch.rand_like(outputs[:, :1]) < settings.epsilon
                outputs = torch.where(is_random, torch.rand_like(outputs), outputs)
            outputs = self.head.restrict(outputs, inputs.get(MASK))
            return Decision(self.head.choose(outputs, noise != "logits"), memory, {})
        if noise in ("fixed", "output", "gsde"):
            outputs = outputs + torch.randn_like(outputs) * self.std(latent)
        return Decision(outputs.tanh() if settings.squash else outputs, memory, {})

    def inspect(self, inputs: Tensors, memory: Tensors, actions: Tensor) -> Readout:
        outputs, latent = self._outputs(inputs)
        if self.settings.noise == "epsilon":
            q_values = outputs.masked_fill(~inputs[MASK], -math.inf) if MASK in inputs else outputs
            spread = epsilon_greedy(q_values, self.settings.epsilon)
            return Readout(*spread, q_values.amax(-1, keepdim=True), q_values, memory)
        spread = self._choices(outputs, inputs.get(MASK)) if self.head else self._numbers(outputs, latent)
        return Readout(*spread, self._value(inputs, spread.mean), None, memory)

    def _choices(self, outputs: Tensor, mask: Tensor | None) -> Spread:
        assert self.head
        spread = self.head.describe(self.head.restrict(outputs, mask))
        if self.settings.noise == "logits":
            return spread
        return Spread([epsilon_greedy(choice, 0).choices[0] for choice in spread.choices])  # It never samples.

    def _numbers(self, mean: Tensor, latent: Tensor) -> Spread:
        settings = self.settings
        if settings.noise == "none":
            return Spread([], mean.tanh() if settings.squash else mean)
        return squashed_spread(mean, self.std(latent)) if settings.squash else Spread([], mean, self.std(latent))

    def _value(self, inputs: Tensors, greedy_actions: Tensor | None) -> Tensor | None:
        """The lowest of the critics' estimates."""
        values = []
        for critic in self.critics:
            features = critic.encoder(critic.encoder.prepare(inputs))
            if self.settings.algorithm in Q_CRITIC_ALGORITHMS and greedy_actions is not None:
                features = torch.cat([features, greedy_actions], -1)
            values.append(critic.output(critic.latent(features)))
        return torch.stack(values).amin(0) if values else None

    def value_unit(self, reward_unit: float) -> float:
        return self.settings.value_scale
