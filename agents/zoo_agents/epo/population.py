"""Keeps each gene's record, and applies the genetic step to a policy's genes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.base.seeding import derive
from zoo.collect.rollout import Episode
from zoo.errors import ZooError
from zoo_agents.epo.genetics import NEW, chance_of_difference, next_generation
from zoo_agents.epo.policy import GenePolicy
from zoo_agents.epo.settings import EPOSettings

FitnessFunction = Callable[[Episode], float]
"""Scores one episode. A gene's fitness is the mean over its latest ones."""
MOST_TESTED = 32
"""Episodes of each gene that the gate's test takes, which bounds its cost."""
EXPLORERS = 0.25
"""The share of the genes that are protected while curiosity lasts."""


class Population:
    def __init__(self, policy: GenePolicy, settings: EPOSettings, seed: int, score: FitnessFunction | None) -> None:
        self.policy = policy
        self.settings = settings
        self.seed = seed
        self.score: FitnessFunction = score or (lambda episode: episode.reward)
        self.window = settings.episodes if settings.collection == "episodes" else settings.fitness_episodes
        self.scores: list[list[float]] = [[] for _ in range(settings.population)]
        self.curiosity = np.linspace(0, 2, settings.population) if settings.population > 1 else np.ones(1)
        """Each gene's multiple of the `curiosity` setting. A child takes the mean of its parents'."""
        self.generation = 0
        self.changed_at = [0] * settings.population
        """When each gene took its present value, on `clock`."""
        self.clock = 0
        """Steps that each environment has taken."""

    def scored(
        self, episodes: Sequence[Episode], end_steps: Sequence[int], unreported: range = range(0)
    ) -> list[tuple[int, float]]:
        """(gene, score) for this cycle's episodes, but for any that an earlier holder of the gene's place began."""
        results = []
        for episode, end in zip(episodes, end_steps, strict=True):
            gene = episode.job % self.settings.population
            is_own = not self.changed_at[gene] or self.clock + end + 1 - episode.length >= self.changed_at[gene]
            if is_own and episode.row not in unreported:
                results.append((gene, float(self.score(episode))))
        return results

    def record(self, results: Sequence[tuple[int, float]], steps: int) -> None:
        """Take in a cycle of `steps` steps, and let the fittest gene be the one that acts."""
        self.clock += steps
        fresh: list[list[float]] = [[] for _ in self.scores]
        for gene, score in results:
            if not np.isfinite(score):
                raise ZooError(f"The fitness function gave {score}, which cannot be ranked.")
            fresh[gene].append(score)
        # A cycle that finishes more episodes than the window holds keeps them all: they are equally recent.
        self.scores = [(old + new)[-max(self.window, len(new)) :] for old, new in zip(self.scores, fresh, strict=True)]
        if not np.isnan(fitness := self.fitness()).all():
            self.policy.select(int(np.nanargmax(fitness)))

    def so_far(self) -> list[float | None]:
        """Each gene's mean score, on however few episodes."""
        return [sum(scores) / len(scores) if scores else None for scores in self.scores]

    def fitness(self) -> np.ndarray:
        """NaN for a gene with too few episodes to be judged."""
        return np.where([len(scores) >= self.window for scores in self.scores], np.array(self.so_far(), float), np.nan)

    def curiosity_of(self, jobs: Tensor) -> Tensor:
        return self.policy.genes.new_tensor(self.curiosity)[self.policy.gene_of(jobs)]

    def explorers(self) -> np.ndarray:
        """The places of the most curious genes. Their fitness is low on purpose, so selection would soon end them."""
        count = int(EXPLORERS * len(self.curiosity))
        return np.argsort(-self.curiosity, kind="stable")[:count]

    def evolve(self, protects_explorers: bool = False) -> list[int]:
        """Try a genetic step, and return the places whose gene changed."""
        settings = self.settings
        genes = self.policy.genes
        fitness = self.fitness()
        if np.isnan(fitness).mean() > 0.25:  # Among a few, the fast finishers would be judged and the rest never.
            return []
        migrate = bool(settings.migrate_every) and (self.generation + 1) % settings.migrate_every == 0
        rng = np.random.default_rng(derive(self.seed, "generation", self.generation))
        judged = [scores[-MOST_TESTED:] for scores in self.scores if len(scores) >= self.window]
        if settings.gate == "significance" and chance_of_difference(judged, rng) > settings.gate_rate:
            return []
        protected = self.explorers().tolist() if protects_explorers else []
        outcome = next_generation(genes.detach().cpu().numpy(), fitness, migrate, settings, rng, protected)
        if outcome is None:
            return []
        genes.detach().copy_(torch.from_numpy(outcome.genes))
        self.scores = [[] if origin == NEW else self.scores[origin] for origin in outcome.origins]
        self.curiosity = self.curiosity[outcome.parents].mean(1)
        self.generation += 1
        changed = [place for place, origin in enumerate(outcome.origins) if origin != place]
        for place in changed:
            self.changed_at[place] = self.clock
        return changed

    def state_dict(self) -> dict[str, Any]:
        return {"scores": self.scores, "generation": self.generation, "curiosity": self.curiosity.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scores = [[float(score) for score in scores] for scores in state["scores"]]
        self.generation = int(state["generation"])
        self.curiosity = np.array(state.get("curiosity", self.curiosity), float)  # Format 1 has none.
