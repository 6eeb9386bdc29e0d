"""Population-based training: members train in turns, and the worst copy the best and vary its settings."""

import copy
import dataclasses
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from zoo.api import AnyAgent, make
from zoo.base.files import CHECKSUM
from zoo.base.seeding import SELECTION_SEED
from zoo.errors import UsageError
from zoo.evaluation.scores import Evaluation, evaluate
from zoo.models.tensors import fingerprint
from zoo.registry import Between, agent_spec
from zoo.study.tune import FIRST_SEED
from zoo.training.callbacks import Cycle
from zoo.training.checkpoint import load_snapshot, snapshot

NO_EVALUATIONS = {"evaluations": 0, "score_episodes": 0}
"""Members are evaluated between rounds instead."""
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


def _train_until(agent: AnyAgent, step: float) -> None:
    def pause(cycle: Cycle) -> None:
        if cycle.metrics["step"] >= step:
            cycle.stop()

    # Each round is given the whole remaining budget, so that schedules run once over all rounds.
    if (remaining := agent.settings.steps - agent.history.steps) > 0:
        agent.train(remaining, callback=pause, progress=False)


def train_population(
    agent: str,
    env: Any,
    settings: Mapping[str, Any],
    *,
    members: int = 8,
    rounds: int = 10,
    seed: int = 0,
    report: Callable[[int, list[float], list[tuple[int, int]]], None] = lambda *round: None,
    **options: Any,
) -> Winner:
    """Train each member for the `steps` setting in total. `settings` stay fixed, and `options` go to `zoo.make`."""
    if members < 2 or rounds < 1:
        raise UsageError("Population-based training needs at least two members and one round.")
    space = agent_spec(agent).search_space
    rng = random.Random(seed)
    preset = make(agent, env, **options, **settings).settings.to_json()
    continuous = [name for name in space if isinstance(space[name], Between) or name == "gamma"]
    preset_values = {name: preset[name] for name in continuous if name not in settings}

    def make_member(index: int, values: Mapping[str, float]) -> AnyAgent:
        member_settings = {**settings, **values, **NO_EVALUATIONS}
        return make(agent, env, seed=FIRST_SEED + index, **options, **member_settings)

    values = [preset_values, *(varied(preset_values, space, rng, 1.0) for _ in range(members - 1))]
    population = [make_member(index, member_values) for index, member_values in enumerate(values)]
    takeover_count = 0
    for round_number in range(1, rounds + 1):
        for member in population:
            _train_until(member, preset["steps"] * round_number / rounds)
        evaluations = [evaluate(member, preset["eval_episodes"], seed=SELECTION_SEED) for member in population]
        pairs = takeovers(evaluations, rng) if round_number < rounds else []
        for index, donor in pairs:
            values[index] = varied(values[donor], space, rng, CHANGE_PROBABILITY)
            population[index] = make_member(index, values[index])
            load_snapshot(population[index], copy.deepcopy(snapshot(population[donor])))
        takeover_count += len(pairs)
        report(round_number, [evaluation.mean_reward for evaluation in evaluations], pairs)

    best = max(range(members), key=lambda index: evaluations[index].mean_reward)
    winner = population[best]
    winner.settings = dataclasses.replace(winner.settings, **{name: preset[name] for name in NO_EVALUATIONS})
    winner.results |= {**evaluate(winner).as_score(), CHECKSUM: fingerprint(winner.weights())}
    return Winner(winner, {**settings, **values[best]}, evaluations[best].mean_reward, takeover_count)
