"""Choosing an agent and its settings for a task and a budget. A `Chooser` says what to try, and trials decide."""

import logging
import math
import pkgutil
import statistics
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from warnings import catch_warnings

from zoo.agent import AnyAgent
from zoo.base.machine import process_count
from zoo.envs.backends.choose import useful_workers
from zoo.envs.spec import EnvironmentSpec
from zoo.errors import Diverged, UsageError
from zoo.registry import Chooser
from zoo.settings import Settings, plain_name

TRIAL_SHARE = 0.04
LONGEST_TRIAL_SECONDS = 60
FEWEST_TRIAL_STEPS = 20_000
STEPS_TO_LEARN = 100_000
USUAL_COPIES = 16
QUICKEST_STEP_SECONDS = 2e-5
"""With acting and learning."""
JUDGED_PART = 4
"""A trial is judged by the episodes of its last quarter."""
CLEAR = 3
"""Standard errors."""
WORTHWHILE = 0.03
"""Of all that the leader has gained. Two seeds of the same settings differ by about as much."""
IN_TRIALS = {"evaluations": 0, "score_episodes": 0, "keep_every": 0, "log_info": ()}

Build = Callable[..., AnyAgent]
"""(agent, chosen settings, **settings over the user's) -> a new agent for the user's task."""


class Situation(NamedTuple):
    env_spec: EnvironmentSpec
    agents: Sequence[str]
    """Those that the user's own settings leave."""
    steps: int
    """That the budget should allow."""
    given: Mapping[str, Any] = {}
    """The user's own settings, which go over any that are chosen."""


class Alternative(NamedTuple):
    name: str
    settings: Mapping[str, Any]
    if_stuck: bool = False
    """Whether to take it also if the leader is stuck."""


class Plan(NamedTuple):
    agent: str
    settings: Mapping[str, Any]
    reasons: Sequence[str]
    alternatives: Sequence[Alternative] = ()
    """Each is tried against the leader so far."""
    for_rare_rewards: Alternative | None = None
    """Taken if the first trial finds them rare. A short trial cannot tell what helps then."""


class Trial(NamedTuple):
    first: float
    last: float
    error: float
    steps: int = 0
    has_rare_rewards: bool = False

    @property
    def is_stuck(self) -> bool:
        """It had the steps and the rewards to learn from, and did not."""
        had_its_chance = self.steps >= STEPS_TO_LEARN and not self.has_rare_rewards
        return had_its_chance and self.last - self.first <= 2 * CLEAR * self.error

    def beats(self, leader: "Trial") -> bool:
        lead = self.last - leader.last
        return lead > CLEAR * math.hypot(self.error, leader.error) and lead > WORTHWHILE * (leader.last - leader.first)


FAILED = Trial(-math.inf, -math.inf, 0)


def trial_of(agent: AnyAgent, metrics: Mapping[str, Any]) -> Trial:
    """`metrics` are those of its last cycle."""
    returns = [point[-1] for point in agent.curve.points]
    facts = agent.history.steps, bool(metrics.get("exploration_help"))
    if len(returns) < 2:
        return Trial(0, 0, math.inf, *facts)
    recent = agent.history.recent_returns
    episodes = max(len(recent), agent.history.episodes / JUDGED_PART)
    last = statistics.fmean(returns[-math.ceil(len(returns) / JUDGED_PART) :])
    return Trial(returns[0], last, statistics.pstdev(recent) / math.sqrt(episodes), *facts)


def affordable_steps(env_spec: EnvironmentSpec, minutes: float, one_copy: bool) -> int:
    seconds = env_spec.step_seconds / useful_workers(env_spec, 1 if one_copy else USUAL_COPIES)
    return int(float(f"{60 * minutes / (seconds + QUICKEST_STEP_SECONDS):.2g}")) or 1


def plan_for(chooser: Chooser, situation: Situation) -> Plan:
    """It has no alternatives if trials would be too short to tell them apart."""
    plan: Plan = pkgutil.resolve_name(chooser.planner)(situation)
    return plan if TRIAL_SHARE * situation.steps >= FEWEST_TRIAL_STEPS else plan._replace(alternatives=())


def _leaving_alone(alternatives: Sequence[Alternative], decided: Mapping[str, Any]) -> list[Alternative]:
    return [one for one in alternatives if not one.settings.keys() & decided.keys()]


