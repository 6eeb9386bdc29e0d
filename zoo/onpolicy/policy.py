"""Actor and critic networks, for any spaces, with optional memory and an optional condition."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.errors import UsageError, quoted, suggestion
from zoo.nn.encoders import CustomEncoder, Encoder, EncoderFactory
from zoo.nn.gradients import with_the_rest
from zoo.nn.heads import ActionHead
from zoo.nn.imported import ImportedNetworks, make_encoder
from zoo.nn.layers import MLP, FiLMNetwork, RecurrentCore, full_precision, linear
from zoo.nn.normalisers import RunningMoments
from zoo.nn.sets import PointerOutput
from zoo.nn.values import HistogramValue, ScalarValue
from zoo.onpolicy.settings import NetworkSettings, OnPolicySettings
from zoo.policy import FIRST, NOISE, Decision, Policy, Readout, Tensors
from zoo.spaces.leaves import Leaf
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces


class Network(nn.Module):
    """An actor or a critic: encoder → recurrent core → body → output.

    The encoder and the core give the *features*. Any condition enters after them, so one pass and one memory serve
    every condition.
    """

    def __init__(
        self, encoder: Encoder, settings: NetworkSettings, outputs: int, gain: float, condition_size: int, film: bool
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.core = None if settings.core == "none" else RecurrentCore(settings.core, encoder.size, settings.core_size)
        self.feature_size = encoder.size + (self.core.size if self.core else 0)
        body_class = FiLMNetwork if film and condition_size else MLP
        self.body = body_class(self.feature_size, settings.hidden, settings.activation, condition_size)
        self.points = encoder.pointer is not None
        self.output = (
            PointerOutput(self.body.size, outputs, gain, encoder.pointer)
            if encoder.pointer
            else linear(self.body.size, outputs, gain)
        )
        self.reads_condition = condition_size > 0
        self.memory_key = f"{encoder.name}/state"

    def remember(self, encoded: Tensor, first: Tensor, memory: Tensor, time_axis: int) -> tuple[Tensor, Tensor]:
        """The features along a sequence of encoded observations, and the memory after each step."""
        assert self.core
        encoded, *rows = encoded.tensor_split([self.encoder.size], -1) if self.encoder.pointer else [encoded]
        memories = self.core(encoded, first, memory, time_axis)
        return torch.cat([encoded, memories[..., : self.core.size], *rows], -1), memories

    def features(self, inputs: Tensors, memory: Tensors) -> Tensor:
        """For a minibatch of single steps or, with memory, of sequences."""
        encoded = self.encoder(inputs)
        if self.core is None:
            return encoded
        return self.remember(encoded, inputs[FIRST], memory[self.memory_key], 1)[0]

    def read(self, inputs: Tensors, memory: Tensors) -> tuple[Tensor, Tensors]:
        """The features of [rows, steps] raw inputs, and the memory after them. A missing memory is blank."""
        encoded = self.encoder(self.encoder.prepare(inputs))
        if self.core is None:
            return encoded, {}
        start = memory.get(self.memory_key, encoded.new_zeros(len(encoded), self.core.state_size))
        features, memories = self.remember(encoded, inputs[FIRST], start, 1)
        return features, {self.memory_key: memories[:, -1]}

    def without_rows(self, features: Tensor) -> Tensor:
        """Where the action points at rows, the features go on with each row's own."""
        return features[..., : self.feature_size] if self.encoder.pointer else features

    def forward(self, features: Tensor, condition: Tensor | None) -> Tensor:
        hidden = self.body(self.without_rows(features), condition if self.reads_condition else None)
        return self.output(hidden, features) if self.points else self.output(hidden)


