"""The environments that a run trains in. Between short calls of `train` they stay open, so that episodes go on."""

import logging
import weakref
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from zoo.base.machine import process_count
from zoo.base.seeding import training_seed
from zoo.collect.collector import Collector
from zoo.collect.selfplay import League
from zoo.envs import own_state
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.backends.choose import open_batch
from zoo.envs.presets import with_copies
from zoo.envs.spec import EnvironmentSpec
from zoo.envs.task import Task
from zoo.evaluation.episodes import EPISODES_AT_ONCE
from zoo.training.goal import affordable_copies

if TYPE_CHECKING:
    from zoo.agent import AnyAgent


def _opened(stack: ExitStack, task: Task, env_spec: EnvironmentSpec, workers: int, size: int, backend: str) -> EnvBatch:
    return stack.enter_context(closing(open_batch(task, env_spec, size, backend, workers)))


class TrainingEnvironments:
    """They are closed by `close`, or else when the agent is gone or the program ends."""

    def __init__(self, agent: "AnyAgent", backend: str) -> None:
        stack = ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self._left_as: tuple[Any, ...] = ()
        try:
            self._open(agent, backend, stack)
        except BaseException:
            self.close()
            raise

    def _open(self, agent: "AnyAgent", backend: str, stack: ExitStack) -> None:
        settings, env_spec, state = agent.settings, agent.env_spec, agent.run_state
        self.episode_limit = agent.episode_limit.steps
        self.league = League(agent.policy, settings, state.opponents) if env_spec.has_opponent else None
        opponent = self.league.opponent if self.league else None
        task = replace(agent.task.for_training(), episode_limit=self.episode_limit, opponent=opponent)
        opened = partial(_opened, stack, task, env_spec, settings.workers)
        batch = opened(_copies(agent), backend)
        is_same_environment = task.one_copy and state.is_environment_restored
        if env_spec.keeps_state and state.environments and not is_same_environment:
            batch.set_states(own_state.from_text(state.environments))
        seed = training_seed(agent.seed, agent.team.rank, state.history.steps)
        self.collector = Collector(batch, agent.policy, seed, repeat=settings.action_repeat)
        self.collector.extra_batch = cache(partial(opened, min(EPISODES_AT_ONCE, batch.size), "gymnasium"))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the agent opens environments of its own."""
        return type(None), ()

    def leave_open(self, agent: "AnyAgent") -> None:
        self.collector.check = lambda: None  # The last one refers to the agent, which could then not be freed.
        self._left_as = _situation(agent)
        agent.open_environments = self


def _situation(agent: "AnyAgent") -> tuple[Any, ...]:
    """An instance's contents include its state, so they show whether the user has played in it."""
    ignored = () if agent.task.one_copy else agent.env_spec.shared_variables
    return agent.run_state.history.steps, agent.policy.device, agent.task.contents().digest(ignored)


def _copies(agent: "AnyAgent") -> int:
    """Several processes must all have the same number, and each has its own clock."""
    wanted = agent.settings.environments
    is_fixed = agent.task.one_copy or process_count() > 1 or (agent.has_begun_learning and agent.own_parts())
    return wanted if is_fixed else affordable_copies(agent.history, agent.env_spec.start_seconds, wanted)


def fit_copies_to_timer(agent: "AnyAgent") -> None:
    """It changes the settings, since they size a cycle and a replay buffer."""
    settings, history = agent.settings, agent.history
    if (copies := _copies(agent)) < min(settings.num_envs, settings.environments):
        changes = with_copies(type(settings), vars(settings), copies)
        agent.settings = replace(settings, **changes)
        history.asked_settings = {name: getattr(settings, name) for name in changes} | history.asked_settings
        logging.getLogger("zoo").warning(f"The environment is slow to start, so num_envs is now {copies}.")


def environments_for(agent: "AnyAgent", backend: str, check: Callable[[], None]) -> TrainingEnvironments:
    """Those that the last call left open, unless something has changed since."""
    environments = agent.open_environments
    if environments is None or environments._left_as != _situation(agent):
        agent.close_training_environments()
        environments = TrainingEnvironments(agent, backend)
    agent.open_environments = None
    environments.collector.check = check
    return environments
