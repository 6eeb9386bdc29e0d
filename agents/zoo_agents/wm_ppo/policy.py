import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.errors import UsageError
from zoo.nn.encoders import Encoder
from zoo.nn.heads import ActionHead
from zoo.nn.layers import MLP, linear
from zoo.nn.normalisers import RunningMoments
from zoo.nn.values import HistogramValue
from zoo.policy import FIRST, LAST_REWARD, Decision, Policy, Tensors
from zoo.spaces.leaves import image_layout
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces
from zoo_agents.wm_ppo.settings import WorldModelSettings
from zoo_agents.wm_ppo.transformer import Stack, ages, visible

HIDDEN = 64
LOG_VARIANCE_RANGE = (-6.0, 2.0)
# The columns of a token: the normalised state and last reward, and the last action. FIRST is the third.
VECTOR, LAST_ACTION = "vector", "last_action"
# A memory holds LAST_ACTION, the next token's age, and a cache for each stack.
AGE, BACKBONE, ACTOR, CRITIC = "age", "backbone", "actor", "critic"


class Features(NamedTuple):
    tokens: Tensor
    mask: Tensor
    age: Tensor
    keys_and_values: list[Tensor]


class Forecast(NamedTuple):
    """A Gaussian over the next state and reward, and the logits of terminating and of timing out."""

    mean: Tensor
    log_variance: Tensor
    endings: Tensor


class Actor(nn.Module):
    """All the weights that choose an action, so that an averaged copy can stand in for them."""

    def __init__(self, spaces: Spaces, settings: WorldModelSettings, vector_size: int) -> None:
        super().__init__()
        self.head = ActionHead(spaces, initial_std=settings.initial_std)
        self.embed_percept = linear(vector_size, settings.width, 1.0)
        self.embed_action = linear(self.head.feature_size, settings.width, 0.5)
        self.backbone, self.stack = Stack(settings), Stack(settings)
        self.hidden, self.output = linear(settings.width, HIDDEN), linear(HIDDEN, self.head.size, 0.01)

    def features(self, steps: Tensors, memory: Tensors) -> Features:
        """The backbone over [B, n] steps that follow `memory`."""
        age = ages(steps[FIRST], memory[AGE])
        mask = visible(age, self.backbone.cache_shape[3])
        last_action = self.embed_action(self.head.features(steps[LAST_ACTION])) * ~steps[FIRST][..., None]
        tokens, keys_and_values = self.backbone(self.embed_percept(steps[VECTOR]) + last_action, memory[BACKBONE], mask)
        return Features(tokens, mask, age, keys_and_values)

    def outputs(self, tokens: Tensor, legal: Tensor | None, offsets: Tensors | None = None) -> Tensor:
        """`offsets` gives each row its own change to a layer's weights, [B, out, in] under the layer's name."""

        def through(name: str, inputs: Tensor) -> Tensor:
            result = getattr(self, name)(inputs)
            return result + inputs @ offsets[name].mT if offsets and name in offsets else result

        return self.head.restrict(through("output", through("hidden", tokens).relu()), legal)


class WorldHeads(nn.Module):
    """Predicts what follows an action."""

    def __init__(self, width: int, vector_size: int) -> None:
        super().__init__()
        self.body, self.output = MLP(2 * width, [HIDDEN], "relu"), linear(HIDDEN, 2 * vector_size + 2, 0.01)
        self.sizes = [vector_size, vector_size, 2]

    def forward(self, tokens: Tensor, action: Tensor, vector: Tensor) -> Forecast:
        change, spread, endings = self.output(self.body(torch.cat([tokens, action], -1))).split(self.sizes, -1)
        low, high = LOG_VARIANCE_RANGE
        state = functional.pad(vector[..., :-1], (0, 1))  # States change little in a step; rewards need not.
        return Forecast(state + change, low + (high - low) * (spread + 1).sigmoid(), endings)


class WorldModelPolicy(Policy):
    is_exportable = False

    def __init__(self, spaces: Spaces, settings: WorldModelSettings) -> None:
        super().__init__(spaces)
        if any(image_layout(leaf.space) for leaf in spaces.observation_leaves):
            raise UsageError("wm-ppo predicts state vectors, so it cannot take images. Use ppo or epo.")
        self.encoder = Encoder("state", spaces.observation_leaves, normalise=True)
        self.rewards, self.returns = RunningMoments(1), RunningMoments(1)
        self.actor = Actor(spaces, settings, self.encoder.size + 1)
        self.averaged = copy.deepcopy(self.actor).requires_grad_(False) if settings.averaging else None
        self.world = WorldHeads(settings.width, self.encoder.size + 1)
        self.critic, self.value_head = Stack(settings), HistogramValue(1, settings.value_bins)
        self.value_logits = nn.Sequential(
            MLP(settings.width, [HIDDEN], "relu"), linear(HIDDEN, settings.value_bins, 0.1)
        )

    @property
    def acting(self) -> Actor:
        return self.averaged or self.actor

    def initial_memory(self, rows: int) -> Tensors:
        cache = torch.zeros(rows, *self.critic.cache_shape, device=self.device, dtype=self.dtype)
        last_action = cache.new_zeros(rows, self.actor.head.width)
        return {AGE: cache.new_zeros(rows, dtype=torch.int64), LAST_ACTION: last_action, BACKBONE: cache, ACTOR: cache}

    def transition_vector(self, inputs: Tensors, reward: Tensor, first: Tensor | None = None) -> Tensor:
        """The standardised state followed by the reward that led to it. An episode's `first` state has none."""
        reward = self.rewards(reward[..., None])
        state = self.encoder(self.encoder.prepare(inputs))
        return torch.cat([state, reward if first is None else reward * ~first[..., None]], -1)

    def forward(
        self, inputs: Tensors, memory: Tensors, deterministic: bool = True, offsets: Tensors | None = None
    ) -> Decision:
        actor, vector = self.acting, self.transition_vector(inputs, inputs[LAST_REWARD], inputs[FIRST])
        step = {VECTOR: vector[:, None], LAST_ACTION: memory[LAST_ACTION][:, None], FIRST: inputs[FIRST][:, None]}
        features = actor.features(step, memory)
        tokens, keys_and_values = actor.stack(features.tokens, memory[ACTOR], features.mask)
        outputs = actor.outputs(tokens, inputs[MASK][:, None] if MASK in inputs else None, offsets)[:, 0]
        actions = actor.head.choose(outputs, deterministic)
        caches = {
            BACKBONE: actor.backbone.cache_after(features.keys_and_values, 1),
            ACTOR: actor.stack.cache_after(keys_and_values, 1),
        }
        return Decision(actions, {AGE: features.age[:, 0] + 1, LAST_ACTION: actions, **caches}, {"outputs": outputs})

    def explore(self, inputs: Tensors, memory: Tensors) -> Decision:
        return self(inputs, memory, deterministic=False)

    def predict(self, tokens: Tensor, actions: Tensor, vector: Tensor) -> Forecast:
        return self.world(tokens, self.actor.embed_action(self.actor.head.features(actions)), vector)
