"""Episodes on disk, as Minari datasets. A dataset is named by its Minari id or by its folder."""

import os
import re
import tempfile
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.base.files import read_json, slug, writing
from zoo.collect.demonstrations import field_of
from zoo.collect.trajectory import Trajectory
from zoo.envs.privacy import AnyWords, is_harmless, is_secret_number
from zoo.errors import UsageError, first_line, import_extra, quoted, tell
from zoo.models.origin import IN_MEMORY
from zoo.spaces.masks import flat_mask

_ID = re.compile(r"(\w[-\w]+/)*[-\w]+-v\d+")
DATA = "data"
METADATA = "metadata.json"


def _minari() -> Any:
    import_extra("h5py", "minari", "A dataset")
    return import_extra("minari", "minari", "A dataset")


def _is_id(name: Path | str) -> bool:
    return isinstance(name, str) and _ID.fullmatch(name) is not None


def _minari_folder(dataset_id: str) -> Path:
    return _minari().storage.get_dataset_path(dataset_id)


def new_folder(name: Path | str) -> Path:
    """Where a dataset of this name would go: in Minari's own folder for an id, and otherwise at that path."""
    _minari()
    folder = _minari_folder(str(name)) if _is_id(name) else Path(name).expanduser()
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise UsageError(f"{folder} already exists, and a dataset would overwrite it. Choose another name.")
    return folder


def _dataset_id(name: Path | str, folder: Path) -> str:
    if _is_id(name):
        return str(name)
    own_name = folder.resolve().name
    return own_name if _is_id(own_name) else f"{slug(own_name)}-v0"


def _info_column(name: str, values: Sequence[Any], known_words: Container[str]) -> Any:
    """One key's values as Minari stores them, or None if it cannot or they may be private.

    A number that some steps lack is NaN there.
    """
    given = [value for value in values if value is not None]
    if all(isinstance(value, Mapping) for value in given):
        return _info_columns([value or {} for value in values], known_words) or None
    if all(isinstance(value, str) for value in given):
        words = AnyWords() if name == "agent" else known_words  # It says whose episode this is.
        return [value or "" for value in values] if is_harmless(name, [*set(given)], words) else None
    try:
        column = np.stack(given)
    except (TypeError, ValueError, RuntimeError):
        return None
    if column.dtype.kind not in "biuf" or not column.size or is_secret_number(name, np.abs(column).max()):
        return None
    if len(given) == len(values):
        return column
    padded = np.full((len(values), *column.shape[1:]), np.nan)
    padded[[value is not None for value in values]] = column
    return padded


def _info_columns(infos: Sequence[Mapping[Any, Any]], known_words: Container[str]) -> dict[str, Any]:
    keys = dict.fromkeys(key for info in infos for key in info if key not in ("", "."))
    columns = {str(key): _info_column(str(key), [info.get(key) for info in infos], known_words) for key in keys}
    return {key: column for key, column in columns.items() if column is not None}


def _with_flat_mask(info: Mapping[str, Any], episode: Trajectory) -> Mapping[str, Any]:
    """A mask in parts of unequal sizes is no array."""
    if info.get("action_mask") is None:
        return info
    return {**info, "action_mask": flat_mask(info["action_mask"], episode.action_space)}


def _buffers(episodes: Sequence[Trajectory]) -> Iterable[Any]:
    from minari.data_collector import EpisodeBuffer

    left_out: set[str] = set()
    for episode in episodes:
        infos = _info_columns([_with_flat_mask(info, episode) for info in episode.infos], episode.known_words)
        left_out |= {str(key) for info in episode.infos for key in info} - infos.keys()
        yield EpisodeBuffer(
            seed=episode.seed,
            observations=episode.observations,
            actions=episode.actions,
            rewards=episode.rewards,
            terminations=episode.terminations,
            truncations=episode.truncations,
            infos=infos,
        )
    if left_out:
        tell(f"These infos may be private, or are not arrays of one shape, so they are left out: {sorted(left_out)}.")


