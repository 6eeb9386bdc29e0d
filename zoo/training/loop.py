"""The one training loop: seeding, budget, evaluation, metrics, checkpoints and signals, for any agent."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from zoo.base import phases
from zoo.base.digest import is_users_module
from zoo.base.files import CHECKSUM
from zoo.base.machine import process_count
from zoo.base.seeding import SELECTION_SEED, derive
from zoo.base.shortage import naming_shortage
from zoo.envs import own_state
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.backends.choose import choose_backend
from zoo.envs.randomness import seed_globals
from zoo.errors import Diverged, Interrupted, ZooError, first_line
from zoo.evaluation.episodes import task_as_played
from zoo.evaluation.scores import Evaluation, running, seed_torch
from zoo.models.saving import require_loadable, save_model
from zoo.models.tensors import fingerprint
from zoo.settings import Settings
from zoo.training import edits, memory, ranks, run_folder
from zoo.training.advice import advice_on
from zoo.training.best import BestWeights
from zoo.training.callbacks import Callback, Cycle
from zoo.training.checkpoint import save_state
from zoo.training.environments import environments_for, fit_copies_to_timer
from zoo.training.goal import is_piece, next_budget, set_goal
from zoo.training.metrics import episode_metrics, record_episodes, run_facts, speed_metrics
from zoo.training.selection import Evaluator
from zoo.training.watchdog import Watchdog

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

CHECKPOINT_SECONDS = 30


class Outcome(NamedTuple):
    """What `train` returns."""

    run: Path | None
    model: Path | None
    steps: int
    seconds: float
    mean_reward: float | None
    std_reward: float | None
    reached: bool | None
    """Whether `stop_at` was confirmed; None if there was no target."""
    agent: str
    """Its name, which `auto` chose if that was asked for."""


class Training:
    """One call of `train`."""

    def __init__(
        self, agent: "AnyAgent", out: Path | str | None, callbacks: list[Callback], started: float | None
    ) -> None:
        self.agent = agent
        self.state = agent.run_state
        self.history = agent.run_state.history
        self.callbacks = callbacks
        self.out = self.state.folder if out is None else Path(out).expanduser().absolute()
        self.zero_time = (started or time.time()) - self.history.seconds
        self.backend = choose_backend(agent.setup.backend, agent.task, agent.settings)
        self.signals = Watchdog(self._save_from_outside)
        self.confirmation: Evaluation | None = None
        self.keeps_environments = False
        self.best = BestWeights(agent, self._evaluated)
        self.saved_at = -math.inf
        self.saved_step = self.history.steps
        self.state_folder: Path | None = None
        """Where this process saves its state. Only rank 0 has `folder` too, and writes the rest."""

    @property
    def settings(self) -> Settings:
        return self.agent.settings

    def run(self, steps: int | None, minutes: float | None, stop_at: float | None) -> Outcome:
        agent, history = self.agent, self.history
        set_goal(history, self.settings.steps, steps, minutes, stop_at, now=time.time() - self.zero_time)
        fit_copies_to_timer(agent)
        with naming_shortage(vars(self.settings)):
            memory.require_room_to_prepare(agent, (history.total - history.steps) // process_count())
            agent.begin_learning()
        ranks.follow_rank_zero(agent)
        memory.require_room_to_finish(agent)
        self.team = agent.team
        self.folder = self.out if self.team.is_rank_zero else None
        if self.folder:
            require_loadable(agent.describe(), self.folder / run_folder.MODEL)
        history.finished = False
        history.stretches += 1
        edits.follow_task(agent)
        edits.follow_variant(agent)
        with ExitStack() as stack:
            self._open(stack)
            with self._saving_on_failure():
                self.collector.batch.await_start()  # Or the first cycle's speed would count the start-up.
                if agent.origin and not history.steps and self.settings.evaluations:
                    self.best.keep_if_best()  # Fine-tuning should never hand back less than it was given.
                goes_on = True
                while goes_on and history.steps < history.total:
                    goes_on = self._cycle()
                outcome = self._finish()
            self.keeps_environments = is_piece(history)
            return outcome

    def _open(self, stack: ExitStack) -> None:
        """Take the run's folder, the signals, the environments and the callbacks. `stack` gives them back."""
        if self.folder:
            stack.enter_context(run_folder.locked(self.folder))
            if self.folder != self.state.folder:
                run_folder.require_unused(self.folder)
            else:
                run_folder.require_own(self.folder, self.state.saved_checksum)
        self.state_folder = ranks.folder_to_save_in(self.agent, self.out)
        stack.enter_context(running(self.agent))
        stack.enter_context(self.signals)
        stack.callback(self.best.act_with_best)
        seed_globals(derive(self.agent.seed, self.history.steps))
        try:
            self._open_environments(stack)
        except Interrupted:
            self._checkpoint()
            raise
        stack.callback(setattr, self.signals, "is_closing", True)
        self._checkpoint()
        if self.folder:
            run_folder.rewind_metrics(self.folder, self.history.steps)
        for callback in self.callbacks:
            if isinstance(callback, AbstractContextManager):
                stack.enter_context(callback)

    def _open_environments(self, stack: ExitStack) -> None:
        agent = self.agent
        check = self.signals.check if self.team.size == 1 else self.signals.check_overdue
        if self.settings.needs_seeded_episodes:  # A cycle then waits for its episodes, so it must know if they end.
            task_as_played(agent, SELECTION_SEED, deterministic=False)
        self.evaluator = None
        if self.team.is_rank_zero:
            self.evaluator = stack.enter_context(closing(Evaluator(agent, check, self.zero_time)))
        environments = environments_for(agent, self.backend, check)
        stack.callback(lambda: environments.leave_open(agent) if self.keeps_environments else environments.close())
        self.collector = environments.collector
        self.league = environments.league
        self.episode_limit = environments.episode_limit
        self._remember_environments(self.collector.batch)

    def _remember_environments(self, envs: EnvBatch) -> None:
        """After every cycle, since an environment that fails or hangs can no longer be asked."""
        if self.agent.env_spec.keeps_state:
            self.state.environments = own_state.as_text(envs.get_states())
            self.state.is_environment_restored = True

    @contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Diverged:
            raise
        except BaseException as error:
            if type(error) is KeyboardInterrupt and self.signals.caught:
                raise  # A second Ctrl-C, which may have come in the middle of an update.
            try:
                self._checkpoint()
            except Exception as failure:
                if isinstance(error, Interrupted):
                    raise
                error.add_note(f"The latest cycles could not be saved ({first_line(failure)}).")
                raise error from error.__cause__
            if self.signals.caught and isinstance(error, ZooError):
                # The same signal has ended a simulator or another process, so it is the true cause.
                raise Interrupted(self.signals.caught) from error
            raise

    def _save_from_outside(self) -> str:
        """For the watchdog, while this thread is stuck."""
        if not self.signals.is_closing:
            self._checkpoint()
        if not self.folder:
            return "Stopped."
        folder = run_folder.as_shown(self.folder)
        return f"Stopped and saved at step {self.saved_step:,}. `zoo resume` continues the run in {folder}."

    def _cycle(self) -> bool:
        """Learn, evaluate, report and save. Returns whether to go on."""
        history = self.history
        before = history.steps
        evaluations_before = self._evaluations_due()
        metrics = self._learn()
        history.total = self._evaluated(lambda evaluator: history.expected_total(evaluator.reserve))

        cycle = Cycle(self.agent, metrics, history.total, self.collector)
        try:
            is_due = self._evaluations_due() > evaluations_before and self._can_afford_evaluation()
            comparison = self.best.keep_if_best() if is_due else None
            if comparison:
                metrics["eval_return"] = comparison.mean_reward
                metrics |= {f"eval_cost/{name}": cost.mean for name, cost in comparison.costs.items()}
            if history.stop_at is not None:
                self.confirmation = self._evaluated(lambda evaluator: evaluator.confirm(comparison))
            self._call_back(cycle)
            self._remember_environments(self.collector.batch)
        finally:
            if self.folder:
                run_folder.append_metrics(self.folder, metrics)

        keep_every = self.settings.keep_every
        if self.folder and keep_every and history.steps // keep_every > before // keep_every:
            self.agent.results |= run_facts(self.agent, self.backend) | {"best_step": history.steps}
            self.agent.save(self.folder / run_folder.CHECKPOINTS / f"step-{history.steps}")
        if not self.best.is_saved or time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            self._checkpoint()

        signals, stops = zip(*self.team.gather((self.signals.caught, cycle.stopped)), strict=True)
        if any(signals):
            raise Interrupted(max(signals))
        return not (any(stops) or self.confirmation)

    def _call_back(self, cycle: Cycle) -> None:
        """The user's callbacks may change the user's task, and environments in other processes would not see it."""
        task = self.agent.task
        may_change_task = not task.is_trusted and any(is_users_module(one.__module__) for one in self.callbacks)
        batches = [self.collector.batch, *(self.evaluator.batches if self.evaluator else ())]
        before = task.contents() if may_change_task and any(batch.has_workers for batch in batches) else None
        with phases.CALLBACK:
            for callback in self.callbacks:
                callback(cycle)
        self.best.is_stale |= may_change_task
        if before and task.contents().differences(before) - self.agent.env_spec.own_variables:
            for batch in batches:
                batch.leave_workers()

    def _evaluations_due(self) -> int:
        """How many of the evaluations, which are spread evenly over the run, its steps so far have reached."""
        return self.settings.evaluations * self.history.steps // self.history.total

    def _can_afford_evaluation(self) -> bool:
        """The last one is never left out."""
        is_last = self.history.steps >= self.history.total
        return is_last or not self._evaluated(lambda evaluator: evaluator.is_overspent)

    @phases.LEARNING
    def _learn(self) -> dict[str, Any]:
        """Run the agent's cycle, count it, and give its metrics."""
        agent, history, collector = self.agent, self.history, self.collector
        seed_torch(derive(agent.seed, self.team.rank, history.steps), self.team.device)
        collector.seconds = dict.fromkeys(collector.seconds, 0.0)
        started = time.perf_counter()
        learned = agent.cycle(collector, next_budget(history, self.settings.steps, agent.env_spec.step_seconds))
        for name, value in learned.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise Diverged(
                    f"Learning diverged at step {history.steps:,}: {name} is {value}. Try a lower learning_rate."
                )

        steps = sum(self.team.gather(collector.steps - collector.counted))
        collector.counted = collector.steps
        episodes = self.team.pool(collector.finished)
        collector.finished = []
        history.steps += steps
        history.cycles += 1
        history.seconds = time.time() - self.zero_time
        record_episodes(self.state, episodes)
        if episodes:
            longest = self.settings.action_repeat * max(episode.length for episode in episodes)
            agent.episode_limit.saw(longest, self.episode_limit)

        metrics = episode_metrics(history, episodes, self.settings.log_info)
        metrics |= speed_metrics(steps, time.perf_counter() - started, collector.seconds)
        metrics |= learned
        if self.league:
            metrics |= self.league.record(episodes)
            self.state.ratings.add([history.steps, metrics["rating"]])
        return metrics

    def _evaluated(self, ask: Callable[[Evaluator], Any]) -> Any:
        """Rank 0 evaluates, and every process gets its answer."""
        return self.team.gather(ask(self.evaluator) if self.evaluator else None)[0]

    @phases.SAVING
    def _checkpoint(self) -> None:
        agent, history = self.agent, self.history
        history.seconds = time.time() - self.zero_time
        if self.folder:
            # The state can restore the model, so it goes first; but it may not say "finished" until the model is whole.
            if not history.finished:
                save_state(agent, self.folder)
            agent.results |= run_facts(agent, self.backend)
            weights = self.state.best_weights or agent.weights()
            save_model(self.folder / run_folder.MODEL, agent.describe(), weights, agent.results)
            if history.finished:
                save_state(agent, self.folder)
            self.state.folder = self.folder
        elif self.state_folder:
            save_state(agent, self.state_folder)
        self.best.is_saved = True
        self.saved_at = time.monotonic()
        self.saved_step = history.steps

    def _finish(self) -> Outcome:
        agent, history = self.agent, self.history
        evaluation = self.confirmation
        if evaluation or not self.settings.evaluations:  # The latest weights are the ones to keep.
            self.best.keep(evaluation)
        elif history.compared_step < history.steps:  # A callback stopped the run, or a signal its last evaluation.
            self.best.keep_if_best()
        self.best.act_with_best()

        agent.results = {}
        if not evaluation and self.settings.score_episodes:
            was_compared = self.state.best_weights is not None
            evaluation = self._evaluated(lambda evaluator: evaluator.score(was_compared))
        if evaluation:
            agent.samples = evaluation.sampled
            agent.results = evaluation.as_score("confirmation" if self.confirmation else "held_out")
            if validation := self._evaluated(Evaluator.validation_score):
                scored = validation.to_json()
                agent.results["validation"] = {key: scored[key] for key in ("mean_reward", "std_reward", "episodes")}
            agent.results[CHECKSUM] = fingerprint(agent.weights())
        if not self.team.is_rank_zero:
            self.team.gather(None)  # No process may save "finished" before rank 0 has.
        history.finished = True
        self._checkpoint()
        if self.team.is_rank_zero:
            self.team.gather(None)
        agent.results |= run_facts(agent, self.backend)
        if self.team.is_rank_zero and (advice := advice_on(agent)):
            logging.getLogger("zoo").warning(advice)
        shown = self.out and run_folder.as_shown(self.out)
        return Outcome(
            run=shown,
            model=shown and shown / run_folder.MODEL,
            steps=history.steps,
            seconds=history.seconds,
            mean_reward=agent.results.get("mean_reward"),
            std_reward=agent.results.get("std_reward"),
            reached=None if history.stop_at is None else self.confirmation is not None,
            agent=agent.name,
        )
