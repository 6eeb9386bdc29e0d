"""Talking to a vector environment: Gymnasium's, or a simulator in Isaac's style that only resembles one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gymnasium.spaces import Dict, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from zoo.envs.objects import accepts, innermost, simulator_of
from zoo.envs.wrappers.copying import CopyLastStep
from zoo.envs.wrappers.old_gym import gymnasium_space, is_pair_with_info
from zoo.errors import UsageError
from zoo.spaces.arrays import as_rows
from zoo.spaces.masks import mask_in

_OBSERVATION_KEYS = ("obs", "policy")


def vector_spaces(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of one of its environments."""

    def single(name: str) -> Any:
        for owner, attribute in ((env, f"single_{name}"), (innermost(env), f"single_{name}"), (env, name)):
            if (space := getattr(owner, attribute, None)) is not None:
                return gymnasium_space(space)
        raise UsageError(f"The vector environment has no single_{name}.")

    return single("observation_space"), single("action_space")


def autoreset_mode(env: Any) -> AutoresetMode | None:
    """Older Gymnasium shares one `metadata` between vectors, so theirs counts only if a wrapper has replaced it."""
    vector = innermost(env)
    metadata = getattr(env, "metadata", {})
    if isinstance(vector, SyncVectorEnv | AsyncVectorEnv) and metadata is vector.metadata:
        return vector.autoreset_mode
    declared = metadata.get("autoreset_mode")
    return None if declared is None else AutoresetMode(declared)


def stepper(env: Any) -> Callable[[Any], Any]:
    """Its `step`. A same-step SyncVectorEnv resets without copying the final observation, which may be overwritten."""
    vector = innermost(env)
    if not isinstance(vector, SyncVectorEnv) or vector.autoreset_mode != AutoresetMode.SAME_STEP:
        return env.step
    own = vector.envs
    copying: list[Any] = [CopyLastStep(one) for one in own]

    def step(actions: Any) -> Any:
        vector.envs = copying
        try:
            return env.step(actions)
        finally:
            vector.envs = own  # The vector is the user's.

    return step


def plain_observations(observations: Any, space: Any) -> Any:
    """Isaac's environments put a Box observation in a dict."""
    if isinstance(observations, Mapping) and not isinstance(space, Dict):
        return next((observations[key] for key in _OBSERVATION_KEYS if key in observations), observations)
    return observations if isinstance(space, Dict) else as_rows(observations)


def reset_vector(env: Any, seed: int) -> tuple[Any, Mapping[str, Any]]:
    if accepts(env.reset, "seed"):
        result = env.reset(seed=seed)
    else:
        if callable(getattr(env, "seed", None)):
            env.seed(seed)
        result = env.reset()
    space = vector_spaces(env)[0]
    is_pair = is_pair_with_info(result, space) or (isinstance(result, tuple) and not isinstance(space, Tuple))
    observations, info = result if is_pair else (result, None)
    return plain_observations(observations, space), info if isinstance(info, dict) else {}


def require_separate_copies(env: Any) -> None:
    copies = getattr(innermost(env), "envs", ())
    if isinstance(copies, list) and len({id(simulator_of(one)) for one in copies}) < len(copies):
        raise UsageError("The vector holds the same environment object several times. Make a new one for each copy.")


def mask_getter(env: Any, observations: Any, info: Mapping[str, Any]) -> Callable[[Any, Any], Sequence[Any]] | None:
    """A function from a step's observations and info to each environment's mask. None if there are no masks."""
    simulator = innermost(env)
    if mask_in(info) is not None:
        return lambda observations, info: _masks_in_info(info, simulator.num_envs)
    if mask_in(observations) is not None:
        return lambda observations, info: mask_in(observations)
    owner = env if hasattr(env, "action_masks") else simulator
    if hasattr(owner, "action_masks"):
        return lambda observations, info: owner.action_masks()
    if isinstance(simulator, SyncVectorEnv | AsyncVectorEnv) and all(
        simulator.call("has_wrapper_attr", "action_masks")
    ):
        return lambda observations, info: simulator.call("action_masks")
    return None


def _masks_in_info(info: Mapping[str, Any], size: int) -> Sequence[Any]:
    masks = mask_in(info)
    is_given = info.get("_action_mask")  # Gymnasium fills in zeros for the environments that gave none.
    if masks is None:
        return [None] * size
    if isinstance(masks, Mapping):
        masks = [{key: part[row] for key, part in masks.items() if not key.startswith("_")} for row in range(size)]
    if is_given is None or is_given.all():
        return masks
    return [mask if given else None for mask, given in zip(masks, is_given, strict=True)]
