"""From a rollout to a batch: values, advantages and returns."""

from typing import NamedTuple

import torch
from torch import Tensor

from zoo.collect.rollout import Rollout, successors
from zoo.nn.encoders import Encoder
from zoo.onpolicy.batch import Batch
from zoo.onpolicy.discount import Discount
from zoo.onpolicy.policy import ActorCritic, Network
from zoo.onpolicy.settings import OnPolicySettings
from zoo.policy import FIRST, Tensors
from zoo.returns import discounted_sums, episode_totals, gae
from zoo.spaces.masks import MASK

PICTURES_AT_ONCE = 1024


class Features(NamedTuple):
    """A rollout as one network sees it. All start [T, N]."""

    inputs: Tensors
    """The prepared observations."""
    now: Tensor
    """The features of each step's observation."""
    next: Tensor
    """The features of its true successor, which is never a reset."""
    memory: Tensor | None
    """[T + 1, N]: the network's memory before each step."""


def _encode(encoder: Encoder, prepared: Tensors, rows: int) -> Tensor:
    """Pictures, boards and rows go through a few steps at a time, which bounds the memory that they take."""
    if type(encoder) is Encoder and encoder.prepared_keys == [encoder.vector_key]:
        return encoder(prepared)
    steps = max(1, PICTURES_AT_ONCE // rows)
    pieces = zip(*(values.split(steps) for values in prepared.values()), strict=True)
    return torch.cat([encoder(dict(zip(prepared, piece, strict=True))) for piece in pieces])


@torch.no_grad()
def rollout_features(network: Network, rollout: Rollout, memory: Tensor | None) -> Features:
    """Run a network's encoder and recurrent core over a rollout, from its `memory` at the rollout's start."""
    encoder, ended = network.encoder, rollout.ended
    prepared = encoder.prepare(rollout.inputs)
    features = _encode(encoder, prepared, ended.shape[1])
    final_features = encoder(encoder.prepare(rollout.finals)) if rollout.finals else None
    memories = None
    if memory is not None:
        features, memories_after = network.remember(features, rollout.inputs[FIRST], memory, 0)
        # The last input and the final observations are read only for their values, so they do not advance the memory.
        memories = torch.cat([memory[None], memories_after[:-1]])
        if final_features is not None:
            is_first = torch.zeros_like(ended[ended])[None]
            final_sequence, _ = network.remember(final_features[None], is_first, memories[1:][ended], 0)
            final_features = final_sequence[0]
    inputs = {key: values[:-1] for key, values in prepared.items()}
    return Features(inputs, features[:-1], successors(features, final_features, ended), memories)


class AdvantageEstimator:
    """It keeps a recurrent critic's memory from one rollout to the next."""

    def __init__(self, policy: ActorCritic, settings: OnPolicySettings, discount: Discount) -> None:
        self.policy = policy
        self.settings = settings
        self.discount = discount
        self._critic_memory: Tensor | None = None

    @torch.no_grad()
    def estimate(
        self, rollout: Rollout, rewards: Tensor, conditions: Tensor | None = None
    ) -> tuple[Batch, Features | None]:
        """The rollout as a batch of shape [T, N], and the critic's features of it."""
        policy = self.policy
        self.discount.observe(rollout)
        observations = {key: values[:-1] for key, values in rollout.inputs.items()}
        # A shared trunk's inputs come with the critic's features, below.
        inputs = {} if self.settings.shared_trunk else policy.actor.encoder.prepare(observations)
        inputs |= {key: observations[key] for key in (MASK, FIRST) if key in observations}
        memory = dict(rollout.memory)

        features = values = next_values = None
        if critic := policy.target_critic:
            features = rollout_features(critic, rollout, self._starting_memory(critic, rollout))
            inputs |= features.inputs
            values = policy.value(features.now, conditions)
            next_values = policy.value(features.next, conditions)
            if features.memory is not None:
                memory[critic.memory_key] = features.memory[: -1 : self.settings.sequence_length]
                self._critic_memory = features.memory[-1]

        advantages, returns = self._advantages(rollout, rewards * rollout.valid[..., None], values, next_values)
        log_probs, _ = policy.head.score(rollout.notes["outputs"], rollout.actions)
        batch = Batch(
            inputs=inputs,
            memory=memory,
            actions=rollout.actions,
            log_probs=log_probs,
            advantages=advantages.sum(-1),
            entropy_weight=torch.full_like(log_probs, self.settings.entropy),
            returns=returns,
            values=values,
            valid=rollout.valid,
            conditions=conditions,
        )
        return batch, features

    def _starting_memory(self, critic: Network, rollout: Rollout) -> Tensor | None:
        rows = rollout.valid.shape[1]
        if critic.core and (self._critic_memory is None or len(self._critic_memory) != rows):
            return rollout.rewards.new_zeros(rows, critic.core.state_size)
        return self._critic_memory

    def _advantages(
        self, rollout: Rollout, rewards: Tensor, values: Tensor | None, next_values: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Advantages and returns, for each component of the reward."""
        settings = self.settings
        gamma = self.discount.gamma
        terminated = rollout.terminated[..., None]
        ended = (rollout.ended | ~rollout.valid)[..., None]
        if values is None or next_values is None:
            returns = discounted_sums(rewards, ended, gamma)
            advantages = returns
        else:
            gae_lambda = settings.gae_lambda if settings.advantage == "gae" else 1.0
            advantages = gae(rewards, values, next_values, terminated, ended, gamma, gae_lambda)
            returns = advantages + values
        if settings.advantage == "episode_return":
            advantages = episode_totals(rewards, ended)
        return advantages, returns
