"""What agents that learn action values share: minibatches of transitions, with hindsight and shifted pictures."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from zoo.agent import Budget
from zoo.base.machine import threads
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.errors import UsageError, tell
from zoo.nn.encoders import Encoder
from zoo.offpolicy.agent import PolicyT, ReplayAgent
from zoo.offpolicy.cloning import Cloning
from zoo.offpolicy.hindsight import Hindsight, as_info_column, computes_rewards
from zoo.offpolicy.replay import ACTION, INFO, MEMORY, REAL, REWARD, TERMINATED
from zoo.offpolicy.settings import TransitionSettings
from zoo.offpolicy.shifts import shifted
from zoo.policy import FIRST, Tensors
from zoo.returns import n_step
from zoo.spaces.leaves import image_layout
from zoo.spaces.masks import MASK

SettingsT = TypeVar("SettingsT", bound=TransitionSettings)

PLACE = "place"
SAMPLES_AT_ONCE = 1 << 12
HEAVY_UPDATE = 40_000_000
"""Weights times minibatch. From here on, a second thread speeds up a gradient step by a third or more."""


class Transitions(NamedTuple):
    """The target for each is `reward + discount · value(following)`."""

    now: Tensors
    """The observations, both raw and as the encoder has prepared them."""
    action: Tensor
    reward: Tensor
    discount: Tensor
    following: Tensors
    cloning: Cloning | None
    """If the agent began as a clone."""


def _chunks(table: Tensors, count: int) -> list[Tensors]:
    pieces = zip(*(column.chunk(count) for column in table.values()), strict=True)
    return [dict(zip(table, piece, strict=True)) for piece in pieces]


class TransitionAgent(ReplayAgent[SettingsT, PolicyT]):
    hindsight: Hindsight | None = None

    def prepare(self) -> None:
        super().prepare()
        self.hindsight = self._hindsight()

    @property
    def useful_threads(self) -> int:
        work = self.settings.minibatch * sum(weights.numel() for weights in self.policy.parameters())
        return max(super().useful_threads, min(2, threads()) if work >= HEAVY_UPDATE else 1)

    def collect_rollout(self, collector: Collector, budget: Budget) -> Rollout:
        if not (self.hindsight and self.hindsight.reads_infos(self.replay)):
            return super().collect_rollout(collector, budget)
        if self.task.source.is_vector or self.spaces.seats > 1:
            tell("compute_reward reads its info, which is not kept for a vector or several agents. Hindsight is off.")
            self.hindsight = None
            return super().collect_rollout(collector, budget)
        collector.batch.call("take_infos", (), {})  # The first call starts the keeping.
        rollout = super().collect_rollout(collector, budget)
        rollout.notes[INFO] = as_info_column(collector.batch.call("take_infos", (), {}), rollout.valid)
        return rollout

    @property
    def gamma(self) -> float:
        return self.settings.gamma

    def transitions(
        self, batches: int, length: int, encoder: Encoder, sequence_length: int = 0
    ) -> Iterator[Transitions]:
        """Minibatches of `length`-step transitions, prepared for `encoder`. Many are drawn at a time, for speed.

        For a policy with memory they come in runs of `sequence_length`, as `_sequences` describes.
        """
        at_once = max(1, SAMPLES_AT_ONCE // self.settings.minibatch)
        for done in range(0, batches, at_once):
            count = min(at_once, batches - done)
            if sequence_length:
                now, steps, following = self._sequences(count, length, encoder, sequence_length)
            else:
                now, steps, following = self._single_steps(count, length, encoder)
            sums = n_step(steps[REWARD] / (self.reward_unit or 1), steps[TERMINATED], steps[REAL], self.gamma)
            columns = [column.to(self.team.device).chunk(count) for column in (steps[ACTION][:, 0], *sums)]
            pieces = (_chunks(now, count), *columns, _chunks(following, count))
            for before, action, reward, discount, after in zip(*pieces, strict=True):
                yield Transitions(before, action, reward, discount, after, self.cloning(max(1, sequence_length)))

    def _single_steps(self, batches: int, length: int, encoder: Encoder) -> tuple[Tensors, Tensors, Tensors]:
        replay = self.replay
        starts = replay.starts(batches * self.settings.minibatch)
        steps = replay.steps(starts, length)
        goals = {}
        if self.hindsight:
            steps, goals[self.hindsight.desired.key] = self.hindsight.relabel(replay, starts, steps)
        now = self._seen(starts, encoder, goals)
        return now, steps, self._seen(replay.later(starts, steps[REAL].sum(1)), encoder, goals)

    def _sequences(
        self, batches: int, length: int, encoder: Encoder, sequence_length: int
    ) -> tuple[Tensors, Tensors, Tensors]:
        """`now` holds [sequences, steps] observations with FIRST, and the MEMORY before them. They may span episodes.

        Its PLACE, and that of `following`, say which of them each transition starts from and leads to.
        """
        replay = self.replay
        sequences = math.ceil(self.settings.minibatch / sequence_length)
        span = sequence_length + length
        indices = replay.later(replay.starts(batches * sequences)[:, None], torch.arange(span))
        # A slot from which no step was taken gives its turn to the one before.
        is_real = replay.take(REAL, indices[:, :sequence_length])
        offsets = (torch.arange(sequence_length) * is_real).cummax(1).values
        starts = indices.gather(1, offsets).flatten()
        steps = replay.steps(starts, length)
        lengths = steps[REAL].sum(1)
        places = (offsets + span * (torch.arange(len(offsets)) % sequences)[:, None]).flatten()

        seen = self._seen(indices.flatten(), encoder, {})
        now = {key: values.unflatten(0, indices.shape) for key, values in seen.items()}
        now[FIRST] = ~replay.take(REAL, replay.later(indices, torch.tensor(-1)))
        now[MEMORY] = replay.take(MEMORY, indices[:, 0])
        now[PLACE] = places[:, None]
        following = {PLACE: (places + lengths)[:, None]}
        if MASK in now:
            now[MASK] = replay.take(MASK, starts)
            following[MASK] = replay.take(MASK, replay.later(starts, lengths))
        return self._on_device(now), steps, self._on_device(following)

    def _on_device(self, table: Tensors) -> Tensors:
        return {key: values.to(self.team.device) for key, values in table.items()}

    def _seen(self, indices: Tensor, encoder: Encoder, goals: Tensors) -> Tensors:
        raw = self._on_device(self.replay.observations(indices) | goals)
        raw |= self._shifted_pictures(raw)
        return raw | encoder.prepare(raw)

    def _shifted_pictures(self, observations: Tensors) -> Tensors:
        if not (max_shift := self.settings.shift):
            return {}
        layouts = {leaf.key: image_layout(leaf.space) for leaf in self.spaces.observation_leaves}
        return {key: shifted(observations[key], layout[-1], max_shift) for key, layout in layouts.items() if layout}

    def _hindsight(self) -> Hindsight | None:
        if not (share := self.settings.hindsight):
            return None
        if not (goals := self.spaces.goal_leaves):
            raise UsageError("hindsight needs Dict observations with an achieved_goal and a desired_goal of one shape.")
        if self.settings.frame_stack > 1:
            tell("Hindsight cannot change the goals in a stack of frames, so it is off. It needs frame_stack=1.")
            return None
        env = self.task.first_copy()
        if not computes_rewards(env):
            tell("The environment has goals but no compute_reward method, so it is learned without hindsight.")
            return None
        return Hindsight(env, *goals, share)

    def observe(self, rollout: Rollout) -> None:
        super().observe(rollout)
        if hindsight := self.hindsight:  # Whatever is achieved will also be shown as desired.
            goals = hindsight.as_desired(rollout.observed()[hindsight.achieved.key])
            self.observe_inputs({hindsight.desired.key: goals})
