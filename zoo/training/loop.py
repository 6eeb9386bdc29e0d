"""The one training loop: seeding, budget, evaluation, metrics, checkpoints and signals, for any agent."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.agent import Agent, Budget
from zoo.base.files import CHECKSUM
from zoo.base.machine import hardware, in_notebook
from zoo.base.seeding import derive, training_seed
from zoo.collect.collector import Collector
from zoo.collect.rollout import Episode
from zoo.collect.selfplay import League
from zoo.envs.backends.batch import Batch
from zoo.envs.backends.choose import choose_backend, open_batch
from zoo.envs.backends.local import LocalBatch
from zoo.errors import Diverged, Interrupted, UsageError, ZooError
from zoo.evaluation.scores import WIDTH, Evaluation, mean_info, running, seed_torch
from zoo.training import run_folder
from zoo.training.checkpoint import fingerprint, save_model, save_state
from zoo.training.selection import Judge
from zoo.training.signals import Signals

CHECKPOINT_SECONDS = 30
RECENT_EPISODES = 40
MAX_CYCLE_GB = 32


@dataclass
class Cycle:
    """What a callback sees after each cycle."""

    agent: Agent[Any, Any]
    metrics: dict[str, Any]
    """The line for metrics.jsonl. A callback may add to it."""
    total: int
    _collector: Collector
    stopped: bool = False

    def stop(self) -> None:
        """End the run here, as if its budget were spent."""
        self.stopped = True

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training environment, or read an attribute, and give the results."""
        return self._collector.batch.call(name, args, kwargs)


Callback = Callable[[Cycle], object]
"""If it is also a context manager, it is entered before training and left after."""


class Outcome(NamedTuple):
    run: Path | None
    model: Path | None
    steps: int
    seconds: float
    mean_reward: float | None
    std_reward: float | None
    reached: bool | None
    """Whether `stop_at` was confirmed; None if there was no target."""


def _require_cycle_fits(agent: Agent[Any, Any]) -> None:
    row = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in agent.spaces.layout().values())
    if (gigabytes := row * agent.spaces.seats * agent.settings.cycle_steps >> 30) >= MAX_CYCLE_GB:
        raise UsageError(
            f"A cycle's observations would take {gigabytes:,} GiB, and the limit is {MAX_CYCLE_GB}. "
            "Lower num_envs or horizon."
        )


