"""A user's own VectorEnv, with either kind of reset, speaking NumPy arrays or torch tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from zoo.envs.backends.batch import GET_STATE, SET_STATE, Arrays, EnvBatch, Outcomes, Step, step_check
from zoo.envs.backends.unread import UnreadStep, read_together
from zoo.envs.objects import blaming_environment, innermost
from zoo.envs.randomness import seed_globals
from zoo.envs.task import Task
from zoo.envs.vectors import autoreset_mode, mask_getter, plain_observations, reset_vector, stepper
from zoo.errors import UsageError, quoted, tell
from zoo.spaces.actions import ActionDecoder, ActionPart
from zoo.spaces.arrays import as_array, as_rows, holds_numbers
from zoo.spaces.checks import require_finite_rewards, require_reward_size
from zoo.spaces.leaves import Leaf, assemble
from zoo.spaces.masks import LATE_MASK, MASK, mask_in
from zoo.spaces.spaces import Spaces


def _torch_type(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


def _as_tensor(values: Any, name: str) -> Tensor:
    """What is on a GPU stays there. Torch takes no array that is read-only, reversed or of objects."""
    if isinstance(values, Tensor) or hasattr(values, "__cuda_array_interface__"):
        return torch.as_tensor(values)
    array = as_array(values)
    if not holds_numbers(array):
        raise UsageError(f"The vector environment's {name} is not an array of numbers: {quoted(values)}.")
    return torch.from_numpy(array if array.flags.writeable and min(array.strides, default=0) >= 0 else array.copy())


def decode_tensor(part: ActionPart, rows: Tensor) -> Tensor:
    """ActionDecoder's arithmetic, without leaving the device."""
    values = rows[:, part.columns]
    if part.scale is None:
        values = values.long() + torch.as_tensor(part.offset, device=rows.device)
    else:
        values = values.double() if part.needs_doubles else values
        scale, offset, low, high = map(values.new_tensor, (part.scale, part.offset, part.low, part.high))
        values = (values * scale + offset).clamp(low, high)
        values = values if part.space.dtype.kind == "f" else values.round()
    return values.to(_torch_type(part.space.dtype)).reshape(-1, *part.space.shape)


