"""Turns rollouts into advantages, and advantages into gradient steps."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.collect.rollout import Rollout
from zoo.losses import POLICY_LOSSES, VALUE_CLIPS, approximate_kl, explained_variance
from zoo.nn.layers import PolyakAverage
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.samples import (
    VALID,
    average,
    count,
    minibatches,
    moments,
    parts_for,
    read,
    real,
    standardised,
    tabulate,
)
from zoo.onpolicy.settings import OnPolicySettings
from zoo.policy import FIRST, Tensors
from zoo.returns import discounted_sums, episode_totals, gae
from zoo.spaces.masks import MASK

ADAPTIVE_RATES = (1e-6, 1e-2)
ADVANTAGE_MOMENTUM = 0.5


def adapted_rate(rate: float, kl: float, aim: float) -> float:
    factor = 1 / 1.5 if kl > 2 * aim else 1.5 if kl < aim / 2 else 1
    return min(max(rate * factor, ADAPTIVE_RATES[0]), ADAPTIVE_RATES[1])


def _shuffler(seed: int, samples: int = 0, skipped: int = 0) -> torch.Generator:
    """The critic takes the orders that come after the actor's."""
    generator = torch.Generator().manual_seed(seed)
    for _ in range(skipped):
        torch.randperm(samples, generator=generator)
    return generator


