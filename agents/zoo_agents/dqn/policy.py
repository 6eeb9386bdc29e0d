import copy
import math
from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from zoo.errors import UsageError
from zoo.nn.encoders import EncoderFactory
from zoo.nn.heads import ILLEGAL_LOGIT, epsilon_greedy
from zoo.nn.imported import ImportedNetworks, state_encoder
from zoo.nn.layers import MLP, linear
from zoo.nn.sets import PointerOutput
from zoo.policy import Decision, Policy, Readout, Tensors
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces
from zoo_agents.dqn.settings import DQNSettings


def best(values: Tensor, inputs: Tensors) -> Tensor:
    """The index of the highest legal value. [B, actions] -> [B, 1]"""
    return (values.masked_fill(~inputs[MASK], ILLEGAL_LOGIT) if MASK in inputs else values).argmax(-1, keepdim=True)


class QNetwork(nn.Module):
    def __init__(self, spaces: Spaces, settings: DQNSettings, encoder: EncoderFactory | None = None) -> None:
        super().__init__()
        self.encoder = state_encoder(spaces, settings, settings.normalise_observations, encoder)
        self.body = MLP(self.encoder.size, settings.hidden, settings.activation)
        self.duelling = settings.duelling
        outputs = spaces.mask_size + settings.duelling
        self.output: Any = linear(self.body.size, outputs, 0.1)
        if pointer := self.encoder.pointer:
            after_value = pointer._replace(first=pointer.first + settings.duelling)
            self.output = PointerOutput(self.body.size, outputs, 0.1, after_value)

    def forward(self, prepared: Tensors) -> Tensor:
        features = self.encoder(prepared)
        if self.encoder.pointer:
            outputs = self.output(self.body(features[..., : self.encoder.size]), features)
        else:
            outputs = self.output(self.body(features))
        if not self.duelling:
            return outputs
        value, advantages = outputs.split([1, outputs.shape[-1] - 1], -1)
        return value + advantages - advantages.mean(-1, keepdim=True)


class QPolicy(Policy):
    def __init__(self, spaces: Spaces, settings: DQNSettings, encoder: EncoderFactory | None = None) -> None:
        super().__init__(spaces)
        if not isinstance(spaces.action, Discrete):
            raise UsageError(f"dqn needs Discrete actions, not {type(spaces.action).__name__}. Use ppo or sac.")
        self.network = QNetwork(spaces, settings, encoder)
        self.final_epsilon = settings.final_epsilon
        self.slow_network = copy.deepcopy(self.network).requires_grad_(False)

    @torch.no_grad()
    def adopt(self, old: ImportedNetworks) -> None:
        """Take an imported model's weights, with its values in the rewards' own units."""
        network = self.network
        old.actor.copy_into(network.encoder, network.body)
        network.output.weight.copy_(old.actor.output.weight * old.value_scale)
        network.output.bias.copy_(old.actor.output.bias * old.value_scale)
        self.update_copies()

    def update_copies(self) -> None:
        self.slow_network.load_state_dict(self.network.state_dict())

    def explore(self, inputs: Tensors, memory: Tensors, epsilon: float | None) -> Decision:
        values = self.network(self.network.encoder.prepare(inputs))
        if epsilon is not None:
            values = torch.where(torch.rand_like(values[:, :1]) < epsilon, torch.rand_like(values), values)
        return Decision(best(values, inputs).float(), memory, {})

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        return self.explore(inputs, memory, None if deterministic else self.final_epsilon)

    def inspect(self, inputs: Tensors, memory: Tensors, actions: Tensor) -> Readout:
        q_values = self.network(self.network.encoder.prepare(inputs))
        if MASK in inputs:
            q_values = q_values.masked_fill(~inputs[MASK], -math.inf)
        spread = epsilon_greedy(q_values, self.final_epsilon)
        return Readout(*spread, q_values.amax(-1, keepdim=True), q_values, memory)
