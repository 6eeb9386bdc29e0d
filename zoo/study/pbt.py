"""Population-based training: members train side by side, and the worst copy the best and vary its settings."""

import dataclasses
import math
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from zoo.api import AnyAgent, make
from zoo.base.files import CHECKSUM
from zoo.base.machine import threads
from zoo.errors import UsageError
from zoo.evaluation.scores import Evaluation, evaluate
from zoo.models.tensors import fingerprint
from zoo.registry import Between
from zoo.study.members import NO_EVALUATIONS, Member, Pool, Trainer
from zoo.study.tune import FIRST_SEED
from zoo.variants import AgentLike, find_agent

CHANGE_PROBABILITY = 0.15
FACTORS = (1.1, 1.5)
CLEAR_GAP = 2.0
"""Standard errors by which a donor must lead."""


class Winner(NamedTuple):
    agent: AnyAgent
    settings: dict[str, Any]
    value: float
    takeovers: int


def varied(
    values: Mapping[str, float], space: Mapping[str, Any], rng: random.Random, probability: float
) -> dict[str, float]:
    """With that probability, multiply or divide each value by a random factor. It stays within its range."""
    result = dict(values)
    for name, value in values.items():
        if rng.random() >= probability:
            continue
        factor = rng.uniform(*FACTORS) ** rng.choice((-1, 1))
        # For γ, what matters is the horizon 1 / (1 − γ).
        changed = 1 - (1 - value) * factor if name == "gamma" else value * factor
        options = space[name]
        low, high = (options.low, options.high) if isinstance(options, Between) else (min(options), max(options))
        result[name] = min(max(changed, low), high)
    return result


def _is_clearly_behind(member: Evaluation, donor: Evaluation) -> bool:
    gap = donor.mean_reward - member.mean_reward
    return gap > CLEAR_GAP * math.hypot(donor.standard_error, member.standard_error)


def takeovers(evaluations: Sequence[Evaluation], rng: random.Random) -> list[tuple[int, int]]:
    """Pairs of (member, donor). Each of the worst eighth copies one of the best 30%, if it is clearly behind it."""
    ranked = sorted(range(len(evaluations)), key=lambda member: -evaluations[member].mean_reward)
    best = ranked[: max(1, round(0.3 * len(ranked)))]
    worst = ranked[-max(1, len(ranked) // 8) :]
    pairs = [(member, rng.choice(best)) for member in worst]
    return [(member, donor) for member, donor in pairs if _is_clearly_behind(evaluations[member], evaluations[donor])]


def train_population(
    agent: AgentLike,
    env: Any,
    settings: Mapping[str, Any],
    *,
    members: int = 8,
    rounds: int = 10,
    seed: int = 0,
    processes: int = 0,
    report: Callable[[int, list[float], list[tuple[int, int]]], None] = lambda *round: None,
    **options: Any,
) -> Winner:
    """Train each member for the `steps` setting in total. `settings` stay fixed, and `options` go to `zoo.make`.

    As many members as `processes` train at once, and 0 takes one for each core. The result does not depend on it.
    """
    if members < 2 or rounds < 1 or processes < 0:
        raise UsageError("Population-based training needs at least two members, one round and one process.")
    space = find_agent(agent).spec.search_space
    rng = random.Random(seed)
    first = make(agent, env, **options, **settings)
    preset = first.settings.to_json()
    continuous = [name for name in space if isinstance(space[name], Between) or name == "gamma"]
    numbers = preset | {"gamma": min(first.settings.gamma_range)}  # `auto` cannot be multiplied.
    preset_values = {name: numbers[name] for name in continuous if name not in settings}
    values = [preset_values, *(varied(preset_values, space, rng, 1.0) for _ in range(members - 1))]
    population = [Member(FIRST_SEED + index, own) for index, own in enumerate(values)]

    trainer = Trainer(agent, env, settings, options)
    can_spread = not first.task.one_copy and first.policy.device.type == "cpu"
    takeover_count = 0
    with closing(Pool(trainer, min(processes or threads(), members) if can_spread else 1)) as pool:
        for round_number in range(1, rounds + 1):
            population, evaluations = pool.train(population, preset["steps"] * round_number / rounds)
            pairs = takeovers(evaluations, rng) if round_number < rounds else []
            for index, donor in pairs:
                changed = varied(population[donor].values, space, rng, CHANGE_PROBABILITY)
                population[index] = population[donor]._replace(seed=population[index].seed, values=changed)
            takeover_count += len(pairs)
            report(round_number, [evaluation.mean_reward for evaluation in evaluations], pairs)

    best = max(range(members), key=lambda index: evaluations[index].mean_reward)
    winner = trainer.agent_of(population[best])
    winner.settings = dataclasses.replace(winner.settings, **{name: preset[name] for name in NO_EVALUATIONS})
    winner.results |= {**evaluate(winner).as_score(), CHECKSUM: fingerprint(winner.weights())}
    return Winner(winner, {**settings, **population[best].values}, evaluations[best].mean_reward, takeover_count)
