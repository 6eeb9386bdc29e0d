import copy
import math

import torch
from torch import Tensor, nn

from zoo.nn.encoders import EncoderFactory
from zoo.nn.heads import describe_squashed_gaussian, squashed_gaussian
from zoo.nn.imported import ImportedNetworks, state_encoder
from zoo.nn.layers import MLP, linear
from zoo.policy import Decision, Policy, Readout, Tensors
from zoo.spaces.actions import require_bounded
from zoo.spaces.spaces import Spaces
from zoo_agents.sac.critics import NormalisedCritics, TwinCritics
from zoo_agents.sac.settings import SACSettings


class SoftPolicy(Policy):
    def __init__(self, spaces: Spaces, settings: SACSettings, encoder: EncoderFactory | None = None) -> None:
        super().__init__(spaces)
        self.width = require_bounded(spaces, "sac")
        self.encoder = state_encoder(spaces, settings, settings.normalise_observations, encoder)
        self.body = MLP(self.encoder.size, settings.hidden, settings.activation)
        self.output = linear(self.body.size, 2 * self.width, 0.01)
        self.mean_clip = settings.mean_clip
        critic_hidden = settings.critic_hidden or settings.hidden
        critics_class = NormalisedCritics if settings.crossq else TwinCritics
        self.critics = critics_class(self.encoder.size + self.width, critic_hidden, settings.activation)
        self.slow_critics = None if settings.crossq else copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.full((), math.log(settings.initial_temperature)))

    def outputs(self, states: Tensor) -> Tensor:
        outputs = self.output(self.body(states))
        if not self.mean_clip:
            return outputs
        mean, log_std = outputs.chunk(2, -1)
        return torch.cat([mean.clamp(-self.mean_clip, self.mean_clip), log_std], -1)

    @torch.no_grad()
    def adopt(self, old: ImportedNetworks) -> None:
        """Take an imported model's weights. A single critic becomes both twins."""
        old.actor.copy_into(self.encoder, self.body)
        means, log_stds = slice(self.width), slice(self.width, None)
        self.output.weight[means] = old.actor.output.weight
        self.output.bias[means] = old.actor.output.bias
        if old.log_std is not None:
            self.output.weight[log_stds] = 0
            self.output.bias[log_stds] = old.log_std
        if old.log_std_output is not None:
            self.output.weight[log_stds] = old.log_std_output.weight
            self.output.bias[log_stds] = old.log_std_output.bias
        assert isinstance(self.critics, TwinCritics)
        if not (critics := old.critics_of(self.critics.hidden)):
            return
        for twin, critic in enumerate([critics[0], critics[-1]]):
            layers = [*critic.layers, critic.output]
            for weight, bias, layer in zip(self.critics.weights, self.critics.biases, layers, strict=True):
                scale = old.value_scale if layer is critic.output else 1
                weight[twin] = layer.weight.T * scale
                bias[twin] = layer.bias * scale
        self.update_copies()

    def update_copies(self) -> None:
        if self.slow_critics:
            self.slow_critics.load_state_dict(self.critics.state_dict())

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        outputs = self.outputs(self.encoder(self.encoder.prepare(inputs)))
        actions = outputs[:, : self.width].tanh() if deterministic else squashed_gaussian(outputs)[0]
        return Decision(actions, memory, {})

    def inspect(self, inputs: Tensors, memory: Tensors, actions: Tensor) -> Readout:
        """The value is the more cautious critic's, for the greedy action."""
        states = self.encoder(self.encoder.prepare(inputs))
        spread = describe_squashed_gaussian(self.outputs(states))
        assert spread.mean is not None
        values = self.critics(states.flatten(0, 1), spread.mean.detach().flatten(0, 1)).amin(0)
        return Readout(*spread, values.view(*states.shape[:2], 1), None, memory)