class Learner:
    """Actor and critic share no weights, so they may learn at the same time, with the same result as in turn."""

    def __init__(self, policy: ActorCritic, settings: OnPolicySettings, team: Team) -> None:
        self.policy, self.settings, self.team = policy, settings, team
        self.actor_optimiser = FlatAdam(policy.actor_parameters(), settings.max_grad_norm, team)
        self.critic_optimiser = (
            FlatAdam(policy.critic.parameters(), settings.max_grad_norm, team) if policy.critic else None
        )
        self.adaptive_rate = settings.learning_rate
        self.advantage_moments: list[float] = []
        self.actor_columns = [*policy.actor.reads, MASK, VALID, "action", "log_prob", "advantage", "entropy_weight"]
        self._critic_state: Tensor | None = None

    def shaped(self, rewards: Tensor) -> Tensor:
        settings = self.settings
        rewards = (rewards + settings.reward_shift) * settings.reward_scale
        return rewards.clamp(-settings.reward_clip, settings.reward_clip) if settings.reward_clip else rewards

    @torch.no_grad()
    def appraise(self, rollout: Rollout, rewards: Tensor, extra: Tensors | None = None) -> Tensors:
        """A table of samples with their advantages and value targets. `extra` [T, N] columns ride along."""
        policy, chunk = self.policy, self.settings.chunk
        inputs = {key: values[:-1] for key, values in rollout.inputs.items()}
        rewards = rewards * rollout.valid[..., None]
        steps = {
            **(extra or {}),
            **policy.actor.encoder.prepare(inputs),
            **{key: inputs[key] for key in (MASK, FIRST) if key in inputs},
            "action": rollout.actions,
            "log_prob": policy.head.score(rollout.notes["outputs"], rollout.actions)[0],
            "reward": rewards,
            "terminated": rollout.terminated[..., None],
        }
        starts, values, next_values = dict(rollout.memory), None, None
        if critic := policy.judge:
            rows = rollout.valid.shape[1]
            if critic.core and (self._critic_state is None or len(self._critic_state) != rows):
                self._critic_state = rewards.new_zeros(rows, critic.core.state_size)
            reading, condition = read(critic, rollout, self._critic_state), policy.condition(steps)
            if reading.states is not None:
                starts[critic.state_key], self._critic_state = reading.states[:-1:chunk], reading.states[-1]
            values, next_values = policy.value(reading.now, condition), policy.value(reading.next, condition)
            steps |= {**reading.prepared, "critic/now": reading.now, "critic/next": reading.next, "value": values}
        advantages, steps["target"] = self._estimate(rollout, rewards, values, next_values)
        return tabulate({**steps, "advantage": advantages.sum(-1)}, starts, rollout.valid, chunk)

    def _estimate(
        self, rollout: Rollout, rewards: Tensor, values: Tensor | None, next_values: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Advantages and the critic's targets, for each component of the reward."""
        settings = self.settings
        terminated, ended = rollout.terminated[..., None], (rollout.ended | ~rollout.valid)[..., None]
        if values is None or next_values is None:
            advantages = targets = discounted_sums(rewards, ended, settings.gamma)
        else:
            lam = settings.gae_lambda if settings.advantage == "gae" else 1.0
            advantages = gae(rewards, values, next_values, terminated, ended, settings.gamma, lam)
            targets = advantages + values
        return episode_totals(rewards, ended) if settings.advantage == "episode_return" else advantages, targets

    def _normalised_advantages(self, table: Tensors) -> Tensor:
        advantages, how = table["advantage"], self.settings.normalise_advantages
        if how == "none":
            return advantages
        fresh = moments(advantages, table, self.team)
        if how == "moving" and self.advantage_moments:
            pairs = zip(self.advantage_moments, fresh, strict=True)
            fresh = [ADVANTAGE_MOMENTUM * old + (1 - ADVANTAGE_MOMENTUM) * new for old, new in pairs]
        self.advantage_moments = fresh
        return standardised(advantages, *fresh)

    def update(self, table: Tensors, progress: float) -> dict[str, float]:
        """Train on a table. An `importance` column multiplies advantages; an `entropy_weight` one, the bonus."""
        settings = self.settings
        remaining = 1 - progress if settings.schedule == "linear" else 1.0
        advantages = self._normalised_advantages(table)
        table = {**table, "advantage": advantages * table["importance"] if "importance" in table else advantages}
        parts = parts_for(table, advantages.numel(), settings.minibatch, self.team)
        seed = int(torch.randint(1 << 62, ()))
        entropy_weight = settings.entropy * (1 - progress if settings.entropy_schedule == "linear" else 1)
        train_actor = partial(self._train_actor, table, parts, _shuffler(seed), remaining, entropy_weight)
        if not self.policy.critic:
            return train_actor()
        values, targets = real(table["value"], table), real(table["target"], table)
        if settings.normalise_values:
            self.policy.returns.update(targets, self.team)
        rate = (settings.critic_learning_rate or settings.learning_rate) * remaining
        parts = parts_for(table, advantages.numel(), settings.critic_minibatch or settings.minibatch, self.team)
        shuffler = _shuffler(seed, count(table), skipped=settings.epochs)
        with self.team.alongside(partial(self._train_critic, self._critic_table(table), parts, shuffler, rate)):
            metrics = train_actor()
        return metrics | {
            "explained_variance": float(explained_variance(values, targets)),
            "value_error": float((values - targets).abs().mean()),
        }

    def _precision(self) -> AbstractContextManager[Any]:
        if self.settings.precision == "float32":
            return nullcontext()
        return torch.autocast(self.team.device.type, torch.bfloat16, cache_enabled=False)

    def actor_loss(self, batch: Tensors, entropy_weight: float) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, with each sample's log-ratio and entropy."""
        policy, settings = self.policy, self.settings
        with self._precision():
            trunk, condition = policy.actor.trunk(batch), policy.condition(batch)
            outputs = policy.outputs(trunk, condition, batch.get(MASK))
        log_prob, entropy = policy.head.score(outputs, batch["action"])
        log_ratio = log_prob - batch["log_prob"]
        losses = POLICY_LOSSES[settings.loss](log_ratio, batch["advantage"], settings.clip)
        if entropy_weight:
            bonus = entropy * batch["entropy_weight"] if "entropy_weight" in batch else entropy
            losses = losses.sub(bonus, alpha=entropy_weight)
        if settings.bounds_loss:
            losses = losses + settings.bounds_loss * policy.head.overshoot(outputs)
        return (
            self.with_auxiliary(average(losses, batch), batch, trunk, condition),
            log_ratio.detach(),
            entropy.detach(),
        )

    def with_auxiliary(self, loss: Tensor, batch: Tensors, trunk: Tensor, condition: Tensor | None) -> Tensor:
        """For an agent to add its own terms to the actor's loss."""
        return loss

    def after_actor_step(self) -> None:
        """For an agent whose averaged copies or constraints follow every step."""

    def _train_actor(
        self, table: Tensors, parts: int, shuffler: torch.Generator, remaining: float, entropy_weight: float
    ) -> dict[str, float]:
        settings, adapts = self.settings, self.settings.schedule == "adaptive"
        table = {key: table[key] for key in self.actor_columns if key in table}
        for epoch in range(1, settings.epochs + 1):
            rate = self.adaptive_rate if adapts else settings.learning_rate * remaining
            is_measured = adapts or settings.stop_kl or epoch == settings.epochs
            measures = []
            for batch in minibatches(table, parts, shuffler):
                loss, log_ratio, entropy = self.actor_loss(batch, entropy_weight)
                norm = self.actor_optimiser.minimise(loss, rate)
                self.after_actor_step()
                if is_measured:
                    columns = (approximate_kl(log_ratio), (log_ratio.expm1().abs() > settings.clip).float(), entropy)
                    measures.append([loss.detach(), *(average(column, batch) for column in columns), norm])
            if is_measured:
                means = self.team.mean(torch.stack([torch.stack(row) for row in measures]).mean(0)).tolist()
                metrics = dict(zip(("policy_loss", "kl", "clip_fraction", "entropy", "grad_norm"), means, strict=True))
                if adapts:
                    self.adaptive_rate = adapted_rate(rate, metrics["kl"], settings.adaptive_kl)
                if settings.stop_kl and metrics["kl"] > 1.5 * settings.stop_kl:
                    break
        return {**metrics, "learning_rate": rate, "epochs": epoch}

    @torch.no_grad()
    def _critic_table(self, table: Tensors) -> Tensors:
        """All that the critic's epochs need, copied now: the actor's may move the genes while they run."""
        policy = self.policy
        assert policy.critic
        columns = {key: table[key] for key in (*policy.critic.reads, VALID) if key in table}
        columns["target"] = policy.returns.standardise(table["target"])
        if self.settings.value_clip != "none":
            columns["value"] = policy.returns.standardise(table["value"])
        if (condition := policy.condition(table)) is not None:
            columns["condition"] = condition
        return columns

    def _train_critic(self, table: Tensors, parts: int, shuffler: torch.Generator, rate: float) -> None:
        policy, settings = self.policy, self.settings
        critic, head, optimiser = policy.critic, policy.value_head, self.critic_optimiser
        assert critic and optimiser
        follower = policy.slow_critic and PolyakAverage(policy.slow_critic, critic, settings.slow_critic)
        for _ in range(settings.critic_epochs or settings.epochs):
            for batch in minibatches(table, parts, shuffler):
                with self._precision():
                    outputs = critic(critic.trunk(batch), batch.get("condition")).float()
                if clip := VALUE_CLIPS.get(settings.value_clip):
                    loss_to, width = partial(head.loss, outputs), settings.value_clip_width
                    losses = clip(loss_to, head(outputs), batch["value"], batch["target"], width)
                else:
                    losses = head.loss(outputs, batch["target"])
                optimiser.minimise(average(losses, batch), rate)
                if follower:
                    follower.step()

    def state_dict(self) -> dict[str, Any]:
        return {
            "actor_optimiser": self.actor_optimiser.state_dict(),
            "critic_optimiser": self.critic_optimiser and self.critic_optimiser.state_dict(),
            "adaptive_rate": self.adaptive_rate,
            "advantage_moments": self.advantage_moments,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.actor_optimiser.load_state_dict(state["actor_optimiser"])
        if self.critic_optimiser:
            self.critic_optimiser.load_state_dict(state["critic_optimiser"])
        self.adaptive_rate = float(state["adaptive_rate"])
        self.advantage_moments = [float(moment) for moment in state["advantage_moments"]]
