"""From a rollout to a batch of sequences, each starting from the key-value caches that acting had at that step."""

from dataclasses import dataclass

import torch
from torch import Tensor

from zoo.collect.rollout import Rollout, successors
from zoo.onpolicy.batch import Batch
from zoo.policy import FIRST, LAST_REWARD, Tensors
from zoo.returns import gae
from zoo.spaces.masks import MASK
from zoo_agents.wm_ppo.policy import ACTOR, AGE, BACKBONE, CRITIC, LAST_ACTION, VECTOR, WorldModelPolicy
from zoo_agents.wm_ppo.settings import WorldModelSettings


@dataclass(frozen=True, kw_only=True)
class WorldBatch(Batch):
    """With the world model's targets. A *transition vector* is a standardised state followed by the last reward."""

    next_vectors: Tensor
    endings: Tensor
    """Whether the episode terminated, and whether it timed out."""
    predicted_vectors: Tensor
    """What the world model predicted before it trained on these steps."""

    def world_metrics(self) -> dict[str, float]:
        """The squared error of the predicted next state, beside that of predicting no change."""

        def error_of(vectors: Tensor) -> float:
            return float(self.mean((vectors - self.next_vectors)[..., :-1].square()))

        return {"world_error": error_of(self.predicted_vectors), "no_change_error": error_of(self.inputs[VECTOR])}


class BatchMaker:
    """It keeps the critic's cache from one rollout to the next."""

    def __init__(self, policy: WorldModelPolicy, settings: WorldModelSettings) -> None:
        self.policy = policy
        self.settings = settings
        self._critic_cache: Tensor | None = None

    @torch.no_grad()
    def make(self, rollout: Rollout, reward_unit: float = 1.0) -> WorldBatch:
        policy, settings = self.policy, self.settings
        rewards = rollout.rewards[..., 0] * rollout.valid
        timed_out = rollout.ended & ~rollout.terminated
        steps = {
            VECTOR: policy.transition_vector(rollout.inputs, rollout.inputs[LAST_REWARD], rollout.inputs[FIRST]),
            LAST_ACTION: torch.cat([rollout.memory[LAST_ACTION][:1], rollout.actions]),
            FIRST: rollout.inputs[FIRST],
            **policy.actor.raw_inputs(rollout.inputs),
        }
        finals = policy.transition_vector(rollout.finals, rewards[rollout.ended]) if rollout.finals else None
        next_vectors = successors(steps[VECTOR], finals, rollout.ended)
        following = {VECTOR: next_vectors}
        for key in policy.actor.raw_inputs(rollout.inputs):
            following[key] = successors(steps[key], rollout.finals.get(key), rollout.ended)

        memory = {key: rollout.memory[key] for key in (AGE, BACKBONE, ACTOR)}
        memory[CRITIC] = torch.empty_like(memory[ACTOR])
        if self._critic_cache is None or self._critic_cache.shape != memory[ACTOR][0].shape:
            self._critic_cache = torch.zeros_like(memory[ACTOR][0])
        values = torch.empty_like(rewards)
        next_values = torch.empty_like(rewards)
        predicted = torch.empty_like(next_vectors)

        for index, start in enumerate(range(0, len(rewards), settings.sequence_length)):
            span = slice(start, start + settings.sequence_length)
            memory[CRITIC][index] = self._critic_cache
            caches = {key: part[index] for key, part in memory.items()}
            # One token more than the sequence, because the last step needs the next value.
            sequence = {key: column[start : span.stop + 1].transpose(0, 1) for key, column in steps.items()}
            sequence_values, tokens, keys_and_values = self._values(sequence, caches)
            self._critic_cache = policy.critic.cache_after(keys_and_values, sequence_values.shape[1] - 1)
            values[span] = sequence_values.T[:-1]
            next_values[span] = sequence_values.T[1:]
            forecast = policy.predict(tokens.transpose(0, 1)[:-1], rollout.actions[span], steps[VECTOR][:-1][span])
            predicted[span] = forecast.mean
            if (cut := timed_out[span].T).any():
                true_next = {key: column[span].transpose(0, 1) for key, column in following.items()}
                next_values[span].T[cut] = self._values_at_time_limits(sequence, caches, cut, true_next)

        ended = rollout.ended | ~rollout.valid
        advantages = gae(
            rewards / reward_unit, values, next_values, rollout.terminated, ended, settings.gamma, settings.gae_lambda
        )
        log_probs, _ = policy.acting.head.score(rollout.notes["outputs"], rollout.actions)
        if MASK in rollout.inputs:
            steps[MASK] = rollout.inputs[MASK]
        batch = WorldBatch(
            inputs={key: column[:-1] for key, column in steps.items()},
            memory=memory,
            actions=rollout.actions,
            log_probs=log_probs,
            advantages=advantages,
            entropy_weight=torch.full_like(log_probs, settings.entropy),
            returns=(advantages + values)[..., None],
            values=values[..., None],
            valid=rollout.valid,
            next_vectors=next_vectors,
            endings=torch.stack([rollout.terminated, timed_out], -1).float(),
            predicted_vectors=predicted,
        )
        return batch.as_samples(settings.sequence_length)

    def _values(self, sequence: Tensors, caches: Tensors) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Values [B, n] in the rewards' units, with the backbone's tokens and the critic's keys and values."""
        policy = self.policy
        features = policy.actor.features(sequence, caches)
        values, keys_and_values = policy.values(features.tokens, caches[CRITIC], features.mask)
        return values[..., 0], features.tokens, keys_and_values

    def _values_at_time_limits(self, sequence: Tensors, caches: Tensors, cut: Tensor, finals: Tensors) -> Tensor:
        """Where a time limit `cut` an episode, read its sequence again with the true last state put next."""
        rows, times = cut.nonzero().unbind(1)
        again = {key: column[rows] for key, column in sequence.items()}
        after_cut = (torch.arange(len(rows)), times + 1)
        for key, column in finals.items():
            again[key][after_cut] = column[rows, times]
        again[FIRST][after_cut] = False
        values, _, _ = self._values(again, {key: part[rows] for key, part in caches.items()})
        return values[after_cut]
