"""Which files of a folder or a Hub repository make up another library's model."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from zoo.base.untrusted import MAX_TEXT_BYTES
from zoo.errors import UsageError, quoted
from zoo.models.folder import CONFIG, WEIGHTS
from zoo.models.foreign import PUBLIC
from zoo.models.origin import LOCAL_MODEL, PRIVATE_MODEL
from zoo.registry import Foreign

MAX_PICKLE_BYTES = 128 << 20
MAX_WEIGHTS_BYTES = 1 << 30
MAX_ZIP_BYTES = 4 << 30
TABLE = "q-learning.pkl"
DATA, POLICY, VERSION = "data", "policy.pth", "_stable_baselines3_version"
VARIABLES = ("pytorch_variables.pth", "tensors.pth")
MEMBERS = {DATA: MAX_PICKLE_BYTES, **dict.fromkeys([VERSION, *VARIABLES], MAX_TEXT_BYTES), POLICY: MAX_WEIGHTS_BYTES}
"""The members of a zip that are read, and the most bytes that each may hold."""
MOST_FILES = 10_000
_ENDINGS = {".zip": MAX_ZIP_BYTES, ".pkl": MAX_PICKLE_BYTES}
_STATISTICS = ("vecnormalize.pkl", "vec_normalize.pkl", "obs_rms.pkl")
_LICENCES = ("LICENSE", "LICENSE.md", "LICENSE.txt", "LICENCE")
_NOT_A_MODEL = re.compile(r"train_eval_metrics\.zip|\._.*")
_IN_HUB_CACHE = re.compile(r".*/models--(?P<user>[^/]+)--(?P<name>[^/]+)/snapshots/(?P<commit>[0-9a-f]{40})")
_SNAPSHOT = re.compile(r"best_model\.zip|.*_\d+_steps\.zip")


class Files(NamedTuple):
    """Names inside the folder. All but the model may be missing."""

    model: str
    statistics: str | None
    arguments: str | None
    hyperparameters: str | None
    env_arguments: str | None
    card: str | None
    licence: str | None
    has_named_statistics: bool
    """Whether they, or their folder, are named after the model."""
    is_only_model: bool
    """Its own checkpoints apart."""


@dataclass(frozen=True)
class Found(Foreign):
    folder: Path
    files: Files
    repo: str | None = None
    """Its name on the Hub, if that is public."""

    def convert(self, device: str, **own: Any) -> Any:
        from zoo_agents.imported.convert import convert

        return convert(self, device, **own)


def names_in(folder: Path) -> list[str]:
    """A folder's files and those one level down, where RL Zoo's logs keep the settings."""
    entries = list(islice(folder.iterdir(), MOST_FILES))
    names = [entry.name for entry in entries if not entry.is_dir()]
    for inner in (entry for entry in entries if entry.is_dir()):
        wanted = ("args.yml", "config.yml", "env_kwargs.yml", DATA, POLICY, *_STATISTICS)
        # Unlike Path.is_file, this passes over a neighbour that we may not look into.
        names += [f"{inner.name}/{name}" for name in wanted if os.path.isfile(inner / name)]
    if not models_among(names):
        names += [path.relative_to(folder).as_posix() for path in islice(folder.glob("*/*.zip"), MOST_FILES)]
    return sorted(names)


def models_among(names: Collection[str]) -> list[str]:
    """The files, or unpacked zips, that may be the model. A final model is preferred to its checkpoints."""
    paths = [PurePosixPath(name) for name in names]
    zips = [path for path in paths if path.suffix.lower() == ".zip" and not _NOT_A_MODEL.fullmatch(path.name)]
    final = [path for path in zips if not _SNAPSHOT.fullmatch(path.name)]
    best = [path for path in zips if path.name == "best_model.zip"]
    tables = [path for path in paths if path.name == TABLE]
    unpacked = [path.parent for path in paths if path.name == POLICY and str(path.with_name(DATA)) in names]
    return [str(path) for path in final or best or zips or tables or unpacked]


def _only_model(names: Collection[str], where: str) -> str:
    models = models_among(names)
    if len(models) > 1:
        # On the Hub the model is usually named after its repository.
        models = [name for name in models if PurePosixPath(name).stem == PurePosixPath(where).name] or models
    if len(models) != 1:
        raise UsageError(
            f"{where} holds {len(models)} models, {quoted(models)}. "
            "Give the path of one, after `hf download` if it is on the Hub."
        )
    return models[0]


def _is_named_after(statistics: PurePosixPath, model: PurePosixPath) -> bool:
    """As in `MODEL_vecnormalize.pkl`, or RL Zoo's `MODEL/vecnormalize.pkl`."""
    rest = re.sub(r"[_.-]?vec_?normali[sz]e", "", statistics.stem, flags=re.I).strip("_.-")
    return (rest or statistics.parent.name) == model.stem


