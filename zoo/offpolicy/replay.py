"""A replay buffer that holds each observation once, in the type that it came in, and yields sequences."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoo.base.shortage import OutOfMemory
from zoo.base.text import size_in_bytes
from zoo.collect.rollout import Rollout, successors
from zoo.collect.timesteps import on_host
from zoo.errors import UsageError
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
MEMORY = "core/state"
"""What the policy remembered before a step, if it keeps its memory under this name and gives it among its notes."""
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

    def __init__(
        self, spaces: Spaces, action_width: int, size: int, megabytes: int, stacked: int = 1, memory_size: int = 0
    ) -> None:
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
        if memory_size:
            self._layout[MEMORY] = ((memory_size,), np.float32)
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
        """In NumPy, since a cycle may be so short that torch's cost for each call would show."""
        valid = on_host(rollout.valid)
        ended = on_host(rollout.ended)
        if not self.columns:
            self._allocate(valid.shape[1])
        if len(self.heads) != valid.shape[1]:
            raise UsageError(f"The replay buffer was filled by {len(self.heads)} environments, not {valid.shape[1]}.")
        rows = np.arange(len(self.heads))
        old_heads = self.heads.numpy()

        # A resumed run starts fresh episodes. They skip a slot, so that they do not seem to continue the old ones.
        head_ages = self.columns[_AGE].numpy()[old_heads % self.slots, rows]
        is_abandoned = (head_ages > 0) & rollout.restarted
        ages = self._ages(head_ages * ~is_abandoned, valid, ended)
        slots_used = valid.astype(np.int64) + ended
        positions = old_heads + is_abandoned + slots_used.cumsum(0) - slots_used

        heads = positions[-1] + slots_used[-1]
        self.heads = torch.from_numpy(heads)
        self.columns[REAL].numpy()[heads % self.slots, rows] = False
        self.columns[_AGE].numpy()[heads % self.slots, rows] = 0

        # The next observations go first, so that the steps taken from them overwrite them and are REAL.
        observations, next_observations = self._observations_to_store(rollout)
        self._write(positions + 1, valid, {**next_observations, REAL: np.zeros_like(valid), _AGE: ages + 1})
        steps = {ACTION: rollout.actions, REWARD: rollout.rewards.sum(-1), TERMINATED: rollout.terminated}
        steps |= self._infos_to_store(rollout)
        if MEMORY in rollout.notes:
            steps[MEMORY] = rollout.notes[MEMORY]
        self._write(positions, valid, {**observations, **steps, REAL: valid, _AGE: ages})

        touched = (old_heads + np.arange((heads - old_heads).max() + 1)[:, None]) % self.slots
        for page in set((touched // self._page_slots).flat):
            self._pages[page].checksum = None

    def _ages(self, first_ages: np.ndarray, valid: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """The age at each step of a rollout, given that at its first. [N], [T, N], [T, N] -> [T, N]"""
        steps_so_far = first_ages + valid.cumsum(0)
        at_last_end = np.maximum.accumulate(steps_so_far * ended)
        ages = np.vstack([first_ages, steps_so_far - at_last_end])[:-1]
        return np.minimum(ages, self.stacked)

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

    def _write(self, positions: np.ndarray, valid: np.ndarray, values: Mapping[str, Any]) -> None:
        """Store the valid ones of [T, N] values."""
        steps, rows = valid.nonzero()
        slots = positions[steps, rows] % self.slots
        for key, value in values.items():
            self.columns[key].numpy()[slots, rows] = on_host(value)[steps, rows]

    def starts(self, count: int) -> Tensor:
        """Random REAL slots, as indices for `steps` and `observations`. An index is `slot · rows + row`.

        They are drawn from all that were ever written, and drawn again until they will do.
        """
        rows = len(self.heads)
        written = rows * min(self.slots, int(self.heads.max()))
        found = torch.zeros(0, dtype=torch.int64)
        while len(found) < count:
            indices = torch.randint(written, (count + count // 4,))
            is_usable = self.take(REAL, indices)
            if self._stacked_keys:  # The oldest slots have lost the frames before them.
                is_usable &= (indices // rows - self.heads[indices % rows]) % self.slots >= self.stacked
            found = torch.cat([found, indices[is_usable]])
        return found[:count]

    def later(self, indices: Tensor, steps: Tensor) -> Tensor:
        """The indices that many steps further along the same rows."""
        rows = len(self.heads)
        return (indices + steps * rows) % (self.slots * rows)

    def take(self, key: str, indices: Tensor) -> Tensor:
        """One column's values at these indices."""
        column = self.columns[key].numpy()
        return torch.from_numpy(column.reshape(-1, *column.shape[2:]).take(indices.numpy(), 0))

    def steps(self, starts: Tensor, length: int) -> Tensors:
        """[count, length] steps from each start. REAL is false from where the episode or the data ends."""
        indices = self.later(starts[:, None], torch.arange(length))
        steps = {key: self.take(key, indices) for key in (ACTION, REWARD, TERMINATED)}
        return steps | {REAL: torch.from_numpy(np.minimum.accumulate(self.take(REAL, indices).numpy(), 1))}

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
            start = stop
        for own, page in zip(self._pages, pages, strict=False):
            if isinstance(page, Page) and len(page[REAL]) == len(own[REAL]):
                own.checksum = page.checksum
