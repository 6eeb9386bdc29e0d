"""Population-based training: members train in turns, and the worst take over from the best and vary their settings."""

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

UNJUDGED = {"evaluations": 0, "score_episodes": 0}
"""Members are compared between rounds instead."""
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
    """Each value may change by a factor, either way, within its range. For γ the factor applies to 1 − γ."""
    result = dict(values)
    for name, value in values.items():
        if rng.random() < probability:
            factor = rng.uniform(*FACTORS) ** rng.choice((-1, 1))
            options = space[name]
            low, high = (options.low, options.high) if isinstance(options, Between) else (min(options), max(options))
            result[name] = min(max(1 - (1 - value) * factor if name == "gamma" else value * factor, low), high)
    return result


def takeovers(evaluations: Sequence[Evaluation], rng: random.Random) -> list[tuple[int, int]]:
    """(member, donor): each of the worst eighth copies one of the best 30%, if the gap is clear."""
    ranked = sorted(range(len(evaluations)), key=lambda member: -evaluations[member].mean_reward)
    best, worst = ranked[: max(1, round(0.3 * len(ranked)))], ranked[-max(1, len(ranked) // 8) :]

    def is_clear(behind: Evaluation, ahead: Evaluation) -> bool:
        return ahead.mean_reward - behind.mean_reward > CLEAR_GAP * math.hypot(
            ahead.standard_error, behind.standard_error
        )

    pairs = [(member, rng.choice(best)) for member in worst]
    return [(member, donor) for member, donor in pairs if is_clear(evaluations[member], evaluations[donor])]


def _train_until(agent: AnyAgent, step: float) -> None:
    def pause(cycle: Cycle) -> None:
        if cycle.metrics["step"] >= step:
            cycle.stop()

    # The whole remaining budget is named each time, so that schedules run once over all rounds.
    if (remaining := agent.settings.steps - agent.history.steps) > 0:
        agent.train(remaining, callback=pause, progress=False)


def train_population(
    agent: str,
    env: Any,
    settings: Mapping[str, Any],
    *,
    members: int = 8,
    rounds: int = 10,
    report: Callable[[int, list[float], list[tuple[int, int]]], None] = lambda *round: None,
    **options: Any,
) -> Winner:
    """Each member takes the `steps` setting in all. `settings` stay fixed; `options` go to `zoo.make`."""
    if members < 2 or rounds < 1:
        raise UsageError("Population-based training needs at least two members and one round.")
    space, rng = agent_spec(agent).search_space, random.Random(0)
    preset = make(agent, env, **options, **settings).settings.to_json()
    start = {
        name: preset[name]
        for name in space
        if name not in settings and (isinstance(space[name], Between) or name == "gamma")
    }

    def member(index: int, values: Mapping[str, float]) -> AnyAgent:
        own = {**settings, **values, **UNJUDGED}
        return make(agent, env, seed=FIRST_SEED + index, **options, **own)

    values = [start, *(varied(start, space, rng, 1.0) for _ in range(members - 1))]
    agents, count = [member(index, own) for index, own in enumerate(values)], 0
    for done in range(1, rounds + 1):
        for one in agents:
            _train_until(one, preset["steps"] * done / rounds)
        evaluations = [evaluate(one, preset["eval_episodes"], seed=SELECTION_SEED) for one in agents]
        pairs = takeovers(evaluations, rng) if done < rounds else []
        for index, donor in pairs:
            values[index] = varied(values[donor], space, rng, CHANGE_PROBABILITY)
            agents[index] = member(index, values[index])
            load_snapshot(agents[index], copy.deepcopy(snapshot(agents[donor])))
        count += len(pairs)
        report(done, [evaluation.mean_reward for evaluation in evaluations], pairs)
    best = max(range(members), key=lambda index: evaluations[index].mean_reward)
    winner = agents[best]
    winner.settings = dataclasses.replace(winner.settings, **{name: preset[name] for name in UNJUDGED})
    winner.results |= {**evaluate(winner).as_score(), CHECKSUM: fingerprint(winner.weights())}
    return Winner(winner, {**settings, **values[best]}, evaluations[best].mean_reward, count)
