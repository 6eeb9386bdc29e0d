"""The statistics that `VecNormalize` saves in a pickle of its own."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.base.untrusted import as_damage, read_file
from zoo.errors import UsageError, quoted
from zoo.spaces.spaces import MAX_ELEMENTS
from zoo_agents.imported.pickles import Record, as_array, as_dict, as_number, class_name, read_pickle
from zoo_agents.imported.sources import MAX_PICKLE_BYTES

DEFAULT_CLIP, DEFAULT_EPSILON = 10.0, 1e-8


class Moments(NamedTuple):
    mean: np.ndarray
    std: np.ndarray


class Statistics(NamedTuple):
    observation: dict[str, Moments]
    """For each part that was normalised."""
    clip: float = DEFAULT_CLIP
    return_std: float = 1.0
    scaled_rewards: bool = False
    last_raw: Any = None
    """The last observation that it normalised, still pickled."""


def _moments(record: Any, epsilon: float) -> Moments:
    state = as_dict(record)
    mean, variance = as_array(state["mean"]).astype(float), as_array(state["var"]).astype(float) + epsilon
    if mean.shape != variance.shape or not (np.isfinite(mean) & np.isfinite(variance) & (variance > 0)).all():
        raise ValueError("its means and variances are not usable")
    return Moments(mean, np.sqrt(variance))


def _observation_moments(state: dict[str, Any], epsilon: float) -> dict[str, Moments]:
    if not state["norm_obs"]:
        return {}
    running = state["obs_rms"]
    if isinstance(running, Record) and not running.entries:
        return {"": _moments(running, epsilon)}
    by_key = as_dict(running)
    moments = {}
    allowance = MAX_ELEMENTS
    for key in state.get("norm_obs_keys") or by_key:
        moments[key] = _moments(by_key[key], epsilon)
        allowance -= max(1, moments[key].mean.size)
        if allowance < 0:
            raise ValueError(f"it holds over {MAX_ELEMENTS:,} means")
    return moments


def read_statistics(path: Path) -> Statistics:
    with as_damage(path, "the statistics of VecNormalize"):
        record = read_pickle(read_file(path, MAX_PICKLE_BYTES))
        name = class_name(record)
        if name.endswith(".RunningMeanStd"):  # The earliest form, obs_rms.pkl.
            return Statistics({"": _moments(record, DEFAULT_EPSILON)})
        if not name.endswith(".VecNormalize"):
            raise UsageError(f"{path} holds {quoted(name)}, not the statistics of VecNormalize. Nothing was run.")
        state = as_dict(record)
        epsilon = as_number(state["epsilon"])
        clip = float(as_array(state["clip_obs"]))
        if not clip > 0:
            raise ValueError("its clip_obs is not positive")
        return_std = float(_moments(state["ret_rms"], epsilon).std)
        moments = _observation_moments(state, epsilon)
        return Statistics(moments, clip, return_std, bool(state["norm_reward"]), state.get("old_obs"))
