"""The Agent: a model that learns, by cycles of collecting a rollout and updating on it."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from zoo.base import phases
from zoo.base.team import Team
from zoo.collect.collector import Collector
from zoo.collect.reward_unit import suits, updated_unit
from zoo.collect.rollout import Rollout
from zoo.envs.backends.choose import choose_backend
from zoo.errors import UsageError
from zoo.models.commands import needs_code
from zoo.models.model import Model, PolicyT, SettingsT
from zoo.models.model import Setup as Setup
from zoo.models.tensors import fingerprint
from zoo.nn.encoders import Encoder
from zoo.policy import Actor, Tensors
from zoo.settings import Settings, differences
from zoo.training import cloning, starting
from zoo.training.best import holds_best, return_to_latest
from zoo.training.callbacks import Callback
from zoo.training.goal import Budget as Budget
from zoo.training.goal import require_budget
from zoo.training.imitation import Demonstrations, Imitation
from zoo.training.loop import Outcome
from zoo.training.metrics import run_facts
from zoo.training.run_folder import as_shown, require_outside_runs
from zoo.training.state import Figure, History, RunState, Series

FIRST_LOOK_STEPS = 8


class Agent(Model[SettingsT, PolicyT], ABC):
    """What `zoo.make` and `zoo.load` return, and the class to extend for a new algorithm.

    A subclass sets `policy_class` and writes `prepare`, `cycle` and `learning_state`.
    """

    settings_class: ClassVar[type[Settings] | None] = None
    """For a variant with settings of its own: a subclass of those of the agent that it extends."""
    training_parts: ClassVar[tuple[str, ...]] = ()
    """The names of a user's own code that only training needs. `zoo.make` puts it in `self.parts`."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.team = Team(self.policy.device)
        """The processes that train together."""
        self.run_state = RunState()
        """The training loop's record. An agent's own code does not write to it."""
        self.open_environments: Any = None
        """The training loop's, if the last call of `train` left them open for the next."""
        self.has_new_rewards = False
        """Whether the task has changed since the scale of its rewards was chosen."""
        self._prepared_for: list[object] | None = None
        self._deferred_choice: tuple[Choose, tuple[Any, ...]] | None = None

    @abstractmethod
    def prepare(self) -> None:
        """Make optimisers and whatever else only learning needs. The policy is on its device by now."""

    @abstractmethod
    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        """Collect a rollout and learn from it once. Return metrics that JSON can hold."""

    @abstractmethod
    def learning_state(self) -> dict[str, Any]:
        """What resuming needs beside the policy: objects whose `state_dict()` holds tensors and JSON values."""

    def figures(self) -> list[Figure]:
        """Charts for the model card."""
        return []

    def progress_rows(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Rows for the progress display. Plain text is also shown in logs, and Rich's objects only in a terminal."""
        return {}

    def keep_demonstrations(self, episodes: Rollout, demonstrations: Demonstrations, has_rewards: bool) -> None:
        """Called after cloning, for an agent that goes on learning from the same episodes."""

    def train(
        self,
        steps: int | None = None,
        *,
        minutes: float | None = None,
        out: Path | str | None = None,
        stop_at: float | None = None,
        callback: Callback | Sequence[Callback] = (),
        track: str | Sequence[str] | None = None,
        video_every: int | None = None,
        progress: bool | None = None,
        started: float | None = None,
    ) -> Outcome:
        """Learn, and afterwards act with the best policy that was evaluated.

        Args:
            steps: How many more environment steps to take. Without it, an interrupted run is finished, and any
                other takes the `steps` setting. What one call takes beyond its steps counts towards the next.
            minutes: Take this long instead, the score included. The weights then depend on the machine's speed.
            out: A run folder to keep up to date.
            stop_at: A score that ends the run once an evaluation confirms it.
            callback: Called with a `Cycle` after each cycle.
            track: `tensorboard`, `wandb` or both, to log there too.
            video_every: Record the policy every this many steps. Without `out`, this and `track` make a run folder
                under runs/.
            progress: Whether to draw a display. By default it is drawn only in a notebook.
            started: The `time.time()` from which to count seconds.
        """
        started = started or time.time()
        if choice := self.choose(steps, minutes):
            logging.getLogger("zoo").warning(choice)
            steps = None if minutes else self.settings.steps
        starting.probe_lone_environment(self)
        with starting.training(self, out, callback, track, video_every, progress, started) as training:
            return training.run(steps, minutes, stop_at)

    def defer_choice(self, choose: "Choose") -> None:
        """Let `choose` put another agent in this one's place, once the budget is known."""
        self._deferred_choice = choose, self._as_made()

    def choose(self, steps: int | None = None, minutes: float | None = None) -> str | None:
        """For `auto`: run the trials, become the agent that they favour, and say why. `train` does this by itself.

        An agent that has been changed since it was made, as by cloning, stays as it is.
        """
        deferred, self._deferred_choice = self._deferred_choice, None
        if deferred is None or deferred[1] != self._as_made():
            return None
        require_budget(steps, minutes)
        starting.probe_lone_environment(self)
        chosen, reasons = deferred[0](self, steps and Settings(steps=steps).steps, minutes)
        self.__class__, self.__dict__ = type(chosen), vars(chosen)
        self.history.choice = reasons or None
        return self.history.choice

    def _as_made(self) -> tuple[Any, ...]:
        frozen = [weight.requires_grad for weight in self.policy.parameters()]
        return self.settings, fingerprint(self.weights()), frozen, len(self._policy_pieces())

    def imitate(
        self, demonstrations: Any, *, epochs: int | None = None, learning_rate: float | None = None
    ) -> Imitation:
        """Clone the behaviour in some episodes, and fit the value to their returns. `train` goes on from there.

        Args:
            demonstrations: What `zoo.rollouts` returned, a Minari dataset, or one's id or folder. An episode of your
                own is an object or dict with `observations` and `actions` and, if you have them, `rewards`.
                A rule is played for about 20,000 steps.
            epochs: Passes over them. By default 50, or as many as come to between 300 and 10,000 gradient steps.
            learning_rate: Adam's first rate, which falls to 0. By default it suits the size of the network.
        """
        return cloning.imitate(self, demonstrations, epochs, learning_rate)

    def save(self, folder: Path | str) -> Path:
        """Write a model folder holding what `act` uses. Other files in the folder stay."""
        history = self.history
        require_outside_runs(folder, self.run_state.folder)
        if history.steps:  # In the middle of a run, `results` may describe earlier weights.
            backend = choose_backend(self.setup.backend, self.task, self.settings)
            self.results |= run_facts(self, backend) | ({} if holds_best(self) else {"best_step": history.steps})
        return super().save(folder)

    def make_env(self, render_mode: str | None = None) -> Any:
        if self.task.one_copy:
            self.close_training_environments()
        return super().make_env(render_mode)

    def close(self) -> None:
        self.close_training_environments()
        super().close()

    @property
    def history(self) -> History:
        """How far training has come: its `steps`, `seconds`, `best_score` and so on."""
        return self.run_state.history

    @property
    def curve(self) -> Series:
        """The learning curve. Each of its `points` is steps, seconds and training return."""
        return self.run_state.curve

    @property
    def run(self) -> Path | None:
        """The run's folder, if it has one."""
        return self.run_state.folder and as_shown(self.run_state.folder)

    @property
    def best_weights(self) -> Tensors | None:
        """The weights that did best in an evaluation."""
        return self.run_state.best_weights

    @property
    def latest_weights(self) -> Tensors | None:
        """Where learning left off, if the policy holds the best weights instead."""
        return self.run_state.latest_weights

    @property
    def opponents(self) -> dict[str, Any]:
        """In self-play: past weights, and the latest results."""
        return self.run_state.opponents

    # Helpers for writing a cycle.

    def affordable(self, collector: Collector, budget: Budget, horizon: int) -> int:
        """`horizon`, or fewer steps of each environment if the budget is nearly spent."""
        uncounted = (collector.steps - collector.counted) * self.team.size
        cost_of_a_step = collector.batch.size * collector.repeat * self.team.size
        return max(1, min(horizon, math.ceil((budget.remaining - uncounted) / cost_of_a_step)))

    def update_reward_unit(self, rollout: Rollout) -> float:
        """What to divide rewards by. It is 1 unless they are very small or very large."""
        largest = max(self.team.gather(float(rollout.rewards.abs().max())))
        if self.has_new_rewards and largest:
            self.has_new_rewards = False
            self.reward_unit = self.reward_unit if suits(self.reward_unit, largest) else None
        self.reward_unit = updated_unit(self.reward_unit, largest)
        return self.reward_unit or 1.0

    def shaped_rewards(self, rollout: Rollout) -> Tensor:
        """The rewards as the policy's values count them, [T, N, components]."""
        return rollout.rewards / self.update_reward_unit(rollout)

    def observe(self, rollout: Rollout) -> None:
        """Add fresh experience to the normalisers."""
        self.observe_inputs(rollout.observed())

    def observe_inputs(self, inputs: Tensors) -> None:
        for module in self.policy.modules():
            if isinstance(module, Encoder):
                module.observe(inputs, self.team)

    def is_due(self, every: int) -> bool:
        """Whether this cycle is an `every`-th one; never, for 0."""
        return every > 0 and (self.history.cycles + 1) % every == 0

    def first_look(self, collector: Collector, budget: Budget, actor: Actor) -> Rollout | None:
        """A short rollout for a fresh agent's normalisers, so that its first update meets inputs of ordinary size."""
        if budget.spent or self.origin:
            return None
        return collector.collect(actor, max(1, self.affordable(collector, budget, 2 * FIRST_LOOK_STEPS) // 2))

    # For the training loop.

    @phases.PREPARING
    def begin_learning(self) -> None:
        """Join the other processes, if any, and take up learning where it left off."""
        if self.setup.variant and not self.setup.variant.digest:
            raise needs_code(self.name)
        if not self.has_begun_learning:
            self.team = Team.join(self.policy.device)
            self.policy.to(self.team.device)
            self.prepare()
        elif self._has_new_pieces():
            self._prepare_with(self._learning_states())
        self._prepared_for = self._policy_pieces()
        return_to_latest(self)
        if not self.open_environments:  # So that going on gives the weights that resuming would.
            for step in self._accelerated.values():
                step.start_afresh()

    @property
    def has_begun_learning(self) -> bool:
        return self._prepared_for is not None

    def close_training_environments(self) -> None:
        if self.open_environments:
            self.open_environments.close()
        self.open_environments = None

    def forget_rewards(self) -> None:
        """For a task that has changed: let go of the old rewards' scale."""
        self.has_new_rewards = True
        self.policy.forget_returns()

    def forget_experience(self) -> None:
        """Empty the replay buffer, if there is one."""
        if buffers := self.own_parts():
            self._prepare_with({name: state for name, state in self._learning_states().items() if name not in buffers})

    def own_parts(self) -> dict[str, Any]:
        """The parts of the learning state that differ between a run's processes, such as a replay buffer."""
        return {name: part for name, part in self.learning_state().items() if getattr(part, "is_per_process", False)}

    def _change_settings(self, settings: SettingsT) -> None:
        before = self.settings
        super()._change_settings(settings)
        self.close_training_environments()
        if not self.has_begun_learning:
            return
        states = self._learning_states()
        try:
            if self.own_parts() and settings.environments != before.environments:
                raise ValueError("a replay buffer has a column for each environment")
            self._prepare_with(states)
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            super()._change_settings(before)
            self._prepare_with(states)
            raise UsageError(
                f"{' or '.join(differences(before, settings))} cannot change once training has begun. Save the model, "
                "and make a new agent with start_from."
            ) from error

    def _policy_pieces(self) -> list[object]:
        return [*self.policy.modules(), *self.policy.parameters()]

    def _has_new_pieces(self) -> bool:
        """A new layer, `load_state_dict(assign=True)` or another device leaves optimisers and targets behind."""
        is_moved = self.policy.device.type != self.team.device.type
        return is_moved or list(map(id, self._policy_pieces())) != list(map(id, self._prepared_for or ()))

    def _learning_states(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.learning_state().items()}

    def _prepare_with(self, states: Mapping[str, Any]) -> None:
        self.team = replace(self.team, device=self.policy.device)
        self.prepare()
        for name, part in self.learning_state().items():
            if name in states:
                part.load_state_dict(states[name])


AnyAgent = Agent[Any, Any]
Choose = Callable[[AnyAgent, int | None, float | None], tuple[AnyAgent, str]]
"""(first guess, steps, minutes) -> the chosen agent, and why."""
