"""Evaluations during training: which weights are best, and whether a target score has been reached."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from zoo.base.seeding import SELECTION_SEED, derive
from zoo.collect.selfplay import League
from zoo.envs.backends.batch import EnvBatch
from zoo.evaluation.costs import episodes_to_judge
from zoo.evaluation.episodes import Observer, open_evaluation_batch
from zoo.evaluation.scores import Evaluation, play
from zoo.policy import Tensors
from zoo.training.goal import affordable_copies

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

CONFIRMING_EPISODES = 100
MARGIN = 1.5
"""Standard errors by which a confirmation must clear the target, so that the score holds on other seeds."""
EARLY_LOOKS = (8, 24)
"""Most tests fail, and a few episodes show that. Giving up early cannot make a poor policy pass."""
CHECKS = 60
"""A run has room for this many tests of the target, apart from some extra ones early on."""
EARLY_GAP = 1 / 8
"""Early on, the gap between tests is this share of the steps so far. A quick learner then stops soon."""
SHORTEST_GAP = 1 / 200
"""No gap between tests is shorter than this share of the budget."""
WITHIN_SIGHT = 0.6
"""Share of the way from its lowest to the target that the training return must come before it is tested.

That return lags, and includes the noise of exploring, so the greedy policy is often far ahead of it.
"""
NEARLY_THERE = 0.75
"""Short of this share, training takes at least twice as many steps between tests as the last test did."""


SAMPLING_MARGIN = 3
"""Standard errors by which sampled actions must beat the likeliest ones before a model acts that way."""
FEWEST_EPISODES = 4
"""Fewer cannot tell two policies apart."""

GAMES_SHARE = 20
"""A game is only won or lost, so it takes many to compare weights. They may take one step in this many."""
SELECTION_SHARE = 0.15
"""Under a timer, the evaluations that choose the best weights may take this share of the time."""
SCORE_SHARE = 0.15


class _OutOfTime(Exception):
    pass


class _Guard(Observer):
    """Stops an evaluation when the run is to stop, or its time is up."""

    def __init__(self, check: Callable[[], None], deadline: float = math.inf) -> None:
        self.check = check
        self.deadline = deadline

    def before_step(self) -> None:
        self.check()
        if time.time() > self.deadline:
            raise _OutOfTime


def is_clearly_better(candidate: Evaluation, other: Evaluation) -> bool:
    """By the limits, and then by the returns of the episodes that both played."""
    if candidate.excess != other.excess:
        return candidate.excess < other.excess
    gains = [ours - theirs for ours, theirs in zip(candidate.returns, other.returns, strict=False)]
    if len(gains) < FEWEST_EPISODES:
        return False
    return statistics.fmean(gains) > SAMPLING_MARGIN * statistics.stdev(gains) / math.sqrt(len(gains))


class Evaluator:
    def __init__(self, model: "AnyAgent", check: Callable[[], None], zero_time: float) -> None:
        """`check` runs between steps, and may raise to stop early. `zero_time` is when `history.seconds` was 0."""
        self.model = model
        self.history = model.run_state.history
        self.check = check
        self.zero_time = zero_time
        self.test_steps = 0
        """What the latest test of the target cost."""
        self.cut_steps = 0
        """Steps spent on episodes that did not end."""
        self.episode_seconds = 0.0
        self.can_compare = True
        """False once too few episodes have fitted in the time."""
        validation = model.setup.validation
        self.validated = model.playing(validation.task()) if validation else model
        """The model in its validation task."""
        self.judged = self.validated
        """The model as its best weights are chosen. In a game, random play is too weak to tell them apart."""
        if model.env_spec.has_opponent:
            league = League(model.policy, model.settings, model.run_state.opponents)
            self.judged = self.validated.facing(league.opponent)
        self._batches: dict[int, EnvBatch] = {}
        if model.settings.evaluations or model.settings.score_episodes:
            for one in (self.judged, model):  # Their workers start beside those of training.
                self._batch_of(one)

    def _batch_of(self, model: "AnyAgent") -> EnvBatch:
        if id(model) not in self._batches:
            wanted = max(model.settings.eval_episodes, model.settings.score_episodes)
            copies = affordable_copies(self.history, model.env_spec.start_seconds, wanted)
            self._batches[id(model)] = open_evaluation_batch(model, copies)
        return self._batches[id(model)]

    @property
    def batches(self) -> list[EnvBatch]:
        """Those that are open."""
        return list(self._batches.values())

    def close(self) -> None:
        for batch in self.batches:
            batch.close()

    @property
    def is_overspent(self) -> bool:
        """Whether evaluation has spent more steps on episodes that do not end than training has taken."""
        return self.cut_steps > self.history.steps

    def _share_of_time(self, share: float) -> float:
        return share * (self.history.timer[2] - self.history.timer[1]) if self.history.timer else math.inf

    @property
    def reserve(self) -> float:
        """The seconds that a timer must leave for the last evaluation and the score."""
        model, settings = self.model, self.model.settings
        guess = 0.2 + model.env_spec.step_seconds * model.episode_limit.longest
        scores = 1 if self.validated is model else 2
        episodes = scores * settings.score_episodes + settings.eval_episodes * bool(settings.evaluations)
        return min(self._share_of_time(SCORE_SHARE), 2 * episodes * (self.episode_seconds or guess))

    def _play(
        self, seeds: range, greedy: bool, parts: int = 1, seconds: float = math.inf, model: "AnyAgent | None" = None
    ) -> Evaluation | None:
        """Episodes that do not end may take half the run's budget, in that many `parts`.

        Under a timer it plays the first episodes that fit in the time, or gives None if none does.
        """
        allowance = self.history.total // (2 * parts)
        model = model or self.model
        batch = self._batch_of(model)
        if not self.history.timer:
            return self._counted(play(model, batch, seeds, greedy, [_Guard(self.check)], allowance))
        started = time.time()
        deadline = min(started + seconds, self.zero_time + self.history.timer[2])
        guard = _Guard(self.check, deadline)
        evaluation = None
        chunk = seeds[:1]
        with suppress(_OutOfTime):  # A whole chunk is dropped, or short episodes would be favoured.
            while chunk:
                more = self._counted(play(model, batch, chunk, greedy, [guard], allowance))
                evaluation = evaluation.followed_by(more) if evaluation else more
                played = evaluation.episodes
                self.episode_seconds = (time.time() - started) / played
                affordable = int(0.8 * (deadline - time.time()) / max(self.episode_seconds, 1e-6))
                chunk = seeds[played : played + max(0, min(affordable, 8 * played))]
        return evaluation

    def _counted(self, evaluation: Evaluation) -> Evaluation:
        self.cut_steps += evaluation.cut_episodes * evaluation.cut_at
        return evaluation

    def _may_gain_by_sampling(self, greedy: Evaluation) -> bool:
        """Training samples its actions, so its return tells when the question is worth the episodes."""
        recent = self.history.episode_return
        if greedy.costs:  # It is the sampled actions that training holds to the limits.
            return True
        return self.model.samples or (recent is not None and recent > greedy.mean_reward + greedy.standard_error)

    def compare(self) -> Evaluation | None:
        """The policy as it acts best. Always on the same seeds, so that luck is the same for every candidate."""
        settings = self.model.settings
        parts = max(1, settings.evaluations)
        seeds = range(SELECTION_SEED, SELECTION_SEED + self._episodes_to_compare())
        seconds = self._share_of_time(SELECTION_SHARE / parts)
        greedy = self._play(seeds, True, parts, seconds, self.judged) if self.can_compare else None
        if greedy is None or (self.history.timer and greedy.episodes < min(FEWEST_EPISODES, len(seeds))):
            self.can_compare = False
            return None
        if not self._may_gain_by_sampling(greedy):
            return greedy
        sampled = self._play(seeds, False, parts, seconds, self.judged)
        return sampled if sampled and is_clearly_better(sampled, greedy) else greedy

    def _episodes_to_compare(self) -> int:
        model, history = self.model, self.history
        if not (model.task.limits or model.env_spec.has_opponent):
            return model.settings.eval_episodes
        steps = history.total if model.task.limits else history.total // GAMES_SHARE
        return episodes_to_judge(model.settings, steps, history.steps / max(1, history.episodes))

    def validation_score(self) -> Evaluation | None:
        """On other episodes than chose the weights."""
        model = self.model
        seeds = range(model.score_seed, model.score_seed + model.settings.score_episodes)
        is_wanted = self.validated is not model and seeds
        return self._play(seeds, not model.samples, model=self.validated) if is_wanted else None

    def compare_weights(self, weights: Tensors) -> Evaluation | None:
        """The same for other weights than the policy holds."""
        own = self.model.weights()
        self.model.policy.load_state_dict(weights)
        try:
            return self.compare()
        finally:
            self.model.policy.load_state_dict(own)

    def score(self, was_compared: bool) -> Evaluation | None:
        """Unless these weights `was_compared`, it also finds out whether they do better by sampling."""
        model = self.model
        seeds = range(model.score_seed, model.score_seed + model.settings.score_episodes)
        score = self._play(seeds, not model.samples)
        if was_compared or score is None or not self._may_gain_by_sampling(score):
            return score
        best = self.compare()
        if best is None or best.sampled == score.sampled:
            return score
        return self._play(seeds, not best.sampled) or score

    def confirm(self, known: Evaluation | None) -> Evaluation | None:
        """An evaluation on fresh seeds that shows the target reached, if there is one to be had now.

        `known` is the result of `compare`, if these weights have one.
        """
        history = self.history
        target = history.stop_at
        assert target is not None
        if known is None and not self._is_worth_testing(target):
            return None
        history.checked_step = history.steps
        if known is not None and known.mean_reward < target:
            return None
        samples = known.sampled if known else self.model.samples
        return self._test(target, () if known else EARLY_LOOKS, greedy=not samples)

    def _test(self, target: float, looks: tuple[int, ...], greedy: bool) -> Evaluation | None:
        """A sequential test, which looks at the returns after each of `looks` episodes, and at the end.

        It gives up unless the whole test would pass with the mean and deviation seen so far.
        """
        model = self.model
        episodes = max(CONFIRMING_EPISODES, model.settings.score_episodes)
        first_seed = SELECTION_SEED + (1 << 20) + derive(model.seed, self.history.steps) % (1 << 27)
        evaluation = None
        for look in (*looks, episodes):
            played = evaluation.episodes if evaluation else 0
            seeds = range(first_seed + played, first_seed + look)
            more = self._play(seeds, greedy, parts=1 if look == episodes else CHECKS)
            if more is None:
                return None
            evaluation = evaluation.followed_by(more) if evaluation else more
            self.test_steps = sum(evaluation.lengths) * model.settings.action_repeat
            final_error = evaluation.standard_error * math.sqrt(look / episodes)
            if evaluation.mean_reward - MARGIN * final_error < target:
                return None
        return None if evaluation and evaluation.excess else evaluation

    def _is_worth_testing(self, target: float) -> bool:
        history = self.history
        recent = history.episode_return
        lowest = history.lowest_return
        waited = history.steps - history.checked_step
        early_gap = max(EARLY_GAP * history.steps, SHORTEST_GAP * history.total)
        gap = min(early_gap, history.total / CHECKS)
        if self.is_overspent or recent is None or lowest is None or waited < gap:
            return False
        share = WITHIN_SIGHT if waited >= 2 * self.test_steps else NEARLY_THERE
        return recent >= min(target, lowest + share * (target - lowest))
