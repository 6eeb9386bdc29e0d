"""Acting on raw observations, keeping the policy's memory between calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from zoo.errors import UsageError
from zoo.policy import FIRST, LAST_REWARD, Policy, Tensors
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.masks import without_mask


class Player:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.spaces = policy.spaces
        self.decoder = ActionDecoder(policy.spaces)
        self.remembers = bool(policy.initial_memory(1))
        self.reset()

    def reset(self, rows: Sequence[int] | np.ndarray | None = None) -> None:
        if rows is None:
            self._memory: Tensors = {}
            self._first = np.ones(0, bool)
            self._last_seen: dict[Any, Any] = {}
        elif self._memory:
            self._first[np.asarray(rows, None if len(rows) else int)] = True

    def act(
        self, observations: Sequence[Any], rewards: Any, masks: Sequence[Any] | None, deterministic: bool
    ) -> list[Any]:
        arrays, rows = self.spaces.stack(observations, masks), len(observations)
        if self.remembers:
            if not self._memory:
                self._memory, self._first = self.policy.initial_memory(rows), np.ones(rows, bool)
            if len(self._first) != rows:
                raise UsageError(f"The agent remembers {len(self._first)} episodes, not {rows}. Call reset() first.")
            last = np.asarray(rewards, np.float32)
            arrays[LAST_REWARD] = (
                np.broadcast_to(last.reshape(rows, -1)[:, 0] if last.ndim else last, rows) * ~self._first
            )
            arrays[FIRST], self._first = self._first, np.zeros(rows, bool)
        inputs = {key: torch.from_numpy(array) for key, array in arrays.items()}
        if (device := self.policy.device).type != "cpu":
            inputs = {key: tensor.to(device) for key, tensor in inputs.items()}
        with torch.inference_mode():
            actions, self._memory, _ = self.policy(inputs, self._memory, deterministic)
        return self.decoder.each(actions.cpu().numpy())

    def act_by_name(
        self, observations: Mapping[Any, Any], rewards: Any, masks: Any, deterministic: bool
    ) -> dict[Any, Any]:
        """For a multi-agent environment's dicts. An agent that has left keeps its row, so memories stay aligned."""
        self._last_seen = {**self._last_seen, **observations} if self.remembers else dict(observations)
        names = list(self._last_seen)
        seen, own_masks = zip(*(without_mask(self._last_seen[name], {}) for name in names), strict=True)
        chosen_masks = [masks.get(name) for name in names] if masks else list(own_masks)
        everything = np.ones(self.spaces.mask_size, bool)
        is_masked = any(mask is not None for mask in chosen_masks)
        filled = [everything if mask is None else mask for mask in chosen_masks] if is_masked else None
        if isinstance(rewards, Mapping):
            rewards = [np.ravel(rewards.get(name, 0.0))[0] for name in names]
        actions = dict(zip(names, self.act(seen, rewards, filled, deterministic), strict=True))
        return {name: actions[name] for name in observations}