class ValueBranch(Network):
    """A critic that is only an output layer on the actor's trunk."""

    def __init__(self, actor: Network, outputs: int) -> None:
        nn.Module.__init__(self)
        # Plain attributes rather than submodules, so that the trunk's weights are saved and trained once.
        trunk = ("encoder", "core", "body", "feature_size", "memory_key", "reads_condition")
        vars(self).update({name: getattr(actor, name) for name in trunk})
        self.points = False
        self.output = linear(actor.body.size, outputs, 0.1)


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
        conditions_critic: bool = True,
    ) -> None:
        super().__init__(spaces)

        def encoder_for(name: str, parts: list[Leaf], hidden_keys: Sequence[str]) -> Encoder:
            if encoder:
                return CustomEncoder(name, spaces.observation, hidden_keys, encoder)
            return make_encoder(name, spaces, parts, settings, settings.normalise_observations, name == "actor")

        self.condition_size = condition_size
        self.normalises_values = settings.normalise_values
        is_shaped = (settings.reward_shift, settings.reward_scale, settings.reward_clip) != (0, 1, 0)
        self.shaped_unit = 1 / settings.reward_scale if is_shaped else None
        self.state_keys = [leaf.key for leaf in spaces.state_leaves if settings.critic_state and not encoder]
        """What the critic reads beside the observation."""
        self.head = ActionHead(spaces, settings.head, settings.temperature, settings.initial_std)
        actor_encoder = encoder_for("actor", _actor_leaves(spaces, settings.critic_only), settings.critic_only)
        self.actor = Network(actor_encoder, settings, self.head.size, 0.01, condition_size, film)
        components = spaces.reward_size
        self.value_head = (
            HistogramValue(components, settings.value_bins)
            if settings.critic == "hl_gauss"
            else ScalarValue(components)
        )
        self.returns = RunningMoments(components, self.value_head.REACH)
        self.critic: Network | None = None
        self.slow_critic: Network | None = None
        if settings.shared_trunk:
            if self.state_keys:
                raise UsageError("A shared trunk cannot read the environment's state(): also set critic_state=false.")
            self.critic = ValueBranch(self.actor, self.value_head.size)
        elif settings.critic != "none":
            parts = spaces.observation_leaves + (spaces.state_leaves if settings.critic_state else [])
            critic_settings = replace(settings, hidden=settings.critic_hidden or settings.hidden)
            critic_condition = condition_size if conditions_critic else 0
            self.critic = Network(
                encoder_for("critic", parts, ()), critic_settings, self.value_head.size, 0.1, critic_condition, film
            )
            if settings.slow_critic:
                self.slow_critic = copy.deepcopy(self.critic).requires_grad_(False)

    @torch.no_grad()
    def adopt(self, old: ImportedNetworks) -> None:
        """Take an imported model's weights."""
        assert isinstance(self.actor.body, MLP)
        old.actor.copy_into(self.actor.encoder, self.actor.body)
        self.actor.output.load_state_dict(old.actor.output.state_dict())
        if old.log_std is not None:
            self.head.parts[0].log_std.copy_(old.log_std)
        self.returns.std.fill_(old.value_scale)
        for critic in filter(None, (self.critic, self.slow_critic)):
            assert isinstance(critic.body, MLP)
            critic.encoder.load_state_dict(old.actor.encoder.state_dict())
            for old_critic in old.critics_of(critic.body.hidden):
                old_critic.copy_into(critic.encoder, critic.body)
                critic.output.load_state_dict(old_critic.output.state_dict())

    def initial_memory(self, rows: int) -> Tensors:
        if not self.actor.core:
            return {}
        size = self.actor.core.state_size
        return {self.actor.memory_key: torch.zeros(rows, size, device=self.device, dtype=self.dtype)}

    def outputs(self, features: Tensor, condition: Tensor | None, mask: Tensor | None) -> Tensor:
        """The parameters of the action distribution."""
        return self.head.restrict(full_precision(self.actor(features, condition)), mask)

    def decide(self, inputs: Tensors, memory: Tensors, greedy: bool, condition: Tensor | None) -> Decision:
        actor = self.actor
        encoder = actor.encoder
        features = encoder(encoder.prepare(inputs))
        if memory:  # One step is a sequence of length 1.
            sequence, memories = actor.remember(features[None], inputs[FIRST][None], memory[actor.memory_key], 0)
            features = sequence[0]
            memory = {actor.memory_key: memories[0]}
        outputs = self.outputs(features, condition, inputs.get(MASK))
        notes = {"outputs": outputs}
        if greedy and condition is not None:
            notes["condition"] = condition
        actions = self.head.sample(outputs, inputs[NOISE]) if NOISE in inputs else self.head.choose(outputs, greedy)
        return Decision(actions, memory, notes)

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        return self.decide(inputs, memory, deterministic, None)

    def explore(self, inputs: Tensors, memory: Tensors) -> Decision:
        """Act as in training."""
        return self.decide(inputs, memory, False, self.exploring_condition(inputs))

    def exploring_condition(self, inputs: Tensors) -> Tensor | None:
        """What the actor reads in training, beside each row's observation."""
        return None

    def _acting_condition(self, inputs: Tensors) -> Tensor | None:
        """The condition that `forward` acts under, for each of [rows, steps] inputs."""
        if not self.condition_size:
            return None
        rows, steps = next(iter(inputs.values())).shape[:2]
        first_step = {key: values[:1, 0] for key, values in inputs.items()}
        return self(first_step, self.initial_memory(1)).notes["condition"].detach().expand(rows, steps, -1)

    def inspect(self, inputs: Tensors, memory: Tensors, actions: Tensor) -> Readout:
        condition = self._acting_condition(inputs)
        features, next_memory = self.actor.read(inputs, memory)
        spread = self.head.describe(self.outputs(features, condition, inputs.get(MASK)))
        value = None
        if self.critic and all(key in inputs for key in self.state_keys):
            critic_features, critic_memory = self.critic.read(inputs, memory)
            value = self.returns.restore(self.value_head(self.critic(critic_features, condition)))
            next_memory |= critic_memory
        return Readout(*spread, value, None, next_memory)

    def value_unit(self, reward_unit: float) -> float:
        return self.shaped_unit or reward_unit

    def expect_returns(self, returns: Tensor) -> None:
        if self.normalises_values:
            self.returns.update(returns)

    def forget_returns(self) -> None:
        self.returns.count.zero_()

    def update_copies(self) -> None:
        if self.slow_critic and self.critic:
            self.slow_critic.load_state_dict(self.critic.state_dict())

    @property
    def target_critic(self) -> Network | None:
        """The critic that gives the values for advantages: the averaged one, if there is one."""
        return self.slow_critic or self.critic

    def value(self, features: Tensor, condition: Tensor | None) -> Tensor:
        """Expected return in the rewards' own units, [..., reward size]."""
        assert self.target_critic
        return self.returns.restore(self.value_head(self.target_critic(features, condition)))

    def observe(self, inputs: Tensors, team: Team) -> None:
        """Add a batch to every observation normaliser."""
        for network in (self.actor, self.critic, self.slow_critic):
            if network and not isinstance(network, ValueBranch):
                network.encoder.observe(inputs, team)

    def actor_parameters(self) -> list[nn.Parameter]:
        """All that the actor's optimiser trains."""
        branch = self.critic.parameters() if isinstance(self.critic, ValueBranch) else ()
        own = [*self.actor.parameters(), *self.head.parameters(), *branch]
        return with_the_rest(own, self, but=[self.critic, self.slow_critic])
