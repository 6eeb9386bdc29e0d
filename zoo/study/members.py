"""Training the members of a population for one round, several at once."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from zoo.api import AnyAgent, make
from zoo.base.machine import sharing_machine
from zoo.base.processes import ONE_THREAD
from zoo.base.seeding import SELECTION_SEED
from zoo.base.workers import Worker, close_all
from zoo.errors import ZooError
from zoo.evaluation.scores import Evaluation, evaluate
from zoo.training.callbacks import Cycle
from zoo.training.checkpoint import load_snapshot, snapshot
from zoo.training.signals import ImmediateSignals
from zoo.variants import AgentLike

NO_EVALUATIONS = {"evaluations": 0, "score_episodes": 0}
"""Members are evaluated between rounds instead."""
_VARIABLES = ONE_THREAD | {"PYTHONWARNINGS": "ignore"}
"""This process gives the same warnings."""


class Member(NamedTuple):
    """Between rounds a member is only data, so any process can take it further."""

    seed: int
    values: Mapping[str, float]
    """The settings in which it differs from the others."""
    state: Mapping[str, Any] | None = None
    reward_unit: float | None = None


@dataclass(frozen=True)
class Trainer:
    agent: AgentLike
    env: Any
    settings: Mapping[str, Any]
    options: Mapping[str, Any]

    def agent_of(self, member: Member) -> AnyAgent:
        settings = {**self.settings, **member.values, **NO_EVALUATIONS}
        agent = make(self.agent, self.env, seed=member.seed, **self.options, **settings)
        if member.state:
            load_snapshot(agent, copy.deepcopy(member.state))
            agent.reward_unit = member.reward_unit
        return agent

    def train(self, member: Member, until_step: float) -> tuple[Member, Evaluation]:
        def pause(cycle: Cycle) -> None:
            if cycle.metrics["step"] >= until_step:
                cycle.stop()

        agent = self.agent_of(member)
        # Each round is given the whole remaining budget, so that schedules run once over all rounds.
        if (remaining := agent.settings.steps - agent.history.steps) > 0:
            agent.train(remaining, callback=pause, progress=False)
        evaluation = evaluate(agent, agent.settings.eval_episodes, seed=SELECTION_SEED)
        return member._replace(state=snapshot(agent), reward_unit=agent.reward_unit), evaluation


class Pool:
    """This process and some workers, each with one member at a time."""

    def __init__(self, trainer: Trainer, processes: int) -> None:
        self.trainer = trainer
        self.workers: list[Worker] = []
        # An environment that cannot be pickled keeps every member here. Its `__reduce__` may raise anything.
        with suppress(Exception), sharing_machine(processes):
            for _ in range(processes - 1):
                self.workers.append(Worker("A member's worker", lambda: trainer, _VARIABLES))

    def train(self, members: Sequence[Member], until_step: float) -> tuple[list[Member], list[Evaluation]]:
        at_once = len(self.workers) + 1
        results = []
        for start in range(0, len(members), at_once):
            own, *others = members[start : start + at_once]
            jobs = list(zip(self.workers, others, strict=False))
            for worker, member in jobs:
                with ImmediateSignals():
                    worker.ask("train", member, until_step)
            with sharing_machine(at_once):
                results.append(self.trainer.train(own, until_step))
            for worker, member in jobs:
                try:
                    with ImmediateSignals():
                        results.append(worker.answer())
                except ZooError:  # If the member itself fails, it now does so here, with its traceback.
                    results.append(self.trainer.train(member, until_step))
        return [member for member, _ in results], [evaluation for _, evaluation in results]

    def close(self) -> None:
        close_all(self.workers)
