from typing import Any

import numpy as np
import torch

from zoo.agent import Budget
from zoo.base.seeding import derive
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.errors import UsageError
from zoo.nn.layers import shrink_and_perturb
from zoo.onpolicy.agent import OnPolicyAgent
from zoo.onpolicy.samples import read
from zoo.policy import JOB, Tensors
from zoo.training.history import Figure, Series
from zoo_agents.epo.learner import Diversity, GeneLearner
from zoo_agents.epo.policy import GENE, GenePolicy
from zoo_agents.epo.population import Population
from zoo_agents.epo.settings import EPOSettings


class EPO(OnPolicyAgent[EPOSettings, GenePolicy]):
    policy_class = GenePolicy
    training_parts = ("fitness",)
    learner: GeneLearner

    def prepare(self) -> None:
        settings, policy = self.settings, self.policy
        self.learner = GeneLearner(policy, settings, self.team)
        self.population = Population(policy, settings, self.seed, self.parts.get("fitness"))
        self.diversity = Diversity(policy.discriminator, settings, self.team) if policy.discriminator else None
        self.fitness_by_generation = Series()

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        settings, learner = self.settings, self.learner
        if settings.collection == "horizon" and collector.batch.size < settings.population:
            raise UsageError(
                f"{settings.population} genes need as many environments; there are {collector.batch.size}."
            )

        rollout = self.gather(collector, budget, settings.episodes, repeats=settings.population)
        steps = self._gene_columns(rollout)
        rewards = learner.shaped(rollout.rewards)
        if self.diversity:
            rewards[..., 0] += self.diversity.bonus(steps)  # Fitness is taken from the episodes, so it never sees this.
        samples = learner.appraise(rollout, rewards, steps)
        metrics: dict[str, Any] = self.diversity.update(samples) if self.diversity else {}
        if settings.master:
            samples = learner.with_borrowed(samples)
        metrics |= learner.update(learner.with_graded_entropy(samples), budget.progress)
        self.policy.observe(rollout.observed(), self.team)

        results = self.population.scored(rollout.episodes, rollout.ended.nonzero()[:, 0].tolist())
        self.population.record(self.team.pool(results), len(rollout.ended))
        fitness = self.population.so_far()
        if self.is_due(settings.evolve_every):
            self._evolve()
        if self.is_due(settings.shrink_every) and budget.progress < 0.5:  # Later, a falling rate cannot recover.
            self._shrink_and_perturb()
        return metrics | {
            "generation": self.population.generation,
            "fitness": fitness,
            "best_gene": self.policy.member,
        }

    @torch.no_grad()
    def _gene_columns(self, rollout: Rollout) -> Tensors:
        actor = self.policy.actor
        columns = {GENE: self.policy.gene_of(rollout.inputs[JOB][:-1])}
        if self.diversity or self.policy.predictor:
            reading = read(actor, rollout, rollout.memory[actor.state_key][0] if actor.core else None)
            columns |= {"actor/now": reading.now, "actor/next": reading.next}
        return columns

    def _evolve(self) -> None:
        fitness = self.population.fitness()
        if changed := self.population.evolve():
            summary = [float(of(fitness)) for of in (np.nanmax, np.nanmean, np.nanmin)]
            self.fitness_by_generation.add([self.population.generation, *summary])
            self.learner.actor_optimiser.forget(self.policy.genes, changed)
            if self.diversity:
                self._seed_alike_everywhere()
                self.diversity.start_over()

    def _shrink_and_perturb(self) -> None:
        self._seed_alike_everywhere()
        for tower in filter(None, (self.policy.actor, self.policy.critic)):
            shrink_and_perturb(tower, self.settings.shrink, self.settings.perturb)

    def _seed_alike_everywhere(self) -> None:
        """Each process has its own random numbers, but what changes weights must be the same in all."""
        torch.manual_seed(derive(self.seed, "weights", self.history.cycles))

    def learning_state(self) -> dict[str, Any]:
        own = {"population": self.population, "fitness_by_generation": self.fitness_by_generation}
        return super().learning_state() | own | ({"diversity": self.diversity} if self.diversity else {})

    def figures(self) -> list[Figure]:
        if not (points := self.fitness_by_generation.points):
            return []
        return [Figure("Fitness by generation", "generation", "fitness", ["best gene", "mean", "worst gene"], points)]