def _write(episodes: Sequence[Trajectory], data: Path, metadata: dict[str, Any]) -> None:
    from minari.dataset.minari_storage import MinariStorage

    first = episodes[0]
    try:
        # JPEG would change the pictures, and a clone would then learn from others than it will see.
        storage = MinariStorage.new(
            data, first.observation_space, first.action_space, first.env_spec, jpeg_encoding=False
        )
    except NotImplementedError as error:
        raise UsageError(f"Minari cannot store this environment's spaces ({first_line(error)}).") from error
    storage.update_metadata(metadata)
    storage.update_episodes(_buffers(episodes))


def save_dataset(episodes: Iterable[Trajectory], name: Path | str, *, algorithm: str = "") -> Path:
    """Write episodes as a new Minari dataset, and give its folder.

    Args:
        episodes: Some or all of what `rollouts` returned.
        name: A Minari id such as `lander/expert-v0`, which `minari.load_dataset` then takes, or else a folder.
        algorithm: What played them, for the dataset's description.
    """
    episodes = list(episodes)
    if not episodes or not all(isinstance(episode, Trajectory) for episode in episodes):
        raise UsageError("A dataset needs at least one episode, and all must come from zoo.rollouts.")
    spaces = [(episode.observation_space, episode.action_space) for episode in episodes]
    if any(pair != spaces[0] for pair in spaces):
        raise UsageError("The episodes of a dataset must all have the same spaces.")
    folder = new_folder(name)
    metadata = {"dataset_id": _dataset_id(name, folder), "minari_version": _minari().__version__}
    if algorithm:
        metadata["algorithm_name"] = algorithm
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        # The dataset appears only when it is whole.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            _write(episodes, Path(scratch, DATA).absolute(), metadata)  # Minari mishandles a relative path.
            folder.mkdir(exist_ok=True)
            os.rename(Path(scratch, DATA), folder / DATA)
    return folder


def _data_folder(name: Path | str) -> Path:
    path = Path(name).expanduser()
    candidates = [path / DATA, path]
    if _is_id(name):
        candidates.append(_minari_folder(str(name)) / DATA)
    for folder in candidates:
        if (folder / METADATA).is_file():
            return folder
    hint = "`minari download` fetches a published one." if _is_id(name) else "`zoo collect` makes one."
    raise UsageError(f"There is no Minari dataset {quoted(str(name))}. {hint}")


class Dataset(NamedTuple):
    episodes: list[Any]
    name: str
    spaces: tuple[Any, Any] = (None, None)
    """Of the observation and the action, if it says."""


def _as_dataset(holder: Any, name: str) -> Dataset:
    episodes = list(holder)
    source = holder if hasattr(holder, "action_space") or not episodes else episodes[0]
    return Dataset(episodes, name, (field_of(source, "observation_space"), field_of(source, "action_space")))


def read_dataset(name: Path | str) -> Dataset:
    """Its episodes are as Minari gives them."""
    minari = _minari()
    data = _data_folder(name)
    if not {"observation_space", "action_space"} <= read_json(data / METADATA).keys():
        raise UsageError(
            f"{data / METADATA} names no spaces, so Minari would run the code that it names to find them. "
            "If you trust it, open it with Minari in Python and pass that to imitate."
        )
    try:
        return _as_dataset(minari.MinariDataset(data), str(name))
    except Exception as error:  # Minari, h5py and pyarrow each raise their own.
        raise UsageError(f"Minari cannot read the dataset in {data} ({first_line(error)}).") from error


def episodes_in(given: Any) -> Dataset:
    """Whatever `imitate` was given."""
    if isinstance(given, Path | str):
        return read_dataset(given)
    if field_of(given, "actions") is not None:
        return _as_dataset([given], IN_MEMORY)
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise UsageError(f"Demonstrations are a list of episodes, a Minari dataset or its name, not {quoted(given)}.")
    return _as_dataset(given, str(getattr(given, "id", IN_MEMORY)))