@contextmanager
def _quietly() -> Iterator[None]:
    """The first guess has given the same warnings, and advice on a trial would mislead."""
    logger = logging.getLogger("zoo")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


@dataclass
class Choosing:
    """The `choose` of an agent that stands in until the budget is known."""

    chooser: Chooser
    build: Build
    given_names: Collection[str]
    spent_steps: int = 0

    def plan(self, env_spec: EnvironmentSpec, settings: Settings, steps: int | None, minutes: float | None) -> Plan:
        expected = affordable_steps(env_spec, minutes, settings.one_copy) if minutes else steps or settings.steps
        own = {name: getattr(settings, name, None) for name in self.given_names}
        plan = plan_for(self.chooser, Situation(env_spec, self.chooser.agents_with(own), expected, own))
        return plan._replace(alternatives=_leaving_alone(plan.alternatives, own))

    def __call__(self, guess: AnyAgent, steps: int | None, minutes: float | None) -> tuple[AnyAgent, str]:
        """A new agent whose `steps` are those that the trials left, and two lines on why it was chosen."""
        if process_count() > 1:  # Each would come to its own conclusion.
            return guess, ""
        total = steps or guess.settings.steps
        plan = self.plan(guess.env_spec, guess.settings, total, minutes)
        guess.close()
        started = time.monotonic()
        with _quietly():
            settings, verdicts = self._settled(plan, total, minutes)
            agent = self.build(plan.agent, settings, steps=total if minutes else max(1, total - self.spent_steps))
        cost = f"{time.monotonic() - started:.0f} s" if minutes else f"{self.spent_steps:,} steps"
        trials = f"In trials of {cost}, {'; '.join(verdicts)}." if verdicts else "It made no trials."
        return agent, f"auto chose {plan.agent}: {'; '.join(plan.reasons)}.\n{trials}"

    def _settled(self, plan: Plan, steps: int, minutes: float | None) -> tuple[dict[str, Any], list[str]]:
        settings = dict(plan.settings)
        if not plan.alternatives:
            return settings, []
        verdicts = []
        leader = self._trial(plan.agent, settings, steps, minutes)
        if leader.error == math.inf:
            return settings, ["too few episodes ended to compare anything"]
        alternatives = plan.alternatives
        if leader.has_rare_rewards and (remedy := plan.for_rare_rewards):
            verdicts.append(f"rewards were rare, so it took {remedy.name}")
            settings |= remedy.settings
            alternatives = _leaving_alone(alternatives, remedy.settings)
        for name, changes, if_stuck in alternatives:
            try:
                trial = self._trial(plan.agent, settings | dict(changes), steps, minutes)
            except UsageError:  # It does not go with the task, or with the user's own settings.
                continue
            scores = f"({trial.last:.4g} against {leader.last:.4g})"
            is_last_hope = if_stuck and leader.is_stuck and not leader.beats(trial)
            if trial.beats(leader) or is_last_hope:
                verdicts.append(f"{name} {'won' if trial.beats(leader) else 'was kept, as nothing learned'} {scores}")
                settings |= changes
                leader = trial
            else:
                verdicts.append(f"{name} did not win {scores}")
        return settings, verdicts

    def _trial(self, name: str, settings: Mapping[str, Any], steps: int, minutes: float | None) -> Trial:
        budget: dict[str, Any] = {"steps": int(TRIAL_SHARE * steps)}
        if minutes:
            budget = {"minutes": min(TRIAL_SHARE * minutes, LONGEST_TRIAL_SECONDS / 60)}
        metrics: dict[str, Any] = {}
        with closing(self.build(name, settings, **IN_TRIALS)) as agent:
            try:
                agent.train(**budget, callback=lambda cycle: metrics.update(cycle.metrics), progress=False)
            except Diverged:
                return FAILED
            finally:
                self.spent_steps += agent.history.steps
            return trial_of(agent, metrics)


def first_guess(chooser: Chooser, build: Build, given: Mapping[str, Any]) -> AnyAgent:
    """An agent for the usual budget. It becomes the chosen one as it begins to train."""
    names = [plain_name(name) for name, value in given.items() if not callable(value) and value is not None]
    choosing = Choosing(chooser, build, names)
    first = chooser.agents_with(names)[0]
    with closing(build(first, {})) as plain:
        plan = choosing.plan(plain.env_spec, plain.settings, None, None)
    with _quietly():
        agent = build(plan.agent, plan.settings)
    agent.defer_choice(choosing)
    return agent
