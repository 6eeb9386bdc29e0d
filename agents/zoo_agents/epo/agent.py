from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoo.agent import Budget
from zoo.base.seeding import derive
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.exploration import exploration_aids
from zoo.exploration.curiosity import Curiosity
from zoo.nn.gradients import Rates
from zoo.nn.layers import PolyakAverage, shrink_and_perturb
from zoo.onpolicy.advantages import rollout_features
from zoo.onpolicy.agent import ActorCriticAgent
from zoo.onpolicy.batch import Batch
from zoo.policy import JOB, Tensors
from zoo.training.state import Figure, Series
from zoo_agents.epo.batch import GeneBatch, for_update, with_borrowed
from zoo_agents.epo.diversity import Diversity
from zoo_agents.epo.genetics import MASTER
from zoo_agents.epo.policy import GenePolicy
from zoo_agents.epo.population import Population
from zoo_agents.epo.settings import EPOSettings

SLOW_COPY_DECAY = 0.99


def repulsion(genes: Tensor) -> Tensor:
    """mean exp(−‖φ_i − φ_j‖) over pairs of different genes."""
    if len(genes) < 2:
        return genes.new_zeros(())
    distances = functional.pdist(genes.cpu())  # MPS has no pdist.
    return (-distances).exp().mean().to(genes.device)


class EPO(ActorCriticAgent[EPOSettings, GenePolicy]):
    policy_class = GenePolicy
    training_parts = ("fitness",)

    def prepare(self) -> None:
        settings, policy = self.settings, self.policy
        super().prepare()
        self.population = Population(policy, settings, self.seed, self.parts.get("fitness"))
        self.aids = exploration_aids(self, self.population.curiosity_of)
        self.diversity = Diversity(policy.discriminator, settings, self.team) if policy.discriminator else None
        self.fitness_by_generation = Series()
        self.predictor_averages = []
        if predictor := policy.predictor:
            self.predictor_averages = [
                PolyakAverage(predictor.slow_body, policy.actor.body, SLOW_COPY_DECAY),
                PolyakAverage(predictor.slow_project, predictor.project, SLOW_COPY_DECAY),
            ]

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        settings = self.settings
        rollout = self.collect_rollout(collector, budget, settings.episodes, repeats=settings.population)

        # PPO trains the networks.
        batch = self._gene_batch(rollout, budget)
        metrics: dict[str, Any] = self.diversity.update(batch) if self.diversity else {}
        if settings.master:
            batch = with_borrowed(batch, self.policy, self.discount.gamma, self.normalised, settings.pull)
        metrics |= self.learn(for_update(batch, settings), rollout, budget)

        # The genetic algorithm selects the genes.
        end_steps = rollout.ended.nonzero()[:, 0].tolist()
        results = self.population.scored(rollout.episodes, end_steps, collector.unreported)
        self.population.record(self.team.pool(results), len(rollout.ended))
        fitness = self.population.so_far()
        has_frozen_genes = settings.learn_genes and not self.policy.genes.requires_grad
        if self.is_due(settings.evolve_every) and not has_frozen_genes:
            is_curious = any(isinstance(aid, Curiosity) and aid.strength(budget) for aid in self.active_aids)
            self._evolve(protects_explorers=is_curious)
        if self.is_due(settings.shrink_every) and budget.progress < 0.5:  # Later, the learning rate is too low.
            self._shrink_and_perturb()
        return metrics | {
            "generation": self.population.generation,
            "fitness": fitness,
            "best_gene": self.policy.member,
        }

    def loss(self, batch: Batch, metrics: Tensors) -> Tensor:
        """The loss of `ppo` with each step's gene, plus any repulsion and self-prediction. Override it for a variant.

        It trains what that of `ppo` does, and the genes if `learn_genes` is set. The classifier behind the diversity
        bonus is apart from it. `batch.genes` holds the index of each step's gene.
        """
        assert isinstance(batch, GeneBatch)
        policy, settings = self.policy, self.settings
        genes = torch.embedding(policy.genes, batch.genes)
        loss = super().loss(replace(batch, conditions=genes), metrics)
        if settings.repulsion:
            loss = loss + settings.repulsion * repulsion(policy.genes)
        if policy.predictor:
            features = policy.actor.without_rows(policy.actor.features(batch.inputs, batch.memory))
            hidden = policy.actor.body(features, genes)
            errors = policy.predictor(hidden, policy.head.features(batch.actions), batch.next_actor_features, genes)
            metrics["spr_loss"] = batch.mean(errors * ~batch.terminated)
            loss = loss + settings.spr * metrics["spr_loss"]
        return loss

    def gradient_step(self, batch: Batch, rates: Rates) -> Tensors:
        metrics = super().gradient_step(batch, rates)
        if "actor" in rates:
            for average in self.predictor_averages:
                average.step()
            if self.policy.genes.requires_grad and self.settings.unit_genes:
                genes = self.policy.genes.detach()
                genes.copy_(functional.normalize(genes))
        return metrics

    @torch.no_grad()
    def _gene_batch(self, rollout: Rollout, budget: Budget) -> GeneBatch:
        policy = self.policy
        genes = policy.gene_of(rollout.inputs[JOB][:-1])
        task_rewards = self.shaped_rewards(rollout)
        rewards = task_rewards.clone()
        actor = None
        if self.diversity or policy.predictor:
            memory = rollout.memory[policy.actor.memory_key][0] if policy.actor.core else None
            actor = rollout_features(policy.actor, rollout, memory)
            actor = actor._replace(now=policy.actor.without_rows(actor.now), next=policy.actor.without_rows(actor.next))
            if self.diversity:  # Fitness is taken from the episodes, so it never sees this bonus.
                rewards[..., 0] += self.diversity.bonus(actor, genes) * self._is_follower(genes)
        steps, critic = self.make_batch(rollout, rewards, budget, torch.embedding(policy.genes, genes))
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
        self.optimisers["actor"].forget(self.policy.genes, changed)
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
