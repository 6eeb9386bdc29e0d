"""One cycle: collect a rollout, update the transformer by PPO, and sometimes evolve a layer of the actor."""

from typing import Any

import torch

from zoo.agent import Agent, Budget
from zoo.base.seeding import derive
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.nn.layers import overwrite_unfrozen
from zoo.training.state import Figure, Series
from zoo_agents.wm_ppo.batch import BatchMaker, WorldBatch
from zoo_agents.wm_ppo.evolution import evolve
from zoo_agents.wm_ppo.learner import WorldModelLearner
from zoo_agents.wm_ppo.policy import VECTOR, WorldModelPolicy
from zoo_agents.wm_ppo.settings import WorldModelSettings


class WorldModelPPO(Agent[WorldModelSettings, WorldModelPolicy]):
    policy_class = WorldModelPolicy
    policy_parts = ("encoder",)

    def prepare(self) -> None:
        self.batch_maker = BatchMaker(self.policy, self.settings)
        self.learner = WorldModelLearner(self.policy, self.settings, self.team)
        self.predictions = Series()

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        settings, policy = self.settings, self.policy
        if first_steps := self.first_look(collector, budget, policy.explore):
            self.observe(first_steps)
        horizon = self.affordable(collector, budget, settings.horizon)
        rollout = collector.collect(policy.explore, horizon, settings.sequence_length)
        batch = self.batch_maker.make(rollout, self.update_reward_unit(rollout))
        if policy.encoder.size:
            self._keep_predictions(batch)
        metrics = self.learner.learn(batch, budget.progress, horizon / settings.horizon)
        self.observe(rollout)
        if policy.averaged and self.is_due(settings.copy_back_every):
            overwrite_unfrozen(policy.actor, policy.averaged)
        is_evolvable = getattr(policy.actor, settings.evolve_layer).weight.requires_grad
        if self.is_due(settings.evolve_every) and is_evolvable and self._can_afford_evolution(rollout, budget):
            seed = derive(self.seed, "evolution", budget.spent)
            metrics |= evolve(policy, settings, collector, self.team, seed)
        return metrics

    def _can_afford_evolution(self, rollout: Rollout, budget: Budget) -> bool:
        """Estimated from the length of this cycle's episodes. Every process gets the same answer."""
        rollout_steps = rollout.valid.numel() / self.spaces.seats
        episode_length = rollout.valid.numel() / max(1, len(rollout.episodes))
        evolution_steps = 2 * self.settings.evolve_pairs * episode_length
        return sum(self.team.gather(rollout_steps + evolution_steps)) <= budget.remaining

    def shaped_rewards(self, rollout: Rollout) -> torch.Tensor:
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
        return {"learner": self.learner, "optimiser": self.learner.optimiser, "predictions": self.predictions}

    def figures(self) -> list[Figure]:
        names = ["real", "predicted", "if nothing changed"]
        return [
            Figure("Next state, on unseen steps", "step", "one element, standardised", names, self.predictions.points)
        ]
