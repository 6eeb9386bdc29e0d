"""The `data` of a Stable-Baselines3 zip: JSON in which anything unusual is a pickle."""

import base64
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space

from zoo.errors import UsageError, quoted
from zoo.spaces.spaces import MAX_ELEMENTS, MAX_LEAVES
from zoo_agents.imported.original import LastObservation, Parts, real_parts
from zoo_agents.imported.pickles import as_array, as_dict, as_number, class_name, read_pickle

_PICKLED = ":serialized:"
_POLICIES = {
    "stable_baselines3.common": r"(MultiInput)?ActorCritic(Cnn)?Policy",
    "stable_baselines3.ppo": r"PPOPolicy|CnnPolicy",  # Before version 0.7.
    "stable_baselines3.dqn": r"(DQN|Cnn|MultiInput)Policy",
    "stable_baselines3.sac": r"(SAC|Cnn|MultiInput)Policy",
    "stable_baselines3.td3": r"(TD3|Cnn|MultiInput)Policy",
    "sb3_contrib.common.maskable": r"Maskable(MultiInput)?ActorCritic(Cnn)?Policy",
    "sb3_contrib.qrdqn": r"(QRDQN|Cnn|MultiInput)Policy",
    "sb3_contrib.tqc": r"(TQC|Cnn|MultiInput)Policy",
    "sb3_contrib.ars": r"ARS(Linear)?Policy",
}
_EXTRACTORS = re.compile(r"stable_baselines3\.common\.\w+\.(FlattenExtractor|NatureCNN|CombinedExtractor)")
_SUPPORTED = (
    "PPO, MaskablePPO, A2C, TRPO, DQN, QR-DQN, SAC, TQC, TD3, DDPG and ARS, with their own MLP, CNN and Dict policies"
)


def unsupported(what: str) -> UsageError:
    return UsageError(f"This model uses {what}, which cannot be imported. What can: {_SUPPORTED}.")


class Data:
    def __init__(self, text: bytes) -> None:
        self._fields = as_dict(json.loads(text))

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def get(self, key: str) -> Any:
        """Only pickles that are asked for are read. The readable copies beside them are rounded, so they are not."""
        value = self._fields.get(key)
        if isinstance(value, dict) and _PICKLED in value:
            return read_pickle(base64.b64decode(value[_PICKLED]))
        return value

    def number(self, key: str) -> float | None:
        """None if it is missing or is something else, such as a schedule."""
        with suppress(ValueError, TypeError, LookupError, OverflowError):
            return as_number(self.get(key))
        return None

    def algorithm(self) -> str:
        """A2C, PPO and TRPO share a policy class, and so do TD3 and DDPG, so go by their settings."""
        name = class_name(self.get("policy_class"))
        package, _, policy = name.partition(".policies.")
        if not re.fullmatch(_POLICIES.get(package, "(?!)"), policy):
            raise unsupported(f"the policy {quoted(name)}")
        if "model_class" in self:
            raise unsupported("the HER class of Stable-Baselines3 1.0")
        family = package.split(".")[1]
        if family in ("common", "ppo"):
            return "trpo" if "cg_max_steps" in self else "ppo" if "n_epochs" in self else "a2c"
        if family == "td3" and self.number("policy_delay") == 1 and self.number("target_noise_clip") == 0:
            return "ddpg"
        return family

    def is_masked(self) -> bool:
        return ".maskable." in class_name(self.get("policy_class"))

    def policy_options(self) -> dict[str, Any]:
        options = as_dict(self.get("policy_kwargs") or {})
        if extractor := options.get("features_extractor_class"):
            name = class_name(extractor)
            if not _EXTRACTORS.fullmatch(name):
                raise unsupported(f"the custom features extractor {quoted(name)}")
        if options.get("sde_net_arch") is not None:
            raise unsupported("sde_net_arch")
        return options

    def space(self, key: str) -> Space[Any]:
        record = self.get(key)
        if _kind(record) != "Dict" or key != "observation_space":
            return _array_space(record, MAX_ELEMENTS)
        parts = as_dict(as_dict(record)["spaces"])
        if len(parts) > MAX_LEAVES or not all(isinstance(name, str) and name for name in parts):
            raise ValueError("its Dict has too many keys, or some that are not text")
        spaces = []
        allowance = MAX_ELEMENTS
        for name, part in parts.items():
            spaces.append((name, _array_space(part, allowance)))
            allowance -= int(np.prod(spaces[-1][1].shape or 1))
        return Dict(spaces)

    def last_observation(self, space: Space[Any]) -> LastObservation:
        def read(key: str) -> Parts | None:
            observation = self.get(key)
            return None if observation is None else real_parts(observation, space)

        return LastObservation(read("_last_obs"), read("_last_original_obs"), is_off_policy="buffer_size" in self)


def _kind(record: Any) -> str:
    name = class_name(record)
    if not re.fullmatch(r"gym(nasium)?\.spaces\.\w+\.\w+", name):
        raise unsupported(f"the space {quoted(name)}")
    return record.short_name


def _array_space(record: Any, allowance: int) -> Space[Any]:
    kind = _kind(record)
    if kind not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        raise unsupported(f"a {quoted(kind)} space")
    state = as_dict(record)
    if as_array(state.get("start", 0)).any():
        raise unsupported(f"a {kind} space whose start is not 0 (Stable-Baselines3 ignores it)")
    first = as_array(state[{"Box": "low", "MultiDiscrete": "nvec"}.get(kind, "n")])
    size = first.size if kind == "Box" else first.prod(dtype=float) if kind == "MultiBinary" else first.sum(dtype=float)
    if not 0 < size <= allowance:
        raise ValueError(f"a space must hold from 1 to {MAX_ELEMENTS:,} numbers")
    if kind == "Box":
        return Box(first, as_array(state["high"]).astype(first.dtype), dtype=first.dtype.type)
    if kind == "MultiDiscrete":
        return MultiDiscrete(first)
    return Discrete(first.item()) if kind == "Discrete" else MultiBinary(first.tolist())
