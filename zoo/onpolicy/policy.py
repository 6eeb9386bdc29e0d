"""Separate actor and critic networks, for any spaces, with optional memory and an optional condition."""

import copy
from collections.abc import Sequence

import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.errors import UsageError, quoted, suggestion
from zoo.nn.encoders import CustomEncoder, Encoder, EncoderFactory
from zoo.nn.heads import ActionHead
from zoo.nn.layers import MLP, FiLMNetwork, RecurrentCore, linear
from zoo.nn.normalisers import RunningMoments
from zoo.nn.values import HistogramValue, ScalarValue
from zoo.onpolicy.settings import OnPolicySettings
from zoo.policy import FIRST, Decision, Policy, Tensors
from zoo.spaces.leaves import Leaf
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces


class Tower(nn.Module):
    """encoder → core → body → output.

    The encoder and core are the *trunk*. The condition enters after it, so one pass of the trunk, and one memory,
    serve every condition.
    """

    def __init__(
        self, encoder: Encoder, settings: OnPolicySettings, outputs: int, gain: float, condition_size: int, film: bool
    ) -> None:
        super().__init__()
        self.encoder, self.state_key = encoder, f"{encoder.name}/state"
        self.core = RecurrentCore(settings.core, encoder.size, settings.core_size) if settings.chunk else None
        self.trunk_size = encoder.size + (self.core.size if self.core else 0)
        self.body = (FiLMNetwork if film else MLP)(
            self.trunk_size, settings.hidden, settings.activation, condition_size
        )
        self.output = linear(self.body.size, outputs, gain)
        self.reads = encoder.prepared_keys + ([FIRST, self.state_key] if self.core else [])

    def remember(self, features: Tensor, first: Tensor, state: Tensor, time_axis: int) -> tuple[Tensor, Tensor]:
        """The trunk's output along a sequence, and the core's state after each step."""
        assert self.core
        states = self.core.unroll(features, first, state, time_axis)
        return torch.cat([features, states[..., : self.core.size]], -1), states

    def trunk(self, samples: Tensors) -> Tensor:
        """For training samples: [count] of them or, with memory, [count, steps] that start from stored states."""
        features = self.encoder(samples)
        return features if self.core is None else self.remember(features, samples[FIRST], samples[self.state_key], 1)[0]

    def forward(self, trunk: Tensor, condition: Tensor | None) -> Tensor:
        return self.output(self.body(trunk, condition))


def _actor_leaves(spaces: Spaces, hidden_keys: Sequence[str]) -> list[Leaf]:
    keys = list(spaces.observation.spaces) if isinstance(spaces.observation, Dict) else []
    for key in hidden_keys:
        if key not in keys:
            raise UsageError(
                f"critic_only: {quoted(key)} is no key of a Dict observation.{suggestion(key, map(str, keys))}"
            )
    visible = [leaf for leaf in spaces.observation_leaves if not leaf.path or leaf.path[0] not in hidden_keys]
    if not visible:
        raise UsageError("critic_only hides every key from the actor. Leave it at least one.")
    return visible


class ActorCritic(Policy):
    def __init__(
        self,
        spaces: Spaces,
        settings: OnPolicySettings,
        encoder: EncoderFactory | None = None,
        condition_size: int = 0,
        film: bool = False,
    ) -> None:
        super().__init__(spaces)

        def reading(name: str, parts: list[Leaf], hidden_keys: Sequence[str]) -> Encoder:
            if encoder:
                return CustomEncoder(name, spaces.observation, hidden_keys, encoder)
            return Encoder(name, parts, settings.normalise_observations)

        self.head = ActionHead(spaces, settings.head, settings.temperature, settings.initial_std)
        actor_encoder = reading("actor", _actor_leaves(spaces, settings.critic_only), settings.critic_only)
        self.actor = Tower(actor_encoder, settings, self.head.size, 0.01, condition_size, film)
        components = spaces.reward_size
        self.value_head = (
            HistogramValue(components, settings.value_bins)
            if settings.critic == "hl_gauss"
            else ScalarValue(components)
        )
        self.returns = RunningMoments(components)
        self.critic: Tower | None = None
        self.slow_critic: Tower | None = None
        if settings.critic != "none":
            parts = spaces.observation_leaves + (spaces.state_leaves if settings.critic_state else [])
            self.critic = Tower(reading("critic", parts, ()), settings, self.value_head.size, 0.1, condition_size, film)
            if settings.slow_critic:
                self.slow_critic = copy.deepcopy(self.critic).requires_grad_(False)

    def initial_memory(self, rows: int) -> Tensors:
        core = self.actor.core
        return {self.actor.state_key: torch.zeros(rows, core.state_size, device=self.device)} if core else {}

    def condition(self, samples: Tensors) -> Tensor | None:
        """What else the networks read for these samples."""
        return None

    def outputs(self, trunk: Tensor, condition: Tensor | None, mask: Tensor | None) -> Tensor:
        """The parameters of the action distribution."""
        return self.head.restrict(self.actor(trunk, condition).float(), mask)

    def decide(self, inputs: Tensors, memory: Tensors, greedy: bool, condition: Tensor | None) -> Decision:
        actor = self.actor
        trunk = actor.encoder(actor.encoder.prepare(inputs))
        if memory:
            trunks, states = actor.remember(trunk[None], inputs[FIRST][None], memory[actor.state_key], 0)
            trunk, memory = trunks[0], {actor.state_key: states[0]}
        outputs = self.outputs(trunk, condition, inputs.get(MASK))
        return Decision(self.head.choose(outputs, greedy), memory, {"outputs": outputs})

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        return self.decide(inputs, memory, deterministic, None)

    def explore(self, inputs: Tensors, memory: Tensors) -> Decision:
        """Act as in training."""
        return self.decide(inputs, memory, False, None)

    @property
    def judge(self) -> Tower | None:
        """The critic whose values are used."""
        return self.slow_critic or self.critic

    def value(self, trunk: Tensor, condition: Tensor | None) -> Tensor:
        """Expected return in the rewards' own units, [..., reward size]."""
        assert self.judge
        return self.returns.restore(self.value_head(self.judge(trunk, condition)))

    def observe(self, inputs: Tensors, team: Team) -> None:
        """Add a batch to every observation normaliser."""
        for tower in (self.actor, self.critic, self.slow_critic):
            if tower:
                tower.encoder.observe(inputs, team)

    def actor_parameters(self) -> list[nn.Parameter]:
        return [*self.actor.parameters(), *self.head.parameters()]
