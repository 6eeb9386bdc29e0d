"""Acting on raw observations, keeping the policy's memory between calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from zoo.errors import UsageError, quoted, tell
from zoo.policy import FIRST, LAST_REWARD, Policy, Tensors
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.checks import ValueCheck
from zoo.spaces.masks import mask_in, without_mask
from zoo.spaces.spaces import Spaces


class Player:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.spaces = policy.spaces
        self.decoder = ActionDecoder(policy.spaces)
        self.check = ValueCheck(policy.spaces.observation_leaves, checks_boxes=False)
        self.has_memory = bool(policy.initial_memory(1))
        self._told: set[str] = set()
        self.reset()

    def reset(self, rows: Sequence[int] | np.ndarray | None = None) -> None:
        if rows is None:
            self._memory: Tensors = {}
            self._first = np.ones(0, bool)
            self._latest: dict[Any, Any] = {}
        elif self._memory:
            self._first[np.asarray(rows, None if len(rows) else int)] = True

    def act(
        self, observations: Sequence[Any], rewards: Any, masks: Sequence[Any] | None, deterministic: bool
    ) -> list[Any]:
        """An action for each observation. `rewards` and `masks` are None if the caller gave none."""
        arrays = self._read(observations, masks)
        if not isinstance(rewards, float | None):
            self._require_rewards(rewards, len(observations))
        if self.has_memory:
            arrays |= self._episode_inputs(len(observations), rewards)
        inputs = {key: torch.from_numpy(array) for key, array in arrays.items()}
        if (device := self.policy.device).type != "cpu":
            inputs = {key: tensor.to(device) for key, tensor in inputs.items()}
        with torch.inference_mode():
            decision = self.policy(inputs, self._memory, deterministic)
        self._memory = decision.memory
        return self.decoder.each(decision.actions.cpu().numpy())

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            tell(message)

    def _read(self, observations: Sequence[Any], masks: Sequence[Any] | None) -> dict[str, np.ndarray]:
        if masks is None and self.spaces.masked and mask_in(observations[0]) is not None:
            masks = [mask_in(observation) for observation in observations]
        try:
            arrays = self.spaces.stack(observations, masks)
        except UsageError as error:
            raise UsageError(f"{error}{_likely_cause(observations[0], self.spaces)}") from None
        self.check(arrays)
        if masks is None and self.spaces.masked:
            self._tell_once("This model was trained with action masks and may choose illegal actions. Pass act a mask.")
        return arrays

    def _require_rewards(self, rewards: Any, rows: int) -> None:
        given = np.asarray(rewards)
        if given.dtype.kind not in "biuf" or (given.ndim and given.size not in (rows, rows * self.spaces.reward_size)):
            raise UsageError(
                f"The second argument is the last reward, a number for each observation, not {quoted(rewards)}. "
                "Pass a mask as mask=..., and nothing of the info."
            )

    def _episode_inputs(self, rows: int, rewards: Any) -> dict[str, np.ndarray]:
        if not self._memory:
            self._memory = self.policy.initial_memory(rows)
            self._first = np.ones(rows, bool)
        if len(self._first) != rows:
            raise UsageError(f"The agent remembers {len(self._first)} episodes, not {rows}. Call reset() first.")
        first = self._first
        self._first = np.zeros(rows, bool)
        if rewards is None and self.policy.reads_reward and not first.all():
            self._tell_once(
                "This model reads the last reward and plays worse without it. Call act(observation, reward)."
            )
        given = np.asarray(0.0 if rewards is None else rewards, np.float32)
        scores = given.reshape(rows, -1)[:, 0] if given.ndim else np.full(rows, given)
        return {FIRST: first, LAST_REWARD: scores * ~first}

    def act_by_name(
        self, observations: Mapping[Any, Any], rewards: Any, masks: Any, deterministic: bool
    ) -> dict[Any, Any]:
        """For a multi-agent environment's dicts. An agent that has left keeps its row, so memories stay aligned."""
        self._latest = {**self._latest, **observations} if self.has_memory else dict(observations)
        names = list(self._latest)
        plain, own_masks = zip(*(without_mask(self._latest[name], {}) for name in names), strict=True)
        chosen_masks = [masks.get(name) for name in names] if masks else list(own_masks)
        is_masked = any(mask is not None for mask in chosen_masks)
        if isinstance(rewards, Mapping):
            rewards = [np.ravel(rewards.get(name, 0.0))[0] for name in names]
        actions = self.act(plain, rewards, chosen_masks if is_masked else None, deterministic)
        by_name = dict(zip(names, actions, strict=True))
        return {name: by_name[name] for name in observations}


def _likely_cause(given: Any, spaces: Spaces) -> str:
    """The usual reasons for something that is not an observation to be passed as one."""
    if isinstance(given, tuple) and len(given) in (2, 4, 5) and isinstance(given[-1], dict):
        if len(given) == 2:
            return " This is the pair that reset returns. Unpack it: observation, info = env.reset()."
        return " This is all that step returns. Unpack it, and pass only the observation."
    shape = getattr(given, "shape", ())
    if shape and tuple(shape[1:]) == spaces.observation.shape:
        return " For a batch of observations, use act_batch."
    wanted = spaces.observation.shape
    if wanted and tuple(shape) == wanted[1:]:
        return " If the model was trained with frame_stack or wrappers, agent.make_env() applies them."
    return ""
