"""Keeps the evaluations of a run within its budget when episodes do not end."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from zoo.envs.backends.batch import EnvBatch, Pilot
from zoo.evaluation.scores import Evaluation, NothingEnded, fly_episodes, play
from zoo.models.model import Model

SMALL_EVALUATION = 30_000
"""Steps. An evaluation that `episode_limit` keeps to this many is always played in full."""
LONGEST_LIBRARY_EPISODE = 2000
"""Gymnasium's own time limits go no higher."""
SHORT_EPISODE = 50


class BoundedPlay:
    """Plays every episode that it is asked to, unless none of them ends. Then it plays fewer, but still whole ones."""

    def __init__(self, model: Model[Any, Any], check: Callable[[], None]) -> None:
        self.model = model
        self.check = check
        self.limit = model.settings.episode_limit
        self.repeat = model.settings.action_repeat
        self.usual_length = LONGEST_LIBRARY_EPISODE // 2 if model.task.is_trusted else SHORT_EPISODE
        """The steps of the longest episode that has ended by itself, or a first guess."""
        self.was_endless = False
        self.endless_steps = 0
        """Steps spent on episodes that did not end."""

    def saw(self, lengths: Iterable[int]) -> None:
        """Note the lengths of some finished episodes."""
        ended = [length * self.repeat for length in lengths if length * self.repeat < self.limit]
        self.usual_length = max([self.usual_length, *ended])

    def play(
        self, batch: EnvBatch, seeds: range, allowance: int, budget: int, pilot: Pilot | None = None
    ) -> Evaluation:
        """`allowance` is the steps that endless episodes may take now. None goes on beyond the run's whole `budget`.

        A `pilot` may take the policy's place.
        """
        played = partial(self._play, batch, pilot)
        if not self.was_endless:
            is_small = len(seeds) * self.limit <= max(allowance, SMALL_EVALUATION)
            steps = min(self.limit, max(2 * self.usual_length, allowance // min(batch.size, len(seeds))))
            try:
                return played(seeds, patience=self._actions(self.limit + 1 if is_small else steps))
            except NothingEnded:
                pass

        # One episode alone tells a long task from an endless one.
        longest = self._actions(max(self.limit, budget))
        first = played(seeds[:1], longest=longest)
        length = first.lengths[0] * self.repeat
        self.was_endless = length >= self.limit
        if not self.was_endless:
            return played(seeds)
        affordable = seeds[: max(1, allowance // length)]
        if not self.endless_steps and len(affordable) < len(seeds):
            logging.getLogger("zoo").warning(
                f"An evaluation episode ran for {length:,} steps, and episode_limit is {self.limit:,}. To stay within "
                "the budget, evaluations and the score take fewer episodes while that lasts. "
                "Make the environment end its episodes, or lower episode_limit."
            )
        self.endless_steps += length * len(affordable)
        return first if len(affordable) == 1 else first.followed_by(played(affordable[1:]))

    def _actions(self, steps: int) -> int:
        return -(-steps // self.repeat)

    def _play(
        self, batch: EnvBatch, pilot: Pilot | None, seeds: range, patience: int = 0, longest: int = 0
    ) -> Evaluation:
        if pilot and batch.can_fly_episodes and not longest:
            evaluation = fly_episodes(batch, pilot, seeds, self.check, patience)
        else:
            evaluation = play(self.model, batch, seeds, check=self.check, patience=patience, longest=longest)
        self.saw(evaluation.lengths)
        return evaluation
