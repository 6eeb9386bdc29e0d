"""What `zoo.load` gives for a model from another library."""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn

import numpy as np

from zoo.envs.wrappers.sb3 import is_picture
from zoo.errors import UsageError, tell
from zoo.models.model import Model
from zoo.nn.imported import ImportedNetworks
from zoo.registry import AgentSpec, agent_names, agent_spec
from zoo.settings import declared, typed
from zoo_agents.imported.original import parts_of
from zoo_agents.imported.policy import ImportedPolicy
from zoo_agents.imported.settings import ImportedSettings

SMALLEST_TEMPERATURE = 1e-6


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

    def continued_settings(
        self, name: str, spec: AgentSpec, given: Mapping[str, Any], parts: Collection[str]
    ) -> dict[str, Any]:
        """The settings that go over the agent's preset. Those that shape the network are not the user's to change."""
        old = self.settings
        if old.algorithm not in spec.continues:
            raise UsageError(f"{name} cannot start from a model of {old.algorithm}. {self.how_to_continue()}")
        if "encoder" in parts:
            raise UsageError(
                "An imported model keeps its own way of reading observations, so it cannot take an encoder."
            )
        if old.squash and "mean_clip" not in declared(spec.settings):
            raise UsageError(f"{name} cannot start from a model that was trained with squash_output.")
        fixed = {
            "encoding": "imported", "picture_features": old.picture_features, "hidden": old.hidden,
            "activation": old.activation, "mean_clip": old.mean_clip, "duelling": False, "core": "none",
            "head": "gaussian", "critic": "mse", "critic_only": (), "frame_stack": 1, "pixels": False, "crossq": False,
            "shared_trunk": False,
        }  # fmt: skip
        if old.critics:
            fixed["critic_hidden"] = old.critic_hidden
        inherited = {
            "gamma": old.gamma, "gae_lambda": old.gae_lambda, "learning_rate": old.learning_rate,
            "entropy": old.entropy, "initial_temperature": max(old.entropy * old.value_scale, SMALLEST_TEMPERATURE),
            "action_repeat": 1, "curiosity": 0, "scouting": 0,
            "masks": old.masks, "normalise_values": False,  # The critic keeps the units that it came with.
        }  # fmt: skip
        known = declared(spec.settings)
        for key in given.keys() & fixed.keys():
            value = given[key]
            if key == "critic_hidden":
                value = value or old.hidden  # Empty means the actor's widths.
            if value != fixed[key]:
                raise UsageError(
                    f"This model has {key}={typed(fixed[key])}, and that shapes its network, so it must stay."
                )
        if old.noise == "gsde":
            tell("This model explored with gSDE. From here on it explores with Gaussian noise of about the same size.")
        return {key: value for key, value in (inherited | fixed).items() if key in known} | dict(given)

    def networks(self) -> ImportedNetworks:
        policy, noise = self.policy, self.settings.noise
        return ImportedNetworks(
            policy.actor,
            list(policy.critics),
            self.settings.value_scale,
            log_std=policy.typical_log_std() if noise in ("fixed", "gsde") else None,
            log_std_output=policy.log_std_output if noise == "output" else None,
        )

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
