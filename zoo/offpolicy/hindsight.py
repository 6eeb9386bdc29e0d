"""Hindsight experience replay (arXiv 1707.01495): learn as if the goal had been something that was reached later."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from zoo.envs.objects import blaming_environment, innermost, layers
from zoo.envs.wrappers.infos import decode_info
from zoo.offpolicy.replay import INFO, REAL, REWARD, TERMINATED, Replay
from zoo.policy import Tensors
from zoo.spaces.leaves import Leaf

FURTHEST_GOAL = 100
"""In steps. It bounds the cost of finding where an episode ends."""
COMPARED_ROWS = 16
INFO_BLOCK = 64
"""Bytes. Infos are padded to a multiple of it, so that the replay buffer seldom has to widen their column."""


def _method(env: Any, name: str) -> Any:
    parts = [*layers(env), innermost(env), *map(innermost, getattr(innermost(env), "envs", ())[:1])]
    return next((getattr(part, name) for part in parts if hasattr(part, name)), None)


def computes_rewards(env: Any) -> bool:
    return _method(env, "compute_reward") is not None


class _InfoWanted(BaseException):
    """Not an `Exception`, so that it passes through the environment's own handlers."""


class _NoInfo(Mapping[str, Any], dict[str, Any]):  # type: ignore[misc, metaclass, unused-ignore]
    """Stands for every step's info until a function looks into one. Most never do, and infos are costly to keep."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise _InfoWanted

    __getitem__ = __iter__ = __len__ = _refuse


def as_info_column(infos: Sequence[Sequence[bytes]], valid: Tensor) -> Tensor:
    """Each row's infos as [T, N, bytes]. They stay blank for a row that has not one for each of its valid steps."""
    longest = max((len(text) for texts in infos for text in texts), default=1)
    column = np.zeros(valid.shape, f"S{math.ceil(longest / INFO_BLOCK) * INFO_BLOCK}")
    for row, (texts, is_valid) in enumerate(zip(infos, valid.T.cpu().numpy(), strict=True)):
        if len(texts) == is_valid.sum():
            column[is_valid, row] = texts
    return torch.from_numpy(column[..., None].view(np.uint8))


class GoalFunction:
    """An environment's `compute_reward` or `compute_terminated`, which may or may not take batches."""

    def __init__(self, method: Callable[[Any, Any, Any], Any]) -> None:
        self.method = method
        self.takes_batches: bool | None = None

    def _row_by_row(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        return np.array([self.method(*row) for row in zip(achieved, desired, infos, strict=True)], float).ravel()

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        return np.array(self.method(achieved, desired, infos), float).reshape(len(achieved))

    def _agrees_on_batches(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> bool:
        """Some goals are met in this test and some are not, so that a function that mixes the rows up shows it."""
        rows = (
            np.concatenate([achieved[:COMPARED_ROWS], achieved[:1]]),
            np.concatenate([desired[:COMPARED_ROWS], achieved[:1]]),
            np.concatenate([infos[:COMPARED_ROWS], infos[:1]]),
        )
        with suppress(Exception):
            return np.allclose(self._at_once(*rows), self._row_by_row(*rows), atol=1e-6)
        return False

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> Tensor:
        if self.takes_batches is None:
            self.takes_batches = self._agrees_on_batches(achieved, desired, infos)
        with blaming_environment():
            results = (self._at_once if self.takes_batches else self._row_by_row)(achieved, desired, infos)
        return torch.from_numpy(results).float()


class Relabelled(NamedTuple):
    steps: Tensors
    goals: Tensor


class Hindsight:
    def __init__(self, env: Any, achieved: Leaf, desired: Leaf, share: float) -> None:
        self.achieved = achieved
        self.desired = desired
        self.share = share
        self.reward = GoalFunction(_method(env, "compute_reward"))
        compute_terminated = _method(env, "compute_terminated")
        self.terminated = compute_terminated and GoalFunction(compute_terminated)
        self._wants_infos = False

    def reads_infos(self, replay: Replay) -> bool:
        return self._wants_infos or INFO in replay.columns

    def as_desired(self, achieved: Tensor) -> Tensor:
        """Achieved goals as they would be stored if they were desired ones."""
        goals = _as_given(self.achieved, achieved.cpu())
        goals = goals if self.desired.offset is None else goals - self.desired.offset
        return torch.from_numpy(goals.astype(self.desired.dtype))

    def relabel(self, replay: Replay, starts: Tensor, steps: Tensors) -> Relabelled:
        """Give the share of [B, n] `steps` a goal that their episode went on to reach, and the rewards for it."""
        try:
            return self._relabel(replay, starts, steps)
        except _InfoWanted:
            self._wants_infos = True
            return self._relabel(replay, starts, steps)

    def _lacks_infos(self, replay: Replay, indices: Tensor) -> Tensor:
        """Such as demonstrated steps, and those from before a function first asked."""
        if INFO in replay.columns:
            return replay.take(INFO, indices)[..., 0] == 0
        return torch.full(indices.shape, self._wants_infos)

    def _infos(self, replay: Replay, indices: Tensor) -> np.ndarray:
        if INFO not in replay.columns:
            return np.full(len(indices), _NoInfo())
        return np.array([decode_info(row.tobytes().rstrip(b"\0")) for row in replay.take(INFO, indices).numpy()])

    def _relabel(self, replay: Replay, starts: Tensor, steps: Tensors) -> Relabelled:
        indices = replay.later(starts[:, None], torch.arange(steps[REAL].shape[1]))
        steps_left = replay.take(REAL, replay.later(starts[:, None], torch.arange(FURTHEST_GOAL))).cumprod(1).sum(1)
        ahead = 1 + (torch.rand(len(starts)) * steps_left).long()
        old_goals = replay.take(self.desired.key, starts)
        new_goals = self.as_desired(replay.take(self.achieved.key, replay.later(starts, ahead)))
        is_kept = torch.rand(len(starts)) >= self.share
        is_kept |= (self._lacks_infos(replay, indices) & steps[REAL]).any(1)
        new_goals[is_kept] = old_goals[is_kept]

        changes = steps[REAL] & ~is_kept[:, None]
        if not changes.any():
            return Relabelled(steps, new_goals)
        rows, offsets = changes.nonzero().unbind(1)
        reached = _as_given(self.achieved, replay.take(self.achieved.key, replay.later(starts[rows], offsets + 1)))
        old = _as_given(self.desired, old_goals[rows])
        new = _as_given(self.desired, new_goals[rows])
        infos = self._infos(replay, indices[changes])

        # Only the part of a reward that depends on the goal changes, so a cost of moving stays.
        rewards = steps[REWARD].clone()
        rewards[changes] += self.reward(reached, new, infos) - self.reward(reached, old, infos)
        terminated = steps[TERMINATED].clone()
        if self.terminated:
            has_failed = terminated[changes] & ~self.terminated(reached, old, infos).bool()
            terminated[changes] = has_failed | self.terminated(reached, new, infos).bool()
        has_ended_before = terminated.cumsum(1) > terminated
        return Relabelled(
            steps | {REWARD: rewards, TERMINATED: terminated, REAL: steps[REAL] & ~has_ended_before}, new_goals
        )


def _as_given(leaf: Leaf, stored: Tensor) -> np.ndarray:
    """Stored values as the environment gave them."""
    values = stored.numpy() if leaf.offset is None else stored.numpy() + leaf.offset
    return values.astype(leaf.space.dtype)
