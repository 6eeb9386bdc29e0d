"""Whether a model was trained inside `VecNormalize`, and whether the statistics that lie beside it are its own."""

import math
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from zoo.errors import UsageError, printable, tell
from zoo_agents.imported.original import Original, Parts, parts_of, real_parts
from zoo_agents.imported.sources import Found
from zoo_agents.imported.statistics import Statistics, read_statistics

# Consecutive observations lie about this close together, and a normalised one is seldom so close to its original.
ONE_STEP = 0.15
ROUNDING = 1e-4
DRIFT = 0.25
"""Statistics from later in the same run leave at most this share of the gap between a raw and a seen observation."""
_FIND_STATISTICS = "Put its vecnormalize.pkl beside it"
_PERHAPS_NORMALISED = (
    "This model may have been trained inside VecNormalize, and no statistics came with it. If it was, it will play "
    f"badly. {_FIND_STATISTICS}, or a config.yml that says `normalize: false`, and import it again."
)


def _gap(seen: Parts, raw: Parts, statistics: Statistics) -> float:
    """How far a raw observation, once normalised, lies from the seen one, relative to that one's size."""
    gaps = []
    for key in seen.keys() & raw.keys():
        values = raw[key]
        try:
            if moments := statistics.observation.get(key):
                values = ((values - moments.mean) / moments.std).clip(-statistics.clip, statistics.clip)
            newest = seen[key][..., -values.shape[-1] :]  # Frames are stacked after normalising.
            gaps.append(np.linalg.norm(values - newest) / (np.linalg.norm(newest) + 1e-8))
        except (ValueError, IndexError):
            return math.inf
    return float(max(gaps, default=math.inf))


def _is_outside(observation: Parts, boxes: dict[str, Box]) -> bool:
    comparable = [(values, boxes[key]) for key, values in observation.items() if values.shape[1:] == boxes[key].shape]
    return any(((values < box.low - 1e-3) | (values > box.high + 1e-3)).any() for values, box in comparable)


def _was_normalised(original: Original) -> str:
    """One of no, perhaps, yes and unknown."""
    seen, raw, is_off_policy = original.last_observation
    if raw is None:
        return "unknown" if seen is None else "no"
    if not seen or (is_off_policy and _gap(seen, raw, Statistics({})) <= ONE_STEP):
        return "unknown"
    boxes = parts_of(original.observation)
    return "yes" if _is_outside(seen, boxes) and not _is_outside(raw, boxes) else "perhaps"


def _own_statistics(foreign: Found, name: str, original: Original, is_recorded: bool) -> Statistics | None:
    """Those in the file `name`, or None if the model shows that it had none."""
    files = foreign.files
    statistics = read_statistics(foreign.folder / name)
    if files.has_named_statistics or (is_recorded and files.is_only_model):
        return statistics
    seen, raw, is_off_policy = original.last_observation
    if not is_off_policy:
        raw = real_parts(statistics.last_raw, original.observation)
    could_be_own = True
    if seen and raw:
        gap = _gap(seen, raw, statistics)
        if gap <= ROUNDING:
            return statistics
        if is_off_policy:  # On policy, the file's last observation may simply be a later one.
            could_be_own = gap <= DRIFT * _gap(seen, raw, Statistics({}))
    if could_be_own and files.is_only_model:
        tell(f"Only its place says that {printable(name)} is this model's. If it is not, move it away.")
        return statistics
    if not could_be_own and _was_normalised(original) == "unknown":
        return None
    raise UsageError(
        f"{printable(name)} seems to hold another model's VecNormalize statistics. If they are this one's, rename it "
        f"{printable(Path(files.model).stem)}_vecnormalize.pkl. If they are not, move it away."
    )


def statistics_for(foreign: Found, original: Original, recorded: bool | None) -> tuple[Statistics, str | None]:
    """The statistics, and what the user must be told whenever the model is loaded.

    `recorded` is whether a config.yml says that observations were normalised, or None without one.
    """
    was_normalised = _was_normalised(original)
    if name := foreign.files.statistics:
        may_need_them = recorded or was_normalised != "no"
        if may_need_them and (statistics := _own_statistics(foreign, name, original, bool(recorded))):
            if not statistics.observation.keys() <= parts_of(original.observation).keys():
                raise UsageError(f"{printable(name)} holds the statistics of another model's observations.")
            return statistics, None
        tell(f"{printable(name)} is left out, since this model was not trained inside VecNormalize.")
        return Statistics({}), None
    if recorded or (recorded is None and was_normalised == "yes"):
        raise UsageError(
            f"{printable(foreign.name)} was trained on normalised observations, and would play badly without the "
            f"statistics of VecNormalize, which are missing. {_FIND_STATISTICS}."
        )
    # The zip's strong sign outweighs a config.yml that denies it, and its weak one does not.
    is_doubtful = was_normalised == ("perhaps" if recorded is None else "yes")
    return Statistics({}), _PERHAPS_NORMALISED if is_doubtful else None
