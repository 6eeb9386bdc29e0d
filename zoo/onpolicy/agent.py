"""PPO with an actor and a critic: collect a rollout, make a batch of it, and learn from that."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from torch import Tensor

from zoo.agent import Budget
from zoo.base.seeding import training_seed
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.evaluation.costs import episodes_to_judge
from zoo.losses import VALUE_CLIPS
from zoo.models.origin import split_origin
from zoo.nn.gradients import Rates
from zoo.nn.layers import PolyakAverage, full_precision, mixed_precision
from zoo.nn.optimiser import FlatAdam
from zoo.nn.soap import OPTIMISERS
from zoo.onpolicy.advantages import AdvantageEstimator, Features
from zoo.onpolicy.aid import Aid
from zoo.onpolicy.batch import Batch
from zoo.onpolicy.discount import Discount
from zoo.onpolicy.lagrangian import Lagrangian
from zoo.onpolicy.noise import WithNoise, uniform_noise
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.ppo import OnPolicyAgent, decay
from zoo.onpolicy.settings import OnPolicySettings
from zoo.policy import Actor, Tensors
from zoo.spaces.masks import MASK

SettingsT = TypeVar("SettingsT", bound=OnPolicySettings)
PolicyT = TypeVar("PolicyT", bound=ActorCritic)

CLONE_PROGRESS = 2 / 3
"""A clone's schedules start here. The learning rate that suits a new policy would shake a good one."""


