"""What `zoo.load` gives for a model from another library."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from zoo.envs.wrappers.sb3 import is_picture
from zoo.errors import UsageError
from zoo.models.importers.original import parts_of
from zoo.models.importers.policy import ImportedPolicy
from zoo.models.importers.settings import ImportedSettings
from zoo.models.model import Model
from zoo.registry import agent_names, agent_spec


class ImportedModel(Model[ImportedSettings, ImportedPolicy]):
    """It acts, and takes pictures with their channels first or last, as Stable-Baselines3's `predict` does."""

    policy_class = ImportedPolicy
    training_parts = ()

    def _in_own_layout(self, observations: Any) -> Any:
        parts = parts_of(self.spaces.observation)
        if isinstance(observations, list) and any(map(is_picture, parts.values())):
            return [self._in_own_layout(observation) for observation in observations]
        if isinstance(observations, Mapping):
            return {key: _transposed_to(parts.get(key), value) for key, value in observations.items()}
        return _transposed_to(parts.get(""), observations)

    def act(self, observation: Any, reward: Any = None, mask: Any = None, *, deterministic: bool | None = None) -> Any:
        return super().act(self._in_own_layout(observation), reward, mask, deterministic=deterministic)

    def act_batch(
        self, observations: Any, rewards: Any = None, masks: Any = None, *, deterministic: bool | None = None
    ) -> Any:
        return super().act_batch(self._in_own_layout(observations), rewards, masks, deterministic=deterministic)

    def inspect(self, observation: Any, reward: Any = None, mask: Any = None) -> Any:
        return super().inspect(self._in_own_layout(observation), reward, mask)

    def how_to_continue(self) -> str:
        algorithm = self.settings.algorithm
        for name in agent_names():
            if algorithm in agent_spec(name).continues:
                return f"To train it further: zoo train {name} ENV --from MODEL, or zoo.make(..., start_from=MODEL)."
        return f"No agent here can train a model of {algorithm} further."

    def train(self, *args: Any, **keywords: Any) -> NoReturn:
        raise UsageError(f"An imported model only acts. {self.how_to_continue()}")

    imitate = train


def _transposed_to(space: Any, values: Any) -> Any:
    if not isinstance(values, np.ndarray) or values.ndim < 3 or values.shape[-3:] == getattr(space, "shape", None):
        return values
    layouts = [np.moveaxis(values, -3, -1), np.moveaxis(values, -1, -3)] if is_picture(space) else []
    return next((layout for layout in layouts if layout.shape[-3:] == space.shape), values)
