"""A replay buffer that holds each observation once, in the type that it came in, and yields sequences."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.collect.rollout import Rollout, successors
from zoo.errors import UsageError
from zoo.policy import Tensors
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces

ACTION, REWARD, TERMINATED, REAL = "action", "reward", "terminated", "real"
_AGE = "age"
MIN_SLOTS = 64


class Replay:
    """Each row of the batch has its own ring of slots. A slot holds an observation and, if it is REAL, the step taken
    from it. An episode's last observation has a slot that is not REAL, and so has the newest one, so a run of REAL
    slots never crosses an episode's end or the place where the ring is being overwritten.

    With `stacked` frames in an observation, only the latest is kept, and stacks are rebuilt from earlier slots.
    """

    def __init__(self, spaces: Spaces, action_width: int, size: int, megabytes: int, stacked: int = 1) -> None:
        self.stacked = stacked
        self.inputs = list(spaces.layout())
        self._stacks = [key for key in self.inputs if key != MASK] if stacked > 1 else []
        self._layout = {
            key: (shape[1:] if key in self._stacks else shape, dtype) for key, (shape, dtype) in spaces.layout().items()
        }
        self._layout |= {ACTION: ((action_width,), np.float32), REWARD: ((), np.float32), _AGE: ((), np.uint8)}
        self._layout |= {TERMINATED: ((), np.bool_), REAL: ((), np.bool_)}
        slot_bytes = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self._layout.values())
        self.size = min(size, (megabytes << 20) // slot_bytes)
        self.columns: Tensors = {}
        """[slots, rows], made when the first rollout shows how many rows there are."""
        self.heads = torch.zeros(0, dtype=torch.int64)
        """For each row, the count of slots before the one that holds its newest observation."""

    def require_room(self, rows: int, horizon: int) -> None:
        """A step that ends an episode takes two slots."""
        if self.size // rows < max(MIN_SLOTS, 2 * horizon + 2) + self.stacked:
            raise UsageError("The replay buffer is too small for a cycle. Raise buffer_size or buffer_mb.")

    def _allocate(self, rows: int) -> None:
        self.slots, self.heads = self.size // rows, torch.zeros(rows, dtype=torch.int64)
        # NumPy's zeros take no memory until they are written.
        self.columns = {
            key: torch.from_numpy(np.zeros((self.slots, rows, *shape), dtype))
            for key, (shape, dtype) in self._layout.items()
        }

    def add(self, rollout: Rollout) -> None:
        valid, ended, columns = rollout.valid.cpu(), rollout.ended.cpu(), self.columns
        if not columns:
            self._allocate(valid.shape[1])
            columns = self.columns
        if len(self.heads) != valid.shape[1]:
            raise UsageError(f"The replay buffer was filled by {len(self.heads)} environments, not {valid.shape[1]}.")
        rows, now, following = torch.arange(len(self.heads)), {}, {}
        for key in self.inputs:
            seen = rollout.inputs[key]
            pair = (seen[:-1].cpu(), successors(seen, rollout.finals.get(key), rollout.ended).cpu())
            now[key], following[key] = (part[:, :, -1] for part in pair) if key in self._stacks else pair
        # A resumed run starts fresh episodes, which must not be taken for the rest of the old ones.
        age = columns[_AGE][self.heads % self.slots, rows].long()
        broken = (age > 0) & rollout.restarted
        age = age * ~broken
        advance = valid.long() + ended
        places = self.heads + broken + advance.cumsum(0) - advance
        ages = torch.empty_like(places)
        for step in range(len(valid)):
            ages[step], age = age, (age + valid[step]).clamp(max=self.stacked) * ~ended[step]
        self.heads = places[-1] + advance[-1]
        columns[REAL][self.heads % self.slots, rows], columns[_AGE][self.heads % self.slots, rows] = False, 0

        def write(offset: int, values: Tensors) -> None:
            where = ((places[valid] + offset) % self.slots, rows.expand_as(valid)[valid])
            for key, value in values.items():
                columns[key][where] = value.cpu()[valid].to(columns[key].dtype)

        write(1, {**following, REAL: torch.zeros_like(valid), _AGE: ages + 1})
        steps = {ACTION: rollout.actions, REWARD: rollout.rewards.sum(-1), TERMINATED: rollout.terminated}
        write(0, {**now, **steps, REAL: valid, _AGE: ages})

    def starts(self, count: int) -> Tensor:
        """Random REAL slots, as indices for `steps` and `observations`."""
        real = self.columns[REAL][: int(self.heads.max()) + 1]
        if self._stacks:  # The oldest slots have lost the frames before them.
            real = real & ((torch.arange(len(real))[:, None] - self.heads) % self.slots >= self.stacked)
        candidates = real.flatten().nonzero()[:, 0]
        return candidates[torch.randint(len(candidates), (count,))]

    def later(self, places: Tensor, steps: Tensor) -> Tensor:
        return (places + steps * len(self.heads)) % (self.slots * len(self.heads))

    def _take(self, key: str, places: Tensor) -> Tensor:
        return self.columns[key].flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)

    def steps(self, starts: Tensor, length: int) -> Tensors:
        """[count, length] from each start. REAL turns false, for good, where the episode or the data ends."""
        places = self.later(starts[:, None], torch.arange(length))
        steps = {key: self._take(key, places) for key in (ACTION, REWARD, TERMINATED)}
        return steps | {REAL: self._take(REAL, places).cummin(1).values}

    def observations(self, places: Tensor) -> Tensors:
        """A stack at the start of an episode repeats its first frame, as the environment's own does."""
        seen = {key: self._take(key, places) for key in self.inputs if key not in self._stacks}
        if self._stacks:
            back = torch.arange(self.stacked - 1, -1, -1).minimum(self._take(_AGE, places)[..., None])
            seen |= {key: self._take(key, self.later(places[..., None], -back)) for key in self._stacks}
        return seen

    def state_dict(self) -> dict[str, Any]:
        used = int(self.heads.max()) + 1 if self.columns else 0
        return {"heads": self.heads, "columns": {key: column[:used] for key, column in self.columns.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["columns"]:
            self._allocate(len(state["heads"]))
            self.heads.copy_(state["heads"])
            for key, column in self.columns.items():
                column[: len(state["columns"][key])] = state["columns"][key]
