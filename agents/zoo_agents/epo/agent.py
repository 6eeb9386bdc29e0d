from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.agent import Budget
from zoo.base.seeding import derive
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.nn.layers import shrink_and_perturb
from zoo.onpolicy.advantages import rollout_features
from zoo.onpolicy.agent import OnPolicyAgent
from zoo.policy import JOB
from zoo.training.state import Figure, Series
from zoo_agents.epo.batch import GeneBatch, with_borrowed
from zoo_agents.epo.diversity import Diversity
from zoo_agents.epo.genetics import MASTER
from zoo_agents.epo.learner import GeneLearner
from zoo_agents.epo.policy import GenePolicy
from zoo_agents.epo.population import Population
from zoo_agents.epo.settings import EPOSettings


class EPO(OnPolicyAgent[EPOSettings, GenePolicy]):
    policy_class = GenePolicy
    training_parts = ("fitness",)

    def prepare(self) -> None:
        settings, policy = self.settings, self.policy
        super().prepare()
        self.learner = GeneLearner(policy, settings, self.team)
        self.population = Population(policy, settings, self.seed, self.parts.get("fitness"))
        self.diversity = Diversity(policy.discriminator, settings, self.team) if policy.discriminator else None
        self.fitness_by_generation = Series()

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        settings = self.settings
        rollout = self.collect_rollout(collector, budget, settings.episodes, repeats=settings.population)

        # PPO trains the networks.
        curiosity_shares = np.minimum(1, self.curiosity_share(budget) * self.population.curiosity)
        batch = self._make_batch(rollout, curiosity_shares)
        metrics: dict[str, Any] = self.diversity.update(batch) if self.diversity else {}
        if settings.master:
            batch = with_borrowed(batch, self.policy, self.discount.gamma)
        metrics |= self.learn_from(batch, rollout, budget)
        self.keep_noise(budget)
        self.policy.observe(rollout.observed(), self.team)  # Last, so that learning saw what acting saw.

        # The genetic algorithm selects the genes.
        end_steps = rollout.ended.nonzero()[:, 0].tolist()
        results = self.population.scored(rollout.episodes, end_steps, collector.unreported)
        self.population.record(self.team.pool(results), len(rollout.ended))
        fitness = self.population.so_far()
        has_frozen_genes = settings.learn_genes and not self.policy.genes.requires_grad
        if self.is_due(settings.evolve_every) and not has_frozen_genes:
            self._evolve(protects_explorers=bool(curiosity_shares.any()))
        if self.is_due(settings.shrink_every) and budget.progress < 0.5:  # Later, the learning rate is too low.
            self._shrink_and_perturb()
        return metrics | {
            "generation": self.population.generation,
            "fitness": fitness,
            "best_gene": self.policy.member,
        }

    @torch.no_grad()
    def _make_batch(self, rollout: Rollout, curiosity_shares: np.ndarray) -> GeneBatch:
        policy = self.policy
        genes = policy.gene_of(rollout.inputs[JOB][:-1])
        task_rewards = self.shaped_rewards(rollout)
        rewards = task_rewards.clone()
        actor = None
        if self.diversity or policy.predictor:
            memory = rollout.memory[policy.actor.memory_key][0] if policy.actor.core else None
            actor = rollout_features(policy.actor, rollout, memory)
            if self.diversity:  # Fitness is taken from the episodes, so it never sees this bonus.
                rewards[..., 0] += self.diversity.bonus(actor, genes) * self._is_follower(genes)
        steps, critic = self.estimator.estimate(rollout, rewards, torch.embedding(policy.genes, genes))
        if curiosity_shares.any():
            steps = self.with_curiosity(steps, rollout, rewards.new_tensor(curiosity_shares)[genes])
        batch = GeneBatch(
            **vars(steps),
            genes=genes,
            rewards=task_rewards * rollout.valid[..., None],
            terminated=rollout.terminated,
            actor_features=actor.now if actor else None,
            next_actor_features=actor.next if actor else None,
            critic_features=critic.now if critic else None,
            next_critic_features=critic.next if critic else None,
        )
        return batch.as_samples(self.settings.training_sequence)

    def _is_follower(self, genes: Tensor) -> Tensor:
        """The master learns from the task's reward alone."""
        return genes != MASTER if self.settings.master else torch.ones_like(genes, dtype=torch.bool)

    def _evolve(self, protects_explorers: bool = False) -> None:
        fitness = self.population.fitness()
        changed = self.population.evolve(protects_explorers)
        if not changed:
            return
        summary = [float(np.nanmax(fitness)), float(np.nanmean(fitness)), float(np.nanmin(fitness))]
        self.fitness_by_generation.add([self.population.generation, *summary])
        self.learner.optimiser.forget(self.policy.genes, changed)
        if self.diversity:
            self._seed_alike_everywhere()
            self.diversity.start_over()

    def _shrink_and_perturb(self) -> None:
        self._seed_alike_everywhere()
        for network in filter(None, (self.policy.actor, self.policy.critic)):
            shrink_and_perturb(network, self.settings.shrink, self.settings.perturb)

    def _seed_alike_everywhere(self) -> None:
        """Each process has its own random numbers, but what changes weights must be the same in all."""
        torch.manual_seed(derive(self.seed, "weights", self.history.cycles))

    def learning_state(self) -> dict[str, Any]:
        state = super().learning_state() | {
            "learner": self.learner,
            "population": self.population,
            "fitness_by_generation": self.fitness_by_generation,
        }
        return state | ({"diversity": self.diversity} if self.diversity else {})

    def progress_rows(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        from zoo_agents.epo.display import fitness_row

        fitness = fitness_row(metrics["fitness"], metrics["best_gene"])
        return {"generation": str(metrics["generation"]), "fitness": fitness}

    def figures(self) -> list[Figure]:
        if not (points := self.fitness_by_generation.points):
            return []
        return [Figure("Fitness by generation", "generation", "fitness", ["best gene", "mean", "worst gene"], points)]
