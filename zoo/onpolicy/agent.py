"""What agents with a separate actor and critic do alike: collecting a cycle's rollout within the budget."""

from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from zoo.agent import Agent, Budget
from zoo.base.seeding import training_seed
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.models.origin import split_origin
from zoo.onpolicy.advantages import AdvantageEstimator
from zoo.onpolicy.batch import Batch
from zoo.onpolicy.curiosity import Exploration
from zoo.onpolicy.discount import Discount
from zoo.onpolicy.entropy_floor import with_entropy_floor
from zoo.onpolicy.held_noise import WithNoise, held_noise
from zoo.onpolicy.learner import ActorCriticLearner
from zoo.onpolicy.numpy_actor import NumpyActor
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.scouts.scouting import Scouting
from zoo.onpolicy.scouts.search import can_scout
from zoo.onpolicy.settings import OnPolicySettings
from zoo.onpolicy.stagger import Stagger
from zoo.policy import Actor

SettingsT = TypeVar("SettingsT", bound=OnPolicySettings)
PolicyT = TypeVar("PolicyT", bound=ActorCritic)

CLONE_PROGRESS = 2 / 3
"""A clone's schedules start here. The learning rate that suits a new policy would shake a good one."""


class OnPolicyAgent(Agent[SettingsT, PolicyT]):
    policy_parts = ("encoder",)
    learner: ActorCriticLearner[Any]
    """A subclass makes it in `prepare`."""

    def prepare(self) -> None:
        encoder = self.policy.actor.encoder
        self.discount = Discount(self.settings, self.team)
        self.stagger = Stagger()
        self.estimator = AdvantageEstimator(self.policy, self.settings, self.discount)
        is_curious = self.settings.curiosity and encoder.vector_size
        self.exploration = Exploration(encoder, self.seed, self.team) if is_curious else None
        may_scout = self.settings.scouting and can_scout(self.spaces)
        has_own_copies = not (self.task.one_copy or self.task.source.is_vector or self.survey.has_opponent)
        self.scouting = (
            Scouting(self.policy, self.settings, self.seed, self.team) if may_scout and has_own_copies else None
        )

    def learning_state(self) -> dict[str, Any]:
        discount = self.discount if self.settings.gamma_limit else None
        parts = {"exploration": self.exploration, "discount": discount, "scouting": self.scouting}
        return {name: part for name, part in parts.items() if part}

    def schedule_progress(self, budget: Budget) -> float:
        """Where the learning rate and the entropy bonus stand in their schedules, from 0 to 1."""
        _, clonings = split_origin(self.origin)
        start = CLONE_PROGRESS if clonings else 0
        return start + (1 - start) * budget.progress

    def curiosity_share(self, budget: Budget) -> float:
        """It falls to 0 by `curiosity_until`. It would only undo what a fine-tuned or cloned policy starts with."""
        fade = max(0, 1 - budget.progress / self.settings.curiosity_until)
        return self.settings.curiosity * fade if self.exploration and self.origin is None else 0

    def with_curiosity(self, steps: Batch, rollout: Rollout, share: Tensor | float) -> Batch:
        """Add the exploration bonus to a batch of shape [T, N]."""
        assert self.exploration
        advantages = self.exploration.advantages(rollout)
        return replace(steps, curiosity=advantages, curiosity_share=share * torch.ones_like(advantages))

    def keep_noise(self, budget: Budget) -> None:
        """While curious, a Gaussian may not narrow much. A small cost of moving would soon leave it no noise."""
        if share := self.curiosity_share(budget):
            self.policy.head.widen(self.settings.initial_std * share / self.settings.curiosity)

    def collect_rollout(self, collector: Collector, budget: Budget, episodes: int, repeats: int = 1) -> Rollout:
        """A horizon or, with collection=episodes, that many episodes, each seed being played `repeats` times."""
        scouting = self.scouting if self.origin is None else None
        if scouting:
            scouting.before_rollout(collector, budget, self.run_state)
        rollout = self._collect(collector, budget, episodes, repeats)
        log_probs, _ = self.policy.head.score(rollout.notes["outputs"], rollout.actions)
        rollout.notes["log_probs"] = log_probs.detach()
        if scouting:
            scouting.after_rollout(rollout, budget, self.run_state)
        return rollout

    def learn_from(self, batch: Batch, rollout: Rollout, budget: Budget) -> dict[str, float]:
        """The PPO update, on the batch that was made from `rollout`."""
        if share := self._entropy_floor(budget):
            batch = with_entropy_floor(batch, self.policy.head, share, self.team)
        portion = len(rollout.valid) / self.settings.horizon if self.settings.collection == "horizon" else 1
        metrics = self.learner.learn(batch, self.schedule_progress(budget), portion)
        return metrics | (self.scouting.metrics() if self.scouting else {})

    def _collect(self, collector: Collector, budget: Budget, episodes: int, repeats: int) -> Rollout:
        settings, policy = self.settings, self.policy
        if settings.normalise_observations and (first_steps := self.first_look(collector, budget, policy.explore)):
            policy.observe(first_steps.observed(), self.team)
        if settings.collection == "horizon":
            horizon = self.affordable(collector, budget, settings.horizon)
            actor = self._exploring_actor(collector, budget, horizon)
            rollout = collector.collect(actor, horizon, settings.training_sequence, settings.jobs)
            self._stagger(collector, rollout)
            return rollout
        first_seed = training_seed(self.seed, self.team.rank, budget.spent)
        episodes = min(episodes, max(1, budget.remaining // repeats))
        seeds = [first_seed + job // repeats for job in range(episodes * repeats)]
        actor = self._exploring_actor(collector, budget, settings.horizon)
        return collector.collect_episodes(actor, seeds, settings.training_sequence)

    def _entropy_floor(self, budget: Budget) -> float:
        """A fine-tuned or cloned policy is sure of its actions for good reason."""
        applies = self.origin is None and not self.spaces.has_continuous_actions
        return self.settings.entropy_floor * (1 - budget.progress) if applies else 0

    def _exploring_actor(self, collector: Collector, budget: Budget, horizon: int) -> Actor:
        """`policy.explore` for one rollout, with any held noise, in its quickest form."""
        settings, policy = self.settings, self.policy
        hold = 1 + (settings.noise_hold - 1) * (1 - budget.progress) if self.origin is None else 1
        noise = held_noise(horizon, collector.rows, policy.head.size, hold, policy.device)
        rows_keep_their_jobs = settings.collection == "horizon" and settings.jobs <= collector.batch.size
        if rows_keep_their_jobs and NumpyActor.suits(policy, collector.rows):
            return NumpyActor(policy, noise)
        return WithNoise(policy.explore, noise) if hold > 1 else policy.explore

    def _stagger(self, collector: Collector, rollout: Rollout) -> None:
        batch = collector.batch
        if not (self.settings.stagger and batch.restarts_singly):
            return
        if copies := self.stagger.copies_to_restart(rollout, batch.size):
            collector.restart(copies)

    def shaped_rewards(self, rollout: Rollout) -> Tensor:
        """The rewards that learning sees. A user who shapes them has chosen their scale."""
        settings = self.settings
        if (settings.reward_shift, settings.reward_scale, settings.reward_clip) == (0, 1, 0):
            return rollout.rewards / self.update_reward_unit(rollout)
        rewards = (rollout.rewards + settings.reward_shift) * settings.reward_scale
        return rewards.clamp(-settings.reward_clip, settings.reward_clip) if settings.reward_clip else rewards
