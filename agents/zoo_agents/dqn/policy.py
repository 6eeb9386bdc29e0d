import copy

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from zoo.errors import UsageError
from zoo.models.importers.continuing import copy_network
from zoo.models.importers.policy import ImportedPolicy
from zoo.nn.heads import ILLEGAL_LOGIT
from zoo.nn.imported import make_encoder
from zoo.nn.layers import MLP, linear
from zoo.policy import Decision, Policy, Tensors
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces
from zoo_agents.dqn.settings import DQNSettings


def best(values: Tensor, inputs: Tensors) -> Tensor:
    """The index of the highest legal value. [B, actions] -> [B, 1]"""
    return (values.masked_fill(~inputs[MASK], ILLEGAL_LOGIT) if MASK in inputs else values).argmax(-1, keepdim=True)


class QNetwork(nn.Module):
    def __init__(self, spaces: Spaces, settings: DQNSettings) -> None:
        super().__init__()
        self.encoder = make_encoder("state", spaces.observation_leaves, settings, settings.normalise_observations)
        self.body = MLP(self.encoder.size, settings.hidden, settings.activation)
        self.duelling = settings.duelling
        self.output = linear(self.body.size, spaces.mask_size + settings.duelling, 0.1)

    def forward(self, prepared: Tensors) -> Tensor:
        outputs = self.output(self.body(self.encoder(prepared)))
        if not self.duelling:
            return outputs
        value, advantages = outputs.split([1, outputs.shape[-1] - 1], -1)
        return value + advantages - advantages.mean(-1, keepdim=True)


class QPolicy(Policy):
    def __init__(self, spaces: Spaces, settings: DQNSettings) -> None:
        super().__init__(spaces)
        if not isinstance(spaces.action, Discrete):
            raise UsageError(f"dqn needs Discrete actions, not {type(spaces.action).__name__}. Use ppo or sac.")
        self.network, self.final_epsilon = QNetwork(spaces, settings), settings.final_epsilon
        self.slow_network = copy.deepcopy(self.network).requires_grad_(False)

    @torch.no_grad()
    def adopt(self, old: ImportedPolicy) -> None:
        """Take an imported model's weights, with its values in the rewards' own units."""
        network = self.network
        copy_network(old.actor, network.encoder, network.body)
        network.output.weight.copy_(old.actor.output.weight * old.settings.value_scale)
        network.output.bias.copy_(old.actor.output.bias * old.settings.value_scale)
        self.slow_network.load_state_dict(network.state_dict())

    def explore(self, inputs: Tensors, memory: Tensors, epsilon: float) -> Decision:
        values = self.network(self.network.encoder.prepare(inputs))
        if epsilon:
            values = torch.where(torch.rand_like(values[:, :1]) < epsilon, torch.rand_like(values), values)
        return Decision(best(values, inputs).float(), memory, {})

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        return self.explore(inputs, memory, 0 if deterministic else self.final_epsilon)
