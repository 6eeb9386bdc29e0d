"""A user's own VectorEnv, with either kind of reset, speaking NumPy arrays or torch tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from zoo.envs.backends.batch import Arrays, EnvBatch, Step
from zoo.envs.backends.local import blaming_environment, numbers_in
from zoo.errors import UsageError
from zoo.spaces.actions import ActionDecoder, ActionPart
from zoo.spaces.leaves import assemble
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces


def _torch_type(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


def decode_tensor(part: ActionPart, rows: Tensor) -> Tensor:
    """ActionDecoder's arithmetic, without leaving the device."""

    def like_rows(array: Any) -> Tensor:
        return torch.as_tensor(array, dtype=rows.dtype, device=rows.device)

    values = rows[:, part.columns]
    if part.scale is None:
        values = values + like_rows(part.offset)
    else:
        values = (values * like_rows(part.scale) + like_rows(part.offset)).clamp(
            like_rows(part.low), like_rows(part.high)
        )
    values = values if part.space.dtype.kind == "f" else values.round()
    return values.to(_torch_type(part.space.dtype)).reshape(-1, *part.space.shape)


class VectorBatch(EnvBatch):
    backend = "vector"
    restarts_singly = False

    def __init__(self, env: Any, spaces: Spaces, episode_limit: int) -> None:
        self.env, self.spaces, self.size, self.episode_limit = env, spaces, env.num_envs, episode_limit
        self.decoder = ActionDecoder(spaces)
        self.mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if self.mode == AutoresetMode.DISABLED:
            raise UsageError("The vector environment must reset by itself: use NEXT_STEP or SAME_STEP autoreset.")
        self.device: torch.device | None = None
        """Where the environment keeps its tensors; None if it speaks NumPy."""

    def _tensor(self, array: Any, dtype: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device).to(_torch_type(dtype), copy=True)

    def _inputs(self, observations: Any, info: Mapping[str, Any]) -> Arrays:
        inputs = {
            leaf.key: self._tensor(leaf.pick(observations), leaf.dtype) for leaf in self.spaces.observation_leaves
        }
        if self.spaces.masked:
            mask = info["action_mask"] if "action_mask" in info else self.env.action_masks()
            inputs[MASK] = self._tensor(mask, bool).reshape(self.size, -1)
        return inputs

    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        with blaming_environment():
            observations, info = self.env.reset(seed=seeds[0])
        first = self.spaces.observation_leaves[0].pick(observations)
        self.device = first.device if isinstance(first, Tensor) else None
        self._resetting = torch.zeros(self.size, dtype=torch.bool, device=self.device)
        self._steps_left = self.episode_limit
        return self._inputs(observations, info)

    def send(self, actions: Any, active: Any = None) -> None:
        self._steps_left -= active is not None  # Only whole episodes can be cut short: they all restart afterwards.
        if self.device is None:
            self._actions = self.decoder.batched(actions.cpu().numpy())
        else:
            rows = actions.to(self.device)
            self._actions = assemble(self.spaces.action, (decode_tensor(part, rows) for part in self.decoder.parts))

    def _same_step_finals(self, inputs: Arrays, info: Mapping[str, Any], ended: Tensor) -> Arrays:
        if "final_obs" not in info:
            raise UsageError("A SAME_STEP vector environment must put its last observations in info['final_obs'].")
        given, finals = info["final_obs"], {key: array[ended] for key, array in inputs.items()}
        one_by_one = isinstance(given, list) or (isinstance(given, np.ndarray) and given.dtype == object)
        for leaf in self.spaces.observation_leaves:
            if one_by_one:
                rows = ended.nonzero()[:, 0].tolist()
                finals[leaf.key] = torch.stack([self._tensor(leaf.pick(given[row]), leaf.dtype) for row in rows])
            else:
                finals[leaf.key] = self._tensor(leaf.pick(given), leaf.dtype)[ended]
        return finals

    def receive(self) -> Step:
        with blaming_environment():
            observations, rewards, terminated, truncated, info = self.env.step(self._actions)
        inputs, valid = self._inputs(observations, info), ~self._resetting
        terminated = self._tensor(terminated, bool) & valid
        truncated = self._tensor(truncated, bool) & valid & ~terminated
        ended, finals, infos = terminated | truncated, None, {}
        fresh = ended
        if self.mode == AutoresetMode.NEXT_STEP:
            fresh, self._resetting = self._resetting, ended
        if ended.any():
            if self.mode == AutoresetMode.NEXT_STEP:
                finals = {key: array[ended] for key, array in inputs.items()}
            else:
                finals, info = self._same_step_finals(inputs, info, ended), info.get("final_info", info)
            columns = {
                key: values.tolist()
                for key, values in (info.items() if isinstance(info, dict) else ())
                if getattr(values, "shape", None) == (self.size,) and not str(key).startswith("_")
            }
            for row in ended.nonzero()[:, 0].tolist():
                infos[row] = numbers_in({key: values[row] for key, values in columns.items()})
        if not self._steps_left:
            last = {key: array.index_put((ended,), finals[key]) if finals else array for key, array in inputs.items()}
            finals = {key: array[valid] for key, array in last.items()}
            truncated, fresh = valid & ~terminated, torch.ones_like(valid)
        rewards = self._tensor(rewards, np.float32).reshape(self.size, -1) * valid[:, None]
        return Step(inputs, rewards, torch.stack([terminated, truncated, valid, fresh]), finals, infos)

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        with blaming_environment():
            env = self.env.unwrapped
            return (
                list(env.call(name, *args, **kwargs)) if hasattr(env, "call") else [getattr(env, name)(*args, **kwargs)]
            )

    def close(self) -> None:
        """The environment is the user's to close."""
