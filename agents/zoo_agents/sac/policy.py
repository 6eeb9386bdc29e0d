import copy
import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from zoo.errors import UsageError
from zoo.nn.encoders import Encoder
from zoo.nn.heads import squashed_gaussian
from zoo.nn.layers import MLP, linear, normal
from zoo.policy import Decision, Policy, Tensors
from zoo.spaces.actions import require_bounded
from zoo.spaces.leaves import image_layout
from zoo.spaces.spaces import Spaces
from zoo_agents.sac.settings import SACSettings


class TwinCritics(nn.Module):
    """Two independent networks, computed as one batched product."""

    def __init__(self, inputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        shapes = list(pairwise([inputs, *hidden, 1]))
        self.weights = nn.ParameterList(normal(2, *shape) / math.sqrt(2 * shape[0]) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(2, 1, outputs) for _, outputs in shapes)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        """[B, ...] -> [2, B]"""
        values = torch.cat([states, actions], -1).expand(2, -1, -1)
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if index:
                values = values.relu()
            values = torch.baddbmm(bias, values, weight)
        return values.squeeze(-1)


class SoftPolicy(Policy):
    def __init__(self, spaces: Spaces, settings: SACSettings) -> None:
        super().__init__(spaces)
        self.width = require_bounded(spaces, "sac")
        if any(image_layout(leaf.space) for leaf in spaces.observation_leaves):
            raise UsageError("sac cannot take images. Use ppo.")
        self.encoder = Encoder("state", spaces.observation_leaves, settings.normalise_observations)
        self.body = MLP(self.encoder.size, settings.hidden, "relu")
        self.output = linear(self.body.size, 2 * self.width, 0.01)
        self.critics = TwinCritics(self.encoder.size + self.width, settings.hidden)
        self.slow_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.full((), math.log(settings.initial_temperature)))

    def outputs(self, states: Tensor) -> Tensor:
        return self.output(self.body(states))

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        outputs = self.outputs(self.encoder(self.encoder.prepare(inputs)))
        actions = outputs[:, : self.width].tanh() if deterministic else squashed_gaussian(outputs)[0]
        return Decision(actions, memory, {})
