"""Acting on raw observations, keeping the policy's memory between calls."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict
from torch import Tensor

from zoo.errors import UsageError, quoted, tell
from zoo.policy import FIRST, LAST_REWARD, Decision, Policy, Readout, Tensors
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.arrays import as_array, holds_numbers
from zoo.spaces.checks import ValueCheck, read_reward
from zoo.spaces.masks import MASK, mask_in, without_mask
from zoo.spaces.resizing import counts_in_observations, row_counts
from zoo.spaces.spaces import Spaces

KEPT_SIZES = 16
RECALLED_STEPS = 200
"""Acting does not run a critic. When one with memory is inspected, it catches up on at most this many steps."""


class Player:
    def __init__(
        self,
        policy: Policy,
        accelerated: Callable[..., Decision] | None = None,
        with_rows: Callable[[Sequence[int]], Policy] | None = None,
    ) -> None:
        """`accelerated` stands in for the policy on one observation. A batch may have another size at each call.

        `with_rows` gives the same policy for other numbers of rows in its sets.
        """
        self._own = policy, accelerated or policy
        self._with_rows = with_rows and lru_cache(KEPT_SIZES)(with_rows)
        self._use(*self._own)
        self.has_memory = bool(policy.initial_memory(1))
        self._told: set[str] = set()
        self.reset()

    def _use(self, policy: Policy, accelerated: Callable[..., Decision]) -> None:
        self.policy = policy
        self.accelerated = accelerated
        self.spaces = policy.spaces
        self.decoder = ActionDecoder(policy.spaces)
        self.check = ValueCheck(policy.spaces.observation_leaves, checks_boxes=False)

    def _fit_rows(self, observations: Sequence[Any], masks: Sequence[Any] | None) -> None:
        own = self._own[0].spaces
        counts = counts_in_observations(own, observations, None if masks is None else masks[0])
        if not self._with_rows or counts == row_counts(self.spaces):
            return
        self._uninspected.clear()
        resized = None if counts == row_counts(own) else self._with_rows(counts)
        self._use(*((resized, resized) if resized else self._own))

    def reset(self, rows: Sequence[int] | np.ndarray | None = None) -> None:
        if rows is None:
            self._memory: Tensors = {}
            self._first = np.ones(0, bool)
            self._latest: dict[Any, Any] = {}
            self._inspected_memory: Tensors = {}
            self._uninspected: deque[tuple[Tensors, Tensor]] = deque(maxlen=RECALLED_STEPS)
        elif self._memory:
            self._first[as_array(rows) if len(rows) else []] = True

    def act(
        self, observations: Sequence[Any], rewards: Any, masks: Sequence[Any] | None, deterministic: bool
    ) -> list[Any]:
        """An action for each observation. `rewards` and `masks` are None if the caller gave none."""
        arrays = self._read(observations, masks)
        if not isinstance(rewards, float | None):
            rewards = self._read_rewards(rewards, len(observations))
        if self.has_memory:
            arrays |= self._episode_inputs(self._take_starts(len(observations)), rewards)
        inputs = self._on_device(arrays)
        decide = self.accelerated if len(observations) == 1 else self.policy
        with torch.inference_mode():
            decision = decide(inputs, self._memory, deterministic)
        self._memory = decision.memory
        if self.has_memory:
            self._uninspected.append((inputs, decision.actions))
        return self.decoder.each(decision.actions.cpu().numpy())

    @torch.inference_mode()
    def inspect(self, observations: Sequence[Any], rewards: Any, masks: Sequence[Any] | None) -> Readout:
        """What the policy would make of each observation if it came next, as sequences of one step."""
        rows = len(observations)
        arrays = self._read(observations, masks)
        if rewards is not None:
            rewards = self._read_rewards(rewards, rows)
        memory = self.policy.initial_memory(rows)
        first = np.ones(rows, bool)
        if self._memory and not self._first.all():
            if len(self._first) != 1:
                self._require_rows(rows)
            memory = {key: part.expand(rows, *part.shape[1:]) for key, part in self._whole_memory().items()}
            first = first & self._first
        if self.has_memory:
            arrays |= self._episode_inputs(first, rewards)
        inputs = {key: values[:, None] for key, values in self._on_device(arrays).items()}
        no_actions = torch.zeros(rows, 1, self.decoder.width, device=self.policy.device)
        return self.policy.inspect(inputs, memory, no_actions)

    def _whole_memory(self) -> Tensors:
        """Acting's memory, and beside it the critic's."""
        if self._uninspected:
            steps, actions = zip(*self._uninspected, strict=True)
            inputs = {key: torch.stack([step[key] for step in steps], 1) for key in steps[0] if key != MASK}
            memory = self._inspected_memory or self.policy.initial_memory(len(self._first))
            self._inspected_memory = self.policy.inspect(inputs, memory, torch.stack(actions, 1)).memory
            self._uninspected.clear()
        return self._inspected_memory | self._memory

    def _on_device(self, arrays: dict[str, np.ndarray]) -> Tensors:
        inputs = {key: torch.from_numpy(array) for key, array in arrays.items()}
        if (device := self.policy.device).type != "cpu":
            inputs = {key: tensor.to(device) for key, tensor in inputs.items()}
        return inputs

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            tell(message)

    def unpacked(self, observations: Sequence[Any], masks: Any) -> tuple[Sequence[Any], Any]:
        """PettingZoo gives the mask and the observation in one dict."""
        first, space = observations[0], self.spaces.observation
        if without_mask(first, {})[0] is first or (isinstance(space, Dict) and "action_mask" in space.spaces):
            return observations, masks
        plain, own_masks = zip(*(without_mask(one, {}) for one in observations), strict=True)
        return plain, own_masks if masks is None and self.spaces.masked else masks

    def _read(self, observations: Sequence[Any], masks: Sequence[Any] | None) -> dict[str, np.ndarray]:
        if not len(observations):
            raise UsageError("The batch holds no observation.")
        observations, masks = self.unpacked(observations, masks)
        if masks is None and self.spaces.masked and mask_in(observations[0]) is not None:
            masks = [mask_in(observation) for observation in observations]
        try:
            if self.spaces.row_sets:
                self._fit_rows(observations, masks)
            arrays = self.spaces.stack(observations, masks)
        except UsageError as error:
            raise UsageError(f"{error}{_likely_cause(observations[0], self.spaces)}") from None
        self.check(arrays)
        if masks is None and self.spaces.masked:
            self._tell_once("This model was trained with action masks and may choose illegal actions. Pass act a mask.")
        return arrays

    def _read_rewards(self, rewards: Any, rows: int) -> np.ndarray:
        given = as_array(rewards)
        if not holds_numbers(given) or (given.ndim and given.size not in (rows, rows * self.spaces.reward_size)):
            raise UsageError(
                f"The second argument is the last reward, a number for each observation, not {quoted(rewards)}. "
                "Pass a mask as mask=..., and nothing of the info."
            )
        return given

    def _require_rows(self, rows: int) -> None:
        if len(self._first) != rows:
            raise UsageError(f"The agent remembers {len(self._first)} episodes, not {rows}. Call reset() first.")

    def _take_starts(self, rows: int) -> np.ndarray:
        """Which rows start an episode at this step."""
        if not self._memory:
            self._memory = self.policy.initial_memory(rows)
            self._first = np.ones(rows, bool)
        self._require_rows(rows)
        first = self._first
        self._first = np.zeros(rows, bool)
        return first

    def _episode_inputs(self, first: np.ndarray, rewards: Any) -> dict[str, np.ndarray]:
        rows = len(first)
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
        self._latest = self.with_absent_agents(observations)
        actions = self.act(*self.rows_by_name(self._latest, rewards, masks), deterministic)
        by_name = dict(zip(self._latest, actions, strict=True))
        return {name: by_name[name] for name in observations}

    def with_absent_agents(self, observations: Mapping[Any, Any]) -> dict[Any, Any]:
        return {**self._latest, **observations} if self.has_memory else dict(observations)

    @staticmethod
    def rows_by_name(observations: Mapping[Any, Any], rewards: Any, masks: Any) -> tuple[Sequence[Any], Any, Any]:
        """Dicts of observations, rewards and masks as lists."""
        names = list(observations)
        plain, own_masks = zip(*(without_mask(observations[name], {}) for name in names), strict=True)
        chosen_masks = [masks.get(name) for name in names] if masks is not None and len(masks) else list(own_masks)
        is_masked = any(mask is not None for mask in chosen_masks)
        if hasattr(rewards, "keys"):  # A dict, or a pandas Series.
            rewards = [np.ravel(read_reward(rewards.get(name, 0.0)))[0] for name in names]
        return plain, rewards, chosen_masks if is_masked else None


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