class VectorBatch(EnvBatch):
    backend = "vector"
    restarts_singly = False

    def __init__(self, task: Task, spaces: Spaces, size: int = 0, render_mode: str | None = None) -> None:
        """The user's vector or, for an id, its own vector form with `size` copies."""
        self.size = task.batch_size(size)
        if task.source.is_vector:
            self.env, self._give_back = task.make_vector(render_mode)
            self.shared = task.source.hold()
        else:
            self.env = gymnasium.make_vec(str(task.id), self.size, "vector_entry_point")
            self._give_back = self.env.close
        self.spaces = spaces
        self.episode_limit = task.episode_limit
        self.watches_for_masks = task.masks
        self.decoder = ActionDecoder(spaces)
        self.check = step_check(task, spaces)
        self.mode = autoreset_mode(self.env)
        """If the environment does not say, the form of its steps decides, by the end of its first episode."""
        if self.mode == AutoresetMode.DISABLED:
            raise UsageError("The vector environment must reset by itself: use NEXT_STEP or SAME_STEP autoreset.")
        self._step_env = stepper(self.env)
        self.device: torch.device | None = None
        """Where the environment keeps its tensors; None if it speaks NumPy."""

    def _tensor(self, array: Any, dtype: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device).detach().to(_torch_type(dtype), copy=True)

    def _flags(self, array: Any) -> Tensor:
        return self._tensor(_as_tensor(array, "done flag"), bool).reshape(self.size)

    def _column(self, leaf: Leaf, observations: Any) -> Tensor:
        """One part of every environment's observation. It stays on its device unless something is wrong with it."""
        given = leaf.pick(observations)
        values = _as_tensor(leaf.convert_all(given) if leaf.is_converted else given, leaf.name)
        if len(values) != self.size:
            raise leaf.misfit(f"there are {len(values)} rows for {self.size} environments")
        stored = self._tensor(values if leaf.offset is None else _shifted(values, leaf), leaf.dtype)
        may_be_lossy = leaf.dtype != np.float32 and values.dtype != stored.dtype
        if may_be_lossy and (stored != values).any():
            for row in values.cpu():
                leaf.convert(row)
        if values.shape[1:] != leaf.shape:
            leaf.convert(values[0].cpu())  # Raises unless they differ only by axes of length 1.
        return stored.reshape(self.size, *leaf.shape)

    def _masks(self, observations: Any, info: Mapping[str, Any]) -> Tensor:
        masks: Any = self._get_masks(observations, info) if self._get_masks else [None] * self.size
        is_ready = getattr(masks, "shape", None) == (self.size, self.spaces.mask_size) and not self.spaces.masks_bits
        if is_ready and not (ready := _as_tensor(masks, "action mask")).is_floating_point():
            return self._tensor(ready, bool)
        return self._tensor(np.stack([self.spaces.read_mask(mask) for mask in as_rows(masks)]), bool)

    def _inputs(self, observations: Any, info: Mapping[str, Any]) -> Arrays:
        inputs = {leaf.key: self._column(leaf, observations) for leaf in self.spaces.observation_leaves}
        if self.spaces.masked:
            inputs[MASK] = self._masks(observations, info)
        elif self.watches_for_masks and mask_in(info) is not None:
            self.watches_for_masks = False
            tell(LATE_MASK)
        return inputs

    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        self.take_turn()
        with blaming_environment():
            seed_globals(seeds[0])
            observations, info = reset_vector(self.env, seeds[0])
            self._get_masks = mask_getter(self.env, observations, info)
            first = self.spaces.observation_leaves[0].pick(observations)
            self.device = first.device if isinstance(first, Tensor) else None
            self._latest = self._inputs(observations, info)
        self._resetting = torch.zeros(self.size, dtype=torch.bool, device=self.device)
        self._steps_left = self.episode_limit
        self.check(self._latest)
        return self._latest

    def _decoded(self, actions: Tensor) -> Any:
        if self.device is None:
            return self.decoder.batched(actions.cpu().numpy())
        rows = actions.to(self.device)
        parts = (decode_tensor(part, rows) for part in self.decoder.parts)
        return assemble(self.spaces.action, parts, self.size, lambda shape, _: rows.new_zeros(shape))

    def _step(self, actions: Any) -> tuple[Any, Any, Tensor, Tensor, Mapping[str, Any]]:
        """The environment's step, in Gymnasium's form."""
        observations, *results, info = self._step_env(actions)
        if len(results) == 3 and _is_privileged(results[0]) and _as_tensor(results[1], "done flag").is_floating_point():
            del results[0]
        rewards, *flags = results
        if len(flags) not in (1, 2) or not isinstance(info, Mapping | None):
            raise UsageError(
                "A vector environment's step must return (observations, rewards, terminated, truncated, info), "
                "where info is one dict. For a Stable-Baselines3 VecEnv, give the function that makes one copy."
            )
        info = info or {}
        terminated = self._flags(flags[0])
        truncated = self._flags(flags[1]) if len(flags) == 2 else torch.zeros_like(terminated)
        if "time_outs" in info:  # Isaac's style: a time limit is reported as done, and told apart here.
            counted_as_done = self._flags(info["time_outs"]) & ~truncated
            terminated = terminated & ~counted_as_done
            truncated = truncated | counted_as_done
        if self.mode is None:
            has_finals = any(key in info for key in ("time_outs", "final_obs", "final_observation"))
            if has_finals or len(flags) == 1 or not isinstance(self.env, VectorEnv):
                self.mode = AutoresetMode.SAME_STEP
            elif (terminated | truncated).any():
                self.mode = AutoresetMode.NEXT_STEP
        return plain_observations(observations, self.spaces.observation), rewards, terminated, truncated, info

    def _reached(self, inputs: Arrays, info: Mapping[str, Any], ended: Tensor) -> Arrays:
        """For an environment that resets in the same step: the observations before that. Only `ended` rows count."""
        given = info.get("final_obs", info.get("final_observation"))
        if given is None:  # The reset has overwritten them. The observations before the step are the nearest there are.
            return self._latest
        given = plain_observations(given, self.spaces.observation)
        one_by_one = isinstance(given, list) or (isinstance(given, np.ndarray) and given.dtype == object)
        reached = dict(inputs)
        for leaf in self.spaces.observation_leaves:
            if not one_by_one:
                reached[leaf.key] = self._column(leaf, given)
            elif rows := ended.nonzero()[:, 0].tolist():
                finals = self._tensor(np.stack([leaf.read(given[row]) for row in rows]), leaf.dtype)
                reached[leaf.key] = inputs[leaf.key].index_put((ended,), finals)
        return reached

    def _info_columns(self, info: Any) -> dict[str, Any]:
        """Copies, because the environment may write its next step into the same memory."""
        return {
            key: values.detach().clone() if isinstance(values, Tensor) else np.array(values)
            for key, values in (info.items() if isinstance(info, Mapping) else ())
            if getattr(values, "shape", None) == (self.size,) and not str(key).startswith(("_", "final_obs"))
        }

    @property
    def _checks_late(self) -> bool:
        """A discrete value outside its space would break a network, so those are checked at every step."""
        return self.device is not None and all(isinstance(leaf.space, Box) for leaf in self.spaces.observation_leaves)

    def step(self, actions: Any, active: Any = None) -> Any:
        """Without `active` it gives an `UnreadStep`."""
        if active is not None:  # Only whole episodes can be cut short, because they all restart afterwards.
            self._steps_left -= 1
        step = self._unread_step(self._decoded(actions))
        if not self._checks_late:
            self.check(step.inputs)
        if active is None:
            return step
        counts = self._flags(active)  # The others cannot stand still, so their steps are void.
        outcomes = self.gather([step._replace(rewards=step.rewards * counts[:, None], flags=step.flags & counts)])
        finals = {key: values.cpu().numpy() for key, values in outcomes.finals.items()}
        return Step(step.inputs, outcomes.rewards[0].numpy(), outcomes.flags[0].numpy(), finals, outcomes.infos)

    def gather(self, steps: Sequence[Any]) -> Outcomes:
        outcomes = read_together(steps)
        require_finite_rewards(outcomes.rewards)
        if self._checks_late:
            self.check({key: torch.cat([step.inputs[key] for step in steps]) for key in steps[0].inputs})
        self.check(outcomes.finals)
        return outcomes

    def _unread_step(self, actions: Any) -> UnreadStep:
        with blaming_environment():
            observations, rewards, terminated, truncated, info = self._step(actions)
            inputs = self._inputs(observations, info)
        valid = ~self._resetting
        terminated = terminated & valid
        truncated = truncated & valid & ~terminated
        ended = terminated | truncated
        if self.mode == AutoresetMode.NEXT_STEP:
            fresh = self._resetting
            reached = inputs
            self._resetting = ended
        else:
            fresh = ended
            reached = self._reached(inputs, info, ended)

        if not self._steps_left:  # Our own time limit ends every episode.
            reached = {key: values.index_put((ended,), reached[key][ended]) for key, values in inputs.items()}
            truncated = valid & ~terminated
            fresh = torch.ones_like(valid)

        self._latest = inputs
        rewards = self._tensor(_as_tensor(rewards, "reward"), np.float32).reshape(self.size, -1) * valid[:, None]
        require_reward_size(rewards.shape[1], self.spaces.reward_size)
        flags = torch.stack([terminated, truncated, valid, fresh])
        return UnreadStep(inputs, rewards, flags, reached, self._info_columns(info.get("final_info", info)))

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        env = innermost(self.env)
        with blaming_environment():
            if hasattr(env, "call"):
                return list(env.call(name, *args, **kwargs))
            return [getattr(env, name)(*args, **kwargs)]

    def get_states(self) -> list[Any]:
        with blaming_environment():
            return [getattr(innermost(self.env), GET_STATE)()]

    def set_states(self, states: Sequence[Any]) -> None:
        with blaming_environment():
            getattr(innermost(self.env), SET_STATE)(states[0])

    def first_env(self) -> Any:
        return self.env

    def close(self) -> None:
        self._give_back()


def _is_privileged(second: Any) -> bool:
    """legged_gym returns the critic's observations, or None, where Gymnasium has the rewards."""
    return second is None or (getattr(second, "ndim", 1) == 2 and second.shape[1] > 1)


def _shifted(values: Tensor, leaf: Leaf) -> Tensor:
    return values.double().reshape(-1, *leaf.shape) - torch.as_tensor(leaf.offset, device=values.device)
