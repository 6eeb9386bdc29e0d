"""The Agent contract: a policy, its optimisers, and one cycle of collecting and learning."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from torch import Tensor

from zoo.base.machine import in_notebook, is_leading_process
from zoo.base.seeding import derive, past_seeds
from zoo.collect.collector import Collector
from zoo.collect.demonstrations import as_rollout, field_of
from zoo.collect.reward_unit import suits, updated_unit
from zoo.collect.rollout import Rollout
from zoo.envs.backends.choose import choose_backend
from zoo.envs.survey import spaces_to_learn
from zoo.errors import UsageError, quoted
from zoo.evaluation.datasets import Dataset, episodes_in
from zoo.evaluation.scores import running, seed_torch
from zoo.models.model import PolicyT, SettingsT
from zoo.models.model import Setup as Setup
from zoo.models.origin import with_demonstrations
from zoo.nn.encoders import Encoder
from zoo.policy import Actor, Policy, Tensors
from zoo.training.advice import InfoWatch
from zoo.training.callbacks import Callback
from zoo.training.imitation import Demonstrations, Imitation, clone, demonstrated_returns, update_count
from zoo.training.loop import Outcome, Training
from zoo.training.metrics import run_facts
from zoo.training.run_folder import MODEL, STATE, as_shown, claim_new
from zoo.training.state import History, Series
from zoo.training.trainable import Budget, Trainable

FIRST_LOOK_STEPS = 8
CLONING_RATE = 5e-3
LARGE_CLONING_RATE = 1e-3


@contextmanager
def new_run_folder(agent: str, env: str | None) -> Iterator[Path]:
    folder = claim_new(agent, env)
    try:
        yield folder
    finally:
        with suppress(OSError):  # Succeeds only if the run failed before it wrote anything.
            folder.rmdir()


class Agent(Trainable[SettingsT, PolicyT]):
    """What `zoo.make` and `zoo.load` return, and the class to extend for a new algorithm.

    A subclass sets `policy_class` and writes `prepare`, `cycle` and `learning_state`.
    """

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
                other takes the `steps` setting.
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
        self._survey_lone_environment()
        callbacks = [callback] if callable(callback) else list(callback)
        has_reporters = bool(track) or video_every is not None
        if has_reporters:
            from zoo.training.trackers import reporters

            callbacks += reporters(self, track, video_every)
        if self.settings.log_info and is_leading_process():
            callbacks.append(InfoWatch(self.settings.log_info))
        if (in_notebook() if progress is None else progress) and is_leading_process():
            from zoo.training.progress import Progress

            callbacks.append(Progress(self, under_way=lambda: training.collector.steps - training.collector.counted))
        needs_folder = has_reporters and out is None and self.run is None and is_leading_process()
        with new_run_folder(self.name, self.task.id) if needs_folder else nullcontext(out) as folder:
            training: Training = Training(self, folder, callbacks, started)
            return training.run(steps, minutes, stop_at)

    def _survey_lone_environment(self) -> None:
        """`make` took no step in an environment that exists once. A new policy is about to explore it, and so may.

        The policy is made again if those steps show what a reset could not, such as a vector of rewards.
        """
        task = self.task
        if not task.one_copy or task.source.is_vector or self.origin or self._prepared_for is not None:
            return
        with running(self):
            found = self.survey_in_play(deterministic=False)
        spaces = spaces_to_learn(found, "encoder" in self.parts, already_told=self.survey.warnings)
        self.setup = replace(self.setup, spaces=spaces, survey=found._replace(spaces=spaces))
        del self.survey
        if spaces.to_json() != self.spaces.to_json():
            self.spaces = spaces
            self._make_policy()

    def imitate(
        self, demonstrations: Any, *, epochs: int | None = None, learning_rate: float | None = None
    ) -> Imitation:
        """Clone the behaviour in some episodes, and fit the value to their returns. `train` goes on from there.

        Args:
            demonstrations: What `zoo.rollouts` returned, a Minari dataset, or one's id or folder. An episode of your
                own is an object or dict with `observations` and `actions` and, if you have them, `rewards`.
            epochs: Passes over them. By default 50, or as many as come to between 300 and 10,000 gradient steps.
            learning_rate: Adam's first rate, which falls to 0. By default it suits the size of the network.
        """
        if epochs is not None and not (isinstance(epochs, Integral) and epochs >= 1):
            raise UsageError(f"The epochs must be a whole number from 1, not {quoted(epochs)}.")
        rate = (LARGE_CLONING_RATE if self.is_large else CLONING_RATE) if learning_rate is None else learning_rate
        if not (isinstance(rate, Real) and 0 < rate <= 1):
            raise UsageError(f"The learning rate must be above 0 and at most 1, not {quoted(rate)}.")
        rollout, dataset = self.read_demonstrations(demonstrations)
        has_rewards = all(field_of(episode, "rewards") is not None for episode in dataset.episodes)

        self._forget_best()
        self.begin_learning()
        with running(self):
            seed_torch(derive(self.seed, "imitation", self.team.rank), self.team.device)
            steps = self._take_in(rollout, has_rewards)
            updates = update_count(len(steps), epochs)
            loss = clone(self.policy, steps, updates, float(rate), has_rewards, self.team)
        self.keep_demonstrations(rollout, steps, has_rewards)
        self.origin = with_demonstrations(self.origin, dataset.name, epochs=epochs, learning_rate=learning_rate)
        self.history.dataset = derive(self.history.dataset, dataset.name)
        self.score_seed = past_seeds(self.score_seed, [field_of(episode, "seed") for episode in dataset.episodes])
        self.results = {"origin": self.origin}
        self.reset()
        return Imitation(int(rollout.ended.sum()), len(steps), updates, loss)

    def read_demonstrations(self, demonstrations: Any) -> tuple[Rollout, Dataset]:
        """Check what `imitate` takes, and give it as a rollout too."""
        if type(self.policy).inspect is Policy.inspect:
            raise UsageError(f"{self.name} cannot imitate, because its policy has no `inspect` method.")
        dataset = episodes_in(demonstrations)
        return as_rollout(dataset.episodes, self.survey.spaces, self.settings.frame_stack), dataset

    def _forget_best(self) -> None:
        """Learning goes on from the weights that act now, and earlier scores no longer describe them."""
        self.run_state.best_weights = None
        self.run_state.latest_weights = None
        self.history.best_score = None
        self.history.best_step = None
        self.results = {}

    def _take_in(self, episodes: Rollout, has_rewards: bool) -> Demonstrations:
        """Let the normalisers see the episodes, and give their steps with the returns that followed."""
        self.observe(episodes)
        returns = demonstrated_returns(episodes, self.shaped_rewards(episodes), vars(self.settings).get("gamma", 1))
        if has_rewards:
            self.policy.expect_returns(returns)
        return Demonstrations(episodes.observed(), episodes.actions[:, 0], returns)

    def keep_demonstrations(self, episodes: Rollout, demonstrations: Demonstrations, has_rewards: bool) -> None:
        """Called after cloning, for an agent that goes on learning from the same episodes."""

    def save(self, folder: Path | str) -> Path:
        """Write a model folder holding what `act` uses. Other files in the folder stay."""
        history = self.history
        path = Path(folder).expanduser().resolve()
        own_run = self.run_state.folder and self.run_state.folder.resolve()
        if (path / STATE).exists() or (
            (path.parent / STATE).exists() and path.name == MODEL and path.parent != own_run
        ):
            raise UsageError(
                f"{folder} belongs to a run, whose own model would be lost or hidden. Choose another folder."
            )
        if history.steps:  # In the middle of a run, `results` may describe earlier weights.
            holds_best = self.best_weights is not None and self._holds(self.best_weights)
            backend = choose_backend(self.setup.backend, self.task, self.settings)
            self.results |= run_facts(self, backend) | ({} if holds_best else {"best_step": history.steps})
        return super().save(folder)

    def make_env(self, render_mode: str | None = None) -> Any:
        if self.task.one_copy:
            self.close_training_environments()
        return super().make_env(render_mode)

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