class Training:
    def __init__(
        self,
        agent: Agent[Any, Any],
        out: Path | str | None,
        callbacks: list[Callback],
        progress: bool | None,
        started: float | None,
    ) -> None:
        self.agent, self.history, self.settings, self.callbacks = agent, agent.history, agent.settings, callbacks
        self.out = agent.run if out is None else Path(out)
        self.progress = in_notebook() if progress is None else progress
        self.zero_time = (started or time.time()) - self.history.seconds
        self.backend = choose_backend(agent.setup.backend, agent.task, agent.settings)
        self.signals = Signals()
        self.confirmation: Evaluation | None = None
        self.saved_at = -math.inf
        if self.history.stop_at is not None and not math.isfinite(self.history.stop_at):
            raise UsageError("The score to stop at must be a finite number.")
        _require_cycle_fits(agent)

    def run(self) -> Outcome:
        agent, history = self.agent, self.history
        agent.begin_learning()
        self.team = agent.team
        self.folder = self.out if self.team.leads else None
        history.finished = False
        with ExitStack() as stack:
            self._open(stack)
            with self._saving_on_failure():
                if agent.origin and not history.steps and self.settings.evaluations:
                    self._compare()  # Fine-tuning should never hand back less than it was given.
                while history.steps < history.total and self._cycle():
                    pass
                return self._finish()

    def _open(self, stack: ExitStack) -> None:
        agent, settings = self.agent, self.settings
        if self.folder:
            stack.enter_context(run_folder.locked(self.folder))
            if self.folder != agent.run:
                run_folder.require_unused(self.folder)
            else:
                run_folder.require_not_past(self.folder, self.history.steps)
        stack.enter_context(running(agent))
        stack.enter_context(self.signals)
        stack.callback(self._act_with_best)
        # Several processes may stop only together, at the end of a cycle.
        check = self.signals.check if self.team.size == 1 else lambda: None

        def while_judging() -> None:
            check()
            if agent.task.vector:  # Its only copy has just been taken from training.
                self.collector.abandon_episodes()

        self.judge = (
            stack.enter_context(closing(Judge(agent, self.backend, while_judging))) if self.team.leads else None
        )
        workers = 1 if agent.survey.is_duel else settings.workers  # Opponents live in this process.
        task, seed = agent.task.for_training(), training_seed(agent.seed, self.team.rank, self.history.steps)

        def opened(size: int, backend: str) -> Batch:
            return stack.enter_context(closing(open_batch(task, agent.survey, size, backend, workers)))

        batch = opened(settings.environments, self.backend)
        self.collector = Collector(batch, agent.policy, seed, check, settings.action_repeat)
        self.collector.spare = cache(lambda: opened(min(WIDTH, batch.size), "gymnasium"))
        self.league = League(agent, batch) if agent.survey.is_duel and isinstance(batch, LocalBatch) else None
        if self.folder:
            self._checkpoint()
            agent.run = self.folder
            run_folder.rewind_metrics(self.folder, self.history.steps)
        if self.progress and self.team.leads:
            from zoo.training.progress import Progress

            self.callbacks = [*self.callbacks, Progress(agent)]
        for callback in self.callbacks:
            if isinstance(callback, AbstractContextManager):
                stack.enter_context(callback)

    @contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Diverged:
            raise
        except Interrupted:
            self._checkpoint()
            raise
        except Exception:
            with suppress(ZooError):  # The first failure is the one to report; an older checkpoint is still whole.
                self._checkpoint()
            raise

    def _cycle(self) -> bool:
        """Returns whether to go on."""
        agent, history, collector = self.agent, self.history, self.collector
        seed_torch(derive(agent.seed, self.team.rank, history.steps), self.team.device)
        before, started = history.steps, time.perf_counter()
        collector.seconds = dict.fromkeys(collector.seconds, 0.0)
        learned = agent.cycle(collector, Budget(history.steps, history.total))
        for name, value in learned.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise Diverged(f"Learning diverged at step {history.steps:,}: {name} is {value}. Try a lower rate.")
        episodes, collector.finished = self.team.pool(collector.finished), []
        history.steps += sum(self.team.gather(collector.steps - collector.counted))
        collector.counted = collector.steps
        metrics = self._metrics(episodes, history.steps - before, time.perf_counter() - started) | learned
        if self.league:
            metrics |= self.league.record([episode.reward for episode in episodes])

        def crossed(interval: float) -> bool:
            return interval > 0 and history.steps // interval > before // interval

        evaluations, cycle = self.settings.evaluations, Cycle(agent, metrics, history.total, collector)
        try:
            if evaluations and (crossed(history.total / evaluations) or history.steps >= history.total):
                metrics["eval_return"] = self._compare()
            if history.stop_at is not None:
                self.confirmation = self._judged(lambda judge: judge.confirm(metrics.get("eval_return")))
            for callback in self.callbacks:
                callback(cycle)
        finally:
            if self.folder:
                run_folder.append_metrics(self.folder, metrics)
        if self.folder and crossed(self.settings.keep_every):
            agent.results |= self._facts() | {"best_step": history.steps}
            save_model(agent, self.folder / run_folder.CHECKPOINTS / f"step-{history.steps}", agent.weights())
        if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            self._checkpoint()
        caught, stopped = map(max, zip(*self.team.gather((self.signals.caught, cycle.stopped)), strict=True))
        if caught:
            raise Interrupted(caught)
        return not (stopped or self.confirmation)

    def _metrics(self, episodes: list[Episode], steps: int, seconds: float) -> dict[str, Any]:
        history, spent = self.history, self.collector.seconds
        history.cycles += 1
        history.episodes += len(episodes)
        history.seconds = time.time() - self.zero_time
        returns = history.recent_returns + [episode.reward for episode in episodes]
        history.recent_returns = returns[-max(RECENT_EPISODES, min(len(episodes), 1000)) :]
        if (recent := history.episode_return) is not None:
            history.lowest_return = recent if history.lowest_return is None else min(recent, history.lowest_return)
            self.agent.curve.add([history.steps, history.seconds, recent])
        info = mean_info(episodes) if self.settings.log_info else {}
        return {
            "step": history.steps,
            "seconds": round(history.seconds, 3),
            "episode_return": recent,
            "episode_length": sum(episode.length for episode in episodes) / len(episodes) if episodes else None,
            "episodes": history.episodes,
            **{f"info/{key}": info[key] for key in self.settings.log_info if key in info},
            "steps_per_second": round(steps / seconds, 1),
            "env_seconds": round(spent["env"], 5),
            "inference_seconds": round(spent["inference"], 5),
            "update_seconds": round(seconds - sum(spent.values()), 5),
        }

    def _judged(self, ask: Callable[[Judge], Any]) -> Any:
        """The leader evaluates, and every process gets its answer."""
        return self.team.gather(ask(self.judge) if self.judge else None)[0]

    def _compare(self) -> float:
        score, history = self._judged(Judge.compare), self.history
        history.compared_step = history.steps
        if history.best_score is None or score >= history.best_score:
            history.best_score, history.best_step, self.agent.best_weights = score, history.steps, self.agent.weights()
            self.saved_at = -math.inf
        return score

    def _checkpoint(self) -> None:
        agent, history = self.agent, self.history
        history.seconds = time.time() - self.zero_time
        if folder := self.folder:
            # The state can restore the model, so it goes first; but it may not say "finished" until the model is whole.
            if not history.finished:
                save_state(agent, folder)
            agent.results |= self._facts()
            save_model(agent, folder / run_folder.MODEL, agent.best_weights or agent.weights())
            if history.finished:
                save_state(agent, folder)
        self.saved_at = time.monotonic()

    def _facts(self) -> dict[str, Any]:
        agent, history = self.agent, self.history
        return {
            "steps": history.steps,
            "best_step": history.steps if history.best_step is None else history.best_step,
            "seconds": round(history.seconds, 2),
            "total_steps": history.total,
            "stop_at": history.stop_at,
            "origin": agent.origin,
            "backend": self.backend,
            "device": self.team.device.type,
            "processes": self.team.size,
            "hardware": hardware(),
            "curve": agent.curve.points,
            "figures": [figure._asdict() for figure in agent.figures()],
        }

    def _act_with_best(self) -> None:
        agent = self.agent
        if agent.best_weights and self.history.best_step != self.history.steps and not agent.latest_weights:
            agent.latest_weights = agent.weights()
            agent.policy.load_state_dict(agent.best_weights)
        agent.reset()

    def _finish(self) -> Outcome:
        agent, history = self.agent, self.history
        evaluation = self.confirmation
        if evaluation or not self.settings.evaluations:
            history.best_score = evaluation.mean_reward if evaluation else None
            history.best_step, agent.best_weights = history.steps, agent.weights() if evaluation else None
        elif history.compared_step < history.steps:  # A callback stopped the run, or a signal its last evaluation.
            self._compare()
        self._act_with_best()
        agent.results = {}
        if not evaluation and self.settings.score_episodes:
            evaluation = self._judged(Judge.score)
        if evaluation:
            agent.results = evaluation.as_score("confirmation" if self.confirmation else "held_out")
            agent.results[CHECKSUM] = fingerprint(agent.weights())
        history.finished = True
        self._checkpoint()
        agent.results |= self._facts()
        return Outcome(
            self.out,
            self.out and self.out / run_folder.MODEL,
            history.steps,
            history.seconds,
            agent.results.get("mean_reward"),
            agent.results.get("std_reward"),
            None if history.stop_at is None else self.confirmation is not None,
        )
