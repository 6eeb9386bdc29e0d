"""One cycle: collect a rollout, update the transformer by PPO, and sometimes evolve a layer of the actor."""

from typing import Any

import torch
from torch import Tensor

from zoo.agent import Budget
from zoo.base.seeding import derive
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.nn.gradients import Rates
from zoo.nn.layers import PolyakAverage, overwrite_unfrozen
from zoo.nn.optimiser import FlatAdam
from zoo.nn.soap import OPTIMISERS
from zoo.onpolicy.batch import Batch
from zoo.onpolicy.ppo import OnPolicyAgent
from zoo.policy import Tensors
from zoo.spaces.masks import MASK
from zoo.training.state import Figure, Series
from zoo_agents.wm_ppo.batch import BatchMaker, WorldBatch
from zoo_agents.wm_ppo.evolution import evolve
from zoo_agents.wm_ppo.optimiser import FlatAdoptAtan2
from zoo_agents.wm_ppo.policy import ACTOR, CRITIC, VECTOR, WorldModelPolicy
from zoo_agents.wm_ppo.settings import WorldModelSettings


class WorldModelPPO(OnPolicyAgent[WorldModelSettings, WorldModelPolicy]):
    policy_class = WorldModelPolicy
    settings: WorldModelSettings

    def prepare(self) -> None:
        policy = self.policy
        self.average = policy.averaged and PolyakAverage(policy.averaged, policy.actor, self.settings.averaging)
        super().prepare()
        self.explore = self.accelerated("exploring", policy.explore)
        self.batch_maker = BatchMaker(policy, self.settings)
        self.predictions = Series()

    def make_optimisers(self) -> dict[str, FlatAdam]:
        """The actor's trains the whole transformer."""
        policy, settings = self.policy, self.settings
        evolved = getattr(policy.actor, settings.evolve_layer).weight if settings.evolve_every else None
        weights = [weight for weight in policy.parameters() if weight is not evolved]
        if settings.optimiser == "adopt_atan2":
            return {"actor": FlatAdoptAtan2(weights, settings, self.team)}
        kind = OPTIMISERS[settings.optimiser]
        return {"actor": kind(weights, settings.max_grad_norm, self.team, settings.weight_decay)}

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        settings, policy = self.settings, self.policy
        if first_steps := self.first_look(collector, budget, policy.explore):
            self.observe(first_steps)
        horizon = self.affordable(collector, budget, settings.horizon)
        rollout = collector.collect(self.explore, horizon, settings.sequence_length)
        batch = self.batch_maker.make(rollout, self.update_reward_unit(rollout))
        metrics = batch.value_metrics()
        if policy.encoder.size:  # Of pictures alone, only the reward is predicted.
            metrics |= batch.world_metrics()
            self._keep_predictions(batch)
        batch = self.with_normalised_advantages(batch).with_standardised_values(policy.returns, self.team)
        metrics |= self.update(batch, budget.progress, horizon / settings.horizon)
        self.observe(rollout)
        if policy.averaged and self.is_due(settings.copy_back_every):
            overwrite_unfrozen(policy.actor, policy.averaged)
        is_evolvable = getattr(policy.actor, settings.evolve_layer).weight.requires_grad
        if self.is_due(settings.evolve_every) and is_evolvable and self._can_afford_evolution(rollout, budget):
            seed = derive(self.seed, "evolution", budget.spent)
            metrics |= evolve(policy, settings, collector, self.team, seed)
        return metrics

    def loss(self, batch: WorldBatch, metrics: Tensors) -> Tensor:
        """The one number that learning minimises: the policy's, the critic's and the world model's losses together.

        Override it for a variant. Its gradient trains every weight of `self.policy` that is not frozen, an averaged
        copy, or the layer that evolves.

        Args:
            batch: A minibatch of sequences. `batch.mean` leaves out their padding.
            metrics: Tensors that are put here are logged. Afterwards it holds `policy_loss`, `value_loss`, `kl`
                and `entropy`, which still have their gradients.
        """
        policy, settings = self.policy, self.settings
        features = policy.actor.features(batch.inputs, batch.memory)
        # The same numbers, but only a share of the actor's and critic's gradient reaches the backbone.
        shared = torch.lerp(features.tokens.detach(), features.tokens, settings.gradient_fraction)

        actor_tokens, _ = policy.actor.stack(shared, batch.memory[ACTOR], features.mask)
        outputs = policy.actor.outputs(actor_tokens, batch.inputs.get(MASK))
        loss = self.policy_loss(policy.actor.head, outputs, batch, metrics)

        critic_tokens, _ = policy.critic(shared, batch.memory[CRITIC], features.mask)
        metrics["value_loss"] = batch.mean(policy.value_head.loss(policy.value_logits(critic_tokens), batch.returns))
        loss = loss + metrics["value_loss"]

        if settings.world_loss:
            forecast = policy.predict(features.tokens, batch.actions, batch.inputs[VECTOR])
            loss = loss + settings.world_loss * batch.mean(forecast.surprise(batch.next_vectors, batch.endings))
        return loss

    def gradient_step(self, batch: Batch, rates: Rates) -> Tensors:
        metrics = super().gradient_step(batch, rates)
        if self.average:
            self.average.step()
        return metrics

    def _can_afford_evolution(self, rollout: Rollout, budget: Budget) -> bool:
        """Estimated from the length of this cycle's episodes. Every process gets the same answer."""
        rollout_steps = rollout.valid.numel() / self.spaces.seats
        episode_length = rollout.valid.numel() / max(1, len(rollout.episodes))
        evolution_steps = 2 * self.settings.evolve_pairs * episode_length
        return sum(self.team.gather(rollout_steps + evolution_steps)) <= budget.remaining

    def shaped_rewards(self, rollout: Rollout) -> Tensor:
        return super().shaped_rewards(rollout)[..., :1]

    def observe(self, rollout: Rollout) -> None:
        self.policy.encoder.observe(rollout.observed(), self.team)
        self.policy.rewards.update(rollout.rewards[rollout.valid][:, 0], self.team)

    def _keep_predictions(self, batch: WorldBatch) -> None:
        """For the card's chart, keep the sequence and the element of the state that change most."""
        assert batch.valid is not None
        changes = (batch.next_vectors - batch.inputs[VECTOR])[..., :-1].abs()
        changes = changes.cpu().median(1).values  # CUDA has no deterministic median along an axis.
        sequence, element = divmod(int(changes.argmax()), changes.shape[1])
        real_steps = batch.valid[sequence]
        curves = (batch.next_vectors, batch.predicted_vectors, batch.inputs[VECTOR])
        points = torch.stack([curve[sequence, real_steps, element] for curve in curves], 1).tolist()
        self.predictions.points = [[step, *(round(y, 4) for y in ys)] for step, ys in enumerate(points)]

    def learning_state(self) -> dict[str, Any]:
        return super().learning_state() | {"predictions": self.predictions}

    def figures(self) -> list[Figure]:
        names = ["real", "predicted", "if nothing changed"]
        return [
            Figure("Next state, on unseen steps", "step", "one element, standardised", names, self.predictions.points)
        ]