def _statistics(model: PurePosixPath, names: Collection[str], folders: list[PurePosixPath]) -> PurePosixPath | None:
    """Those named after the model come first, then those under a usual name, then the only ones there are."""
    nearby = [path for path in map(PurePosixPath, names) if path.parent in folders and not path.name.startswith("._")]
    found = [path for path in nearby if path.suffix == ".pkl" and re.search("vec|norm|rms|stats", path.name, re.I)]
    own = [path for path in found if _is_named_after(path, model)]
    usual = [folder / name for folder in folders for name in _STATISTICS if folder / name in found]
    only = found if len(found) == 1 and len(models_among(names)) == 1 else []
    return next(iter(own + usual + only), None)


def choose_files(names: Collection[str], where: str, model: str | None = None) -> Files:
    path = PurePosixPath(model or _only_model(names, where))
    logs = [name.parent for name in map(PurePosixPath, names) if name.name == "args.yml"]
    # RL Zoo's logs hold ENV.zip, and its settings in the folder ENV.
    own_logs = [folder for folder in logs if folder.name == path.stem or _SNAPSHOT.fullmatch(path.name)]
    folders = [*own_logs[:1], path.parent, PurePosixPath()]

    def first(*wanted: str) -> str | None:
        return next((str(folder / name) for folder in folders for name in wanted if str(folder / name) in names), None)

    statistics = _statistics(path, names, folders)
    finals = {name for name in [str(path), *models_among(names)] if not _SNAPSHOT.fullmatch(PurePosixPath(name).name)}
    return Files(
        model=str(path),
        statistics=str(statistics) if statistics else None,
        has_named_statistics=statistics is not None and _is_named_after(statistics, path),
        is_only_model=len(finals) <= 1,
        arguments=first("args.yml"),
        hyperparameters=first("config.yml"),
        env_arguments=first("env_kwargs.yml"),
        card="README.md" if "README.md" in names else None,
        licence=next((name for name in _LICENCES if name in names), None),
    )


def wanted_files(names: Collection[str], repo: str) -> dict[str, int]:
    """The most bytes that each file may hold. The weights come last, so a download that has them is whole."""
    if not models_among(names):
        return {}
    files = choose_files(names, repo)
    beside = (files.statistics, files.arguments, files.hyperparameters, files.env_arguments, files.card, files.licence)
    limits = {name: MAX_PICKLE_BYTES if name == files.statistics else MAX_TEXT_BYTES for name in beside if name}
    model = PurePosixPath(files.model)
    if model.suffix.lower() in _ENDINGS:
        return limits | {files.model: _ENDINGS[model.suffix.lower()]}
    return limits | {str(model / name): limit for name, limit in MEMBERS.items() if str(model / name) in names}


def starts_as_zip(path: Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4) == b"PK\x03\x04"
    return False


def _is_oddly_named(path: Path) -> bool:
    """Stable-Baselines3 adds .zip only to a name without a dot. Torch's own files are zips too."""
    return path.suffix.lower() not in (".pt", ".pth", ".bin") and starts_as_zip(path)


def find_model(path: Path) -> Found | None:
    """The model of another library that a file is, or that a folder holds."""
    path = path.expanduser()
    try:
        if not path.is_dir():
            is_model = path.is_file() and (path.suffix.lower() in _ENDINGS or _is_oddly_named(path))
            folder, model = path.parent, path.name
        else:
            is_model = not ((path / CONFIG).exists() and (path / WEIGHTS).exists())
            folder, model = path, None
        names = names_in(folder) if is_model else []
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if not is_model or not (model or models_among(names)):
        return None
    if cached := _IN_HUB_CACHE.fullmatch(Path(os.path.abspath(folder)).as_posix()):
        repo = f"{cached['user']}/{cached['name']}"
        name, files = f"{repo}@{cached['commit'][:12]}", choose_files(names, repo, model)
        if (folder.absolute().parents[1] / PUBLIC).exists():
            return Found(folder / files.model, name, name, folder, files, repo)
        return Found(folder / files.model, name, PRIVATE_MODEL, folder, files)
    files = choose_files(names, str(path), model)
    if files.licence and (folder / files.licence).is_symlink():  # Its text goes into the card, and it may be any file.
        files = files._replace(licence=None)
    return Found(folder / files.model, Path(os.path.abspath(folder / files.model)).name, LOCAL_MODEL, folder, files)
