"""The genetic step, as pure functions. Genes are rows; a fitness of NaN marks a gene that cannot be judged yet."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from zoo_agents.epo.settings import EPOSettings

MASTER = 0
NEW = -1
PERMUTATIONS = 499
FAST_GA_SIZES = np.arange(1, 11)


class Generation(NamedTuple):
    genes: np.ndarray
    origins: np.ndarray
    """For each row, the old row whose gene it holds unchanged, or NEW."""
    parents: np.ndarray
    """For each row, the two old rows that it comes from. They are the same one unless it is a child."""


def chance_of_difference(scores: Sequence[Sequence[float]], rng: np.random.Generator) -> float:
    """A permutation test: how often genes would differ this much if their episodes were dealt out at random."""
    counts = np.array([len(episodes) for episodes in scores])
    pooled = np.concatenate(scores)
    pooled = pooled - pooled.mean()
    deals = np.vstack([pooled, rng.permuted(np.tile(pooled, (PERMUTATIONS, 1)), axis=1)])
    totals = np.add.reduceat(deals, counts.cumsum() - counts, axis=1)
    between_genes = (totals**2 / counts).sum(1)
    return float(np.mean(between_genes >= between_genes[0] * (1 - 1e-9)))


def passes_median_gate(fitness: np.ndarray) -> bool:
    """The published gate, which compares the best gene of an island with the worst."""
    return bool(fitness.max() - fitness.min() > 0.25 * abs(np.median(fitness)) + 1)


def pick_parents(survivors: np.ndarray, tournament: int, rng: np.random.Generator) -> tuple[int, int]:
    """The best two of a random tournament among `survivors`, which are ranked best first."""
    places = np.sort(rng.choice(len(survivors), min(tournament, len(survivors)), replace=False))
    return survivors[places[0]], survivors[places[min(1, len(places) - 1)]]


def cross(first: np.ndarray, second: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """a + w⊙(b − a), with w = sigmoid(N(0, 1)) for each coordinate, or ½."""
    weight = 0.5 if kind == "mean" else 1 / (1 + np.exp(-rng.standard_normal(first.shape)))
    return first + weight * (second - first)


def mutation_sizes(count: int, settings: EPOSettings, rng: np.random.Generator) -> np.ndarray:
    """With fast-GA, k times the usual size with probability ∝ k^−1.5."""
    if not settings.fast_ga:
        return np.full(count, settings.mutation)
    odds = FAST_GA_SIZES**-1.5
    return settings.mutation * rng.choice(FAST_GA_SIZES, count, p=odds / odds.sum())


def _ranked(island: np.ndarray, fitness: np.ndarray) -> np.ndarray:
    judged = island[~np.isnan(fitness[island])]
    return judged[np.argsort(-fitness[judged], kind="stable")]


def _exposed(ranked: np.ndarray, settings: EPOSettings, protected: Collection[int]) -> np.ndarray:
    """The judged genes that may change or move: not the elites, the master or the protected."""
    rest = ranked[max(1, round(settings.elites * len(ranked))) :]
    kept = [*protected, MASTER] if settings.master else [*protected]
    return rest[~np.isin(rest, kept)]


def next_generation(
    genes: np.ndarray,
    fitness: np.ndarray,
    migrate: bool,
    settings: EPOSettings,
    rng: np.random.Generator,
    protected: Collection[int] = (),
) -> Generation | None:
    """None if no island's gate opens."""
    bred = genes.copy()
    origins = np.arange(len(genes))
    parents = np.stack([origins, origins], 1)
    islands = [_ranked(island, fitness) for island in np.array_split(np.arange(len(genes)), settings.islands)]
    opened = False
    for ranked in islands:
        exposed = _exposed(ranked, settings, protected)
        if not len(exposed) or (settings.gate == "median" and not passes_median_gate(fitness[ranked])):
            continue
        opened = True
        survivors = ranked[: max(1, round(settings.survivors * len(ranked)))]
        for row in np.setdiff1d(exposed, survivors):
            first, second = pick_parents(survivors, settings.tournament, rng)
            bred[row] = cross(genes[first], genes[second], settings.crossover, rng)
            origins[row] = NEW
            parents[row] = first, second
        if settings.mutation:
            noise = rng.standard_normal((len(exposed), genes.shape[1]))
            bred[exposed] += mutation_sizes(len(exposed), settings, rng)[:, None] * noise
            origins[exposed] = NEW
    if not opened:
        return None
    if settings.unit_genes:
        changed = origins == NEW
        bred[changed] /= np.maximum(np.linalg.norm(bred[changed], axis=1, keepdims=True), 1e-12)
    pools = [pool for ranked in islands if len(pool := _exposed(ranked, settings, protected))]
    if migrate and len(pools) > 1:
        moving = max(1, round(settings.migrants * min(map(len, pools))))
        leaving = np.array([rng.choice(pool, moving, replace=False) for pool in pools])
        arriving = np.roll(leaving, -1, axis=0)
        bred[arriving] = bred[leaving]
        origins[arriving] = origins[leaving]
        parents[arriving] = parents[leaving]
    return Generation(bred, origins, parents)
