"""A replay buffer that holds each observation once, in the type that it came in, and yields sequences."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoo.base.shortage import OutOfMemory
from zoo.base.text import size_in_bytes
from zoo.collect.rollout import Rollout, successors
from zoo.errors import UsageError
from zoo.offpolicy.subset import Subset
from zoo.policy import Tensors
from zoo.spaces.checks import resting_value
from zoo.spaces.leaves import choice_counts
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces
from zoo.training.pages import Page

ACTION = "action"
REWARD = "reward"
TERMINATED = "terminated"
REAL = "real"
"""Whether a step was taken from a slot's observation."""
INFO = "info"
"""A step's `info` as text, padded with zeros. The column exists only once a rollout has had it among its notes."""
_AGE = "age"
"""How many frames of the same episode come before a slot, counted no further than a stack needs."""
MIN_SLOTS = 64
MIN_PAGE_BYTES = 1 << 18
MAX_PAGES = 1024


class Replay:
    """A ring of slots for each row of the batch.

    A slot holds an observation and, if it is REAL, the step taken from it. The next observation is in the next slot.
    The slots of an episode's last observation and of the newest observation are not REAL. A run of REAL slots
    therefore never crosses the end of an episode, or the place where the ring is being overwritten.

    With `stacked` frames in an observation, only the latest is kept, and stacks are rebuilt from earlier slots.
    """

    is_per_process = True
    """Each process of a run has its own, and saves it."""

    def __init__(self, spaces: Spaces, action_width: int, size: int, megabytes: int, stacked: int = 1) -> None:
        self.stacked = stacked
        self.inputs = list(spaces.layout())
        self._stacked_keys = [key for key in self.inputs if key != MASK] if stacked > 1 else []
        self._layout: dict[str, tuple[tuple[int, ...], type]] = {}
        for key, (shape, dtype) in spaces.layout().items():
            self._layout[key] = (shape[1:] if key in self._stacked_keys else shape, dtype)
        self._layout |= {
            ACTION: ((action_width,), np.float32),
            REWARD: ((), np.float32),
            _AGE: ((), np.uint8),
            TERMINATED: ((), np.bool_),
            REAL: ((), np.bool_),
        }
        self._discrete_leaves = [leaf for leaf in spaces.observation_leaves if choice_counts(leaf.space)]
        self._slot_bytes = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self._layout.values())
        self.size = min(size, megabytes * 2**20 // self._slot_bytes)
        self.columns: Tensors = {}
        """[slots, rows], made when the first rollout shows how many rows there are."""
        self.heads = torch.zeros(0, dtype=torch.int64)
        """The position of each row's newest observation. Positions only grow, and a slot is `position % slots`."""

    def require_room(self, rows: int, horizon: int) -> None:
        """Refuse a buffer that one cycle could fill. A step that ends an episode takes two slots."""
        if self.size // rows < max(MIN_SLOTS, 2 * horizon + 2) + self.stacked:
            raise UsageError("The replay buffer is too small for a cycle. Raise buffer_size or buffer_mb.")

    def bytes_after(self, transitions: int) -> int:
        """The least memory that it takes once that many have been added."""
        return self._slot_bytes * min(self.size, transitions)

    def _allocate(self, rows: int) -> None:
        self.slots = self.size // rows
        # NumPy's zeros take no memory until they are written.
        try:
            self.columns = {
                key: torch.from_numpy(np.zeros((self.slots, rows, *shape), dtype))
                for key, (shape, dtype) in self._layout.items()
            }
        except MemoryError as error:
            size = size_in_bytes(self.bytes_after(self.size))
            raise OutOfMemory(
                f"There is no memory for a replay buffer of {size}. Lower buffer_size or buffer_mb."
            ) from error
        # A sequence may run on into slots that were never written, and 0 need not be one of a space's values.
        for leaf in self._discrete_leaves:
            resting = torch.as_tensor(resting_value(leaf))
            if resting.any():
                self.columns[leaf.key][:] = resting[-1] if leaf.key in self._stacked_keys else resting
        self.heads = torch.zeros(rows, dtype=torch.int64)
        self._starts = Subset(self.slots * rows)
        self._page_slots = math.ceil(max(MIN_PAGE_BYTES / (rows * self._slot_bytes), self.slots / MAX_PAGES))
        self._paginate()

    def _paginate(self) -> None:
        pieces = zip(*(column.split(self._page_slots) for column in self.columns.values()), strict=True)
        self._pages = [Page(zip(self.columns, views, strict=True)) for views in pieces]

    def _make_room_for_infos(self, width: int) -> None:
        old = self.columns.get(INFO)
        if old is not None and old.shape[-1] >= width:
            return
        self.columns[INFO] = torch.from_numpy(np.zeros((self.slots, len(self.heads), width), np.uint8))
        if old is not None:
            used = int(self.heads.max()) + 1
            self.columns[INFO][:used, :, : old.shape[-1]] = old[:used]
        self._paginate()

    def _infos_to_store(self, rollout: Rollout) -> Tensors:
        infos = rollout.notes.get(INFO, torch.zeros(*rollout.valid.shape, 0, dtype=torch.uint8))
        if infos.shape[-1]:
            self._make_room_for_infos(infos.shape[-1])
        if INFO not in self.columns:
            return {}
        return {INFO: functional.pad(infos, (0, self.columns[INFO].shape[-1] - infos.shape[-1]))}

    def add(self, rollout: Rollout) -> None:
        valid = rollout.valid.cpu()
        ended = rollout.ended.cpu()
        if not self.columns:
            self._allocate(valid.shape[1])
        if len(self.heads) != valid.shape[1]:
            raise UsageError(f"The replay buffer was filled by {len(self.heads)} environments, not {valid.shape[1]}.")
        rows = torch.arange(len(self.heads))

        # A resumed run starts fresh episodes. They skip a slot, so that they do not seem to continue the old ones.
        head_ages = self.columns[_AGE][self.heads % self.slots, rows].long()
        is_abandoned = (head_ages > 0) & rollout.restarted
        ages = self._ages(head_ages.masked_fill(is_abandoned, 0), valid, ended)
        slots_used = valid.long() + ended.long()
        positions = self.heads + is_abandoned.long() + slots_used.cumsum(0) - slots_used

        old_heads = self.heads
        self.heads = positions[-1] + slots_used[-1]
        self.columns[REAL][self.heads % self.slots, rows] = False
        self.columns[_AGE][self.heads % self.slots, rows] = 0

        # The next observations go first, so that the steps taken from them overwrite them and are REAL.
        observations, next_observations = self._observations_to_store(rollout)
        self._write(positions + 1, valid, {**next_observations, REAL: torch.zeros_like(valid), _AGE: ages + 1})
        steps = {ACTION: rollout.actions, REWARD: rollout.rewards.sum(-1), TERMINATED: rollout.terminated}
        steps |= self._infos_to_store(rollout)
        self._write(positions, valid, {**observations, **steps, REAL: valid, _AGE: ages})

        reach = int((self.heads - old_heads).max()) + self.stacked + 1
        touched = (old_heads + torch.arange(reach)[:, None]) % self.slots
        self._update_starts(touched)
        for page in (touched // self._page_slots).unique().tolist():
            self._pages[page].checksum = None

    def _update_starts(self, slots: Tensor) -> None:
        """Note which of these slots, [any, rows], a sequence may start from."""
        indices = slots * len(self.heads) + torch.arange(len(self.heads))
        is_usable = self.take(REAL, indices)
        if self._stacked_keys:  # The oldest slots have lost the frames before them.
            is_usable &= (slots - self.heads) % self.slots >= self.stacked
        self._starts.update(indices.flatten(), is_usable.flatten())

    def _ages(self, age: Tensor, valid: Tensor, ended: Tensor) -> Tensor:
        """The age at each step of a rollout, given that at its first. [N], [T, N], [T, N] -> [T, N]"""
        ages = []
        for step in range(len(valid)):
            ages.append(age)
            age = (age + valid[step]).clamp(max=self.stacked).masked_fill(ended[step], 0)
        return torch.stack(ages)

    def _observations_to_store(self, rollout: Rollout) -> tuple[Tensors, Tensors]:
        """The observations before and after each step. Of a stack, only the latest frame."""
        before = {}
        after = {}
        for key in self.inputs:
            before[key] = rollout.inputs[key][:-1]
            after[key] = successors(rollout.inputs[key], rollout.finals.get(key), rollout.ended)
            if key in self._stacked_keys:
                before[key] = before[key][:, :, -1]
                after[key] = after[key][:, :, -1]
        return before, after

    def _write(self, positions: Tensor, valid: Tensor, values: Tensors) -> None:
        """Store the valid ones of [T, N] values."""
        slots = positions[valid] % self.slots
        rows = torch.arange(len(self.heads)).expand_as(valid)[valid]
        for key, value in values.items():
            column = self.columns[key]
            column[slots, rows] = value.cpu()[valid].to(column.dtype)

    def starts(self, count: int) -> Tensor:
        """Random REAL slots, as indices for `steps` and `observations`. An index is `slot · rows + row`."""
        return self._starts.sample(count)

    def later(self, indices: Tensor, steps: Tensor) -> Tensor:
        """The indices that many steps further along the same rows."""
        rows = len(self.heads)
        return (indices + steps * rows) % (self.slots * rows)

    def take(self, key: str, indices: Tensor) -> Tensor:
        """One column's values at these indices."""
        return self.columns[key].flatten(0, 1).index_select(0, indices.flatten()).unflatten(0, indices.shape)

    def steps(self, starts: Tensor, length: int) -> Tensors:
        """[count, length] steps from each start. REAL is false from where the episode or the data ends."""
        indices = self.later(starts[:, None], torch.arange(length))
        steps = {key: self.take(key, indices) for key in (ACTION, REWARD, TERMINATED)}
        return steps | {REAL: self.take(REAL, indices).cummin(1).values}

    def observations(self, indices: Tensor) -> Tensors:
        """The observations there. A stack at the start of an episode repeats its first frame, as in play."""
        observations = {key: self.take(key, indices) for key in self.inputs if key not in self._stacked_keys}
        if self._stacked_keys:
            steps_back = torch.arange(self.stacked - 1, -1, -1).minimum(self.take(_AGE, indices)[..., None])
            frame_indices = self.later(indices[..., None], -steps_back)
            observations |= {key: self.take(key, frame_indices) for key in self._stacked_keys}
        return observations

    def state_dict(self) -> dict[str, Any]:
        pages = self._pages[: int(self.heads.max()) // self._page_slots + 1] if self.columns else []
        return {"heads": self.heads, "pages": {str(number): page for number, page in enumerate(pages)}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Older runs hold all their slots in one piece.
        pages = list(state["pages"].values() if "pages" in state else filter(None, [state["columns"]]))
        if not pages:
            return
        self._allocate(len(state["heads"]))
        self.heads.copy_(state["heads"])
        if INFO in pages[0]:
            self._make_room_for_infos(pages[0][INFO].shape[-1])
        start = 0
        for page in pages:
            stop = start + len(page[REAL])
            for key, column in self.columns.items():
                column[start:stop] = page[key]
            self._update_starts(torch.arange(start, stop)[:, None])
            start = stop
        for own, page in zip(self._pages, pages, strict=False):
            if isinstance(page, Page) and len(page[REAL]) == len(own[REAL]):
                own.checksum = page.checksum