class ActorCriticAgent(OnPolicyAgent[SettingsT, PolicyT]):
    """What `ppo` and `epo` share. A cycle is `collect_rollout`, `make_batch` and `learn`."""

    settings: SettingsT

    def prepare(self) -> None:
        policy, settings = self.policy, self.settings
        super().prepare()
        self.explore = self.accelerated("exploring", policy.explore)
        self.discount = Discount(settings, self.team)
        self.estimator = AdvantageEstimator(policy, settings, self.discount)
        self.critic_average = None
        if policy.slow_critic and policy.critic:
            self.critic_average = PolyakAverage(policy.slow_critic, policy.critic, settings.slow_critic)
        self.lagrangian = Lagrangian(settings.cost_limits, self.team) if settings.limits else None
        self.aids: dict[str, Aid] = {}
        """Help with exploring. Without any, this is the published PPO."""

    def make_optimisers(self) -> dict[str, FlatAdam]:
        policy, settings = self.policy, self.settings
        weights = {"actor": policy.actor_parameters()}
        if policy.critic and not settings.shared_trunk:
            weights["critic"] = list(policy.critic.parameters())
        kind = OPTIMISERS[settings.optimiser]
        return {
            name: kind(own, settings.max_grad_norm, self.team, settings.weight_decay) for name, own in weights.items()
        }

    def learning_state(self) -> dict[str, Any]:
        aids = {name: aid for name, aid in self.aids.items() if hasattr(aid, "state_dict")}
        discount = {"discount": self.discount} if self.settings.gamma == "auto" else {}
        lagrangian = {"lagrangian": self.lagrangian} if self.lagrangian else {}
        return super().learning_state() | aids | discount | lagrangian

    @property
    def active_aids(self) -> list[Aid]:
        aids = [aid for aid in self.aids.values() if self.origin is None or aid.helps_trained_policy]
        is_needed = all(aid.sees_need for aid in aids)
        return [aid for aid in aids if is_needed or not aid.waits_for_need]

    def collect_rollout(self, collector: Collector, budget: Budget, episodes: int, repeats: int = 1) -> Rollout:
        """A horizon or, with collection=episodes, that many episodes, each seed being played `repeats` times."""
        settings, policy = self.settings, self.policy
        if self.lagrangian and not collector.is_under_way:
            collector.batch.call("take_costs", (), {})
        if settings.normalise_observations and (first_steps := self.first_look(collector, budget, policy.explore)):
            policy.observe(first_steps.observed(), self.team)
        for aid in self.active_aids:
            aid.before_rollout(collector, budget)

        if settings.collection == "horizon":
            horizon = self.affordable(collector, budget, settings.horizon)
            actor = self._sampling_actor(collector, budget, horizon)
            rollout = collector.collect(actor, horizon, settings.training_sequence, settings.jobs)
        else:
            first_seed = training_seed(self.seed, self.team.rank, budget.spent)
            episodes = min(episodes, max(1, budget.remaining // repeats))
            seeds = [first_seed + job // repeats for job in range(episodes * repeats)]
            actor = self._sampling_actor(collector, budget, settings.horizon)
            rollout = collector.collect_episodes(actor, seeds, settings.training_sequence)

        costs = self.lagrangian.step_costs(collector, rollout) if self.lagrangian else None
        for aid in self.active_aids:
            aid.after_rollout(collector, rollout, budget)
        return rollout if costs is None else self._charged(rollout, costs, collector, budget)

    def _charged(self, rollout: Rollout, costs: Tensor, collector: Collector, budget: Budget) -> Rollout:
        """With the price of its costs taken off its rewards, and off the returns that a population is ranked by."""
        lagrangian = self.lagrangian
        assert lagrangian
        judged = episodes_to_judge(self.settings, budget.total, budget.spent / max(1, self.history.episodes))
        lagrangian.update(rollout, costs, collector.finished, budget.progress, judged)
        rewards = rollout.rewards.clone()
        rewards[..., 0] -= lagrangian.charges(costs)
        episodes = [episode._replace(reward=lagrangian.net_return(episode)) for episode in rollout.episodes]
        return replace(rollout, rewards=rewards, episodes=episodes)

    def _sampling_actor(self, collector: Collector, budget: Budget, horizon: int) -> Actor:
        """`policy.explore` for one rollout."""
        policy = self.policy
        noise = uniform_noise(horizon, collector.rows, policy.head.size, policy.device)
        for aid in self.active_aids:
            noise = aid.change_noise(noise, budget)
        return WithNoise(self.explore, map(policy.head.noise, noise))

    def shaped_rewards(self, rollout: Rollout) -> Tensor:
        """The rewards that learning sees. A user who shapes them has chosen their scale."""
        settings = self.settings
        if (settings.reward_shift, settings.reward_scale, settings.reward_clip) == (0, 1, 0):
            return rollout.rewards / self.update_reward_unit(rollout)
        rewards = (rollout.rewards + settings.reward_shift) * settings.reward_scale
        return rewards.clamp(-settings.reward_clip, settings.reward_clip) if settings.reward_clip else rewards

    def make_batch(
        self, rollout: Rollout, rewards: Tensor, budget: Budget, conditions: Tensor | None = None
    ) -> tuple[Batch, Features | None]:
        """The rollout with its returns and normalised advantages, [T, N], and the critic's features of it."""
        batch, features = self.estimator.estimate(rollout, rewards, conditions)
        batch = self.with_normalised_advantages(batch)
        for aid in self.active_aids:
            batch = aid.change_batch(batch, rollout, budget)
        return batch, features

    def learn(self, batch: Batch, rollout: Rollout, budget: Budget) -> dict[str, float]:
        """Update the actor and the critic on the batch that was made from `rollout`, and give metrics."""
        settings, policy = self.settings, self.policy
        _, clonings = split_origin(self.origin)
        progress = CLONE_PROGRESS + (1 - CLONE_PROGRESS) * budget.progress if clonings else budget.progress
        portion = len(rollout.valid) / settings.horizon if settings.collection == "horizon" else 1

        metrics = batch.value_metrics()
        if policy.critic:
            batch = batch.with_standardised_values(policy.returns, self.team, settings.normalise_values)
        metrics |= self.update(batch, progress, portion)
        if self._critic_has_own_epochs:
            self._update_critic(batch, progress, portion)

        for aid in self.active_aids:
            metrics |= aid.after_update(budget)
        if self.lagrangian:
            metrics |= self.lagrangian.metrics()
        policy.observe(rollout.observed(), self.team)  # Last, so that learning saw what acting saw.
        return metrics

    def loss(self, batch: Batch, metrics: Tensors) -> Tensor:
        """The one number that learning minimises: the policy's loss plus the critic's. Override it for a variant.

        Its gradient trains every weight of `self.policy` that is neither frozen nor an averaged copy. If the critic
        has epochs or minibatches of its own, the actor's steps and the critic's each apply their part of it.

        Args:
            batch: A minibatch of steps or, with memory, of sequences. `batch.mean` leaves out any padding.
            metrics: Tensors that are put here are logged. Afterwards it holds `policy_loss`, `value_loss`, `kl`
                and `entropy`, which still have their gradients.
        """
        policy = self.policy
        with mixed_precision(self.team.device, self.settings.precision):
            features = policy.actor.features(batch.inputs, batch.memory)
            outputs = policy.outputs(features, batch.conditions, batch.inputs.get(MASK))
        loss = self.policy_loss(policy.head, outputs, batch, metrics)
        if policy.critic:
            metrics["value_loss"] = self._value_loss(features, batch)
            loss = loss + (self.settings.value_weight if self.settings.shared_trunk else 1) * metrics["value_loss"]
        return loss

    def _value_loss(self, actor_features: Tensor, batch: Batch) -> Tensor:
        """By default, the squared error of the values against the returns."""
        settings, critic, head = self.settings, self.policy.critic, self.policy.value_head
        assert critic and batch.values is not None
        conditions = None if batch.conditions is None else batch.conditions.detach()  # Only the actor trains them.
        with mixed_precision(self.team.device, settings.precision):
            features = actor_features if settings.shared_trunk else critic.features(batch.inputs, batch.memory)
            outputs = full_precision(critic(features, conditions))
        if settings.value_clip == "none":
            return batch.mean(head.loss(outputs, batch.returns))
        clipped_loss = VALUE_CLIPS[settings.value_clip]
        loss_to = partial(head.loss, outputs)
        return batch.mean(clipped_loss(loss_to, head(outputs), batch.values, batch.returns, settings.value_clip_width))

    def gradient_step(self, batch: Batch, rates: Rates) -> Tensors:
        """A step of the critic alone gives no metrics, so nothing in it depends on the policy's loss."""
        metrics = super().gradient_step(batch, rates)
        if self.critic_average and "critic" in rates:
            self.critic_average.step()
        return metrics if "actor" in rates else {}

    def learning_rates(self, progress: float) -> dict[str, float]:
        rates = super().learning_rates(progress)
        if "critic" in self.optimisers and not self._critic_has_own_epochs:
            rates["critic"] = self._critic_rate(progress)
        return rates

    def _critic_rate(self, progress: float) -> float:
        settings = self.settings
        return (settings.critic_learning_rate or settings.learning_rate) * decay(settings.schedule, progress)

    @property
    def _critic_has_own_epochs(self) -> bool:
        """Otherwise it learns in the actor's steps. `stop_kl` ends only the actor's epochs."""
        settings = self.settings
        is_alike = settings.critic_epochs in (0, settings.epochs) and settings.critic_minibatch in (
            0,
            settings.minibatch,
        )
        return "critic" in self.optimisers and (not is_alike or settings.stop_kl > 0)

    def _update_critic(self, batch: Batch, progress: float, portion: float) -> None:
        settings = self.settings
        size = settings.critic_minibatch or settings.minibatch
        pace = batch.pace(size, settings.critic_epochs or settings.epochs, portion, self.team)
        for _ in range(pace.epochs):
            for minibatch in batch.minibatches(pace.minibatches, size):
                self.accelerated_step(minibatch, {"critic": pace.rate * self._critic_rate(progress)})
