"""Models from the Hugging Face Hub."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi, ModelInfo, constants
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import validate_repo_id

from zoo.base.files import CHECKSUM, paired_tensors, read_json, write_bytes
from zoo.base.untrusted import require_size
from zoo.errors import UsageError, ZooError, quoted
from zoo.models.folder import CONFIG, FILES, WEIGHTS, ModelFolder, what_it_seems
from zoo.models.foreign import PUBLIC, find_foreign
from zoo.models.hub.client import HubUnavailable, retried, talking_to_hub
from zoo.models.replacing import require_replaceable, save_import
from zoo.registry import importers

_COMMIT = re.compile(r"[0-9a-f]{40}")


class Pulled(NamedTuple):
    repo: str
    revision: str
    model: Path
    offline: bool
    """Whether this is the cached copy, taken because the Hub could not say what is current."""
    is_public: bool
    """As the Hub last said; False if it never has. Only a public repository's name is written into a model."""


def require_repo_id(repo: str) -> None:
    try:
        validate_repo_id(repo)
        if repo.count("/") != 1 or not repo.isascii():
            raise ValueError(repo)
    except ValueError:
        raise UsageError(f"{quoted(repo)} is not a Hub id: write USER/NAME, in ASCII letters, digits and -_.") from None


def _cache(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / repo_folder_name(repo_id=repo, repo_type="model")


def model_info(api: HfApi, repo: str, revision: str | None = None) -> ModelInfo:
    """Without the card's metadata, which the client fails to read if its author got it wrong."""
    return api.model_info(repo, revision=revision, expand=["library_name", "private", "sha", "siblings"])


def _verified(path: Path) -> ModelFolder:
    folder = ModelFolder(path)
    paired_tensors(folder.config, path / WEIGHTS)
    return folder


def _foreign_files(repo: str, names: list[str], library: str | None) -> dict[str, int]:
    """Those that an import would read, with their limits. Empty if there is nothing to import."""
    for importer in importers():
        if library in (None, *importer.libraries) and (limits := importer.wanted_files(names, repo)):
            return limits
    return {}


def _fetch_foreign(api: HfApi, repo: str, commit: str, limits: dict[str, int]) -> Path:
    """None of the files until all their sizes are known to be within limits."""
    listed = api.list_repo_tree(repo, recursive=True, revision=commit)
    sizes = {entry.path: entry.size for entry in listed if isinstance(entry, RepoFile)}
    for name, limit in limits.items():
        require_size(f"{name} in {repo}", sizes[name], limit)
    if not sizes[weights := [*limits][-1]]:
        raise UsageError(f"{repo} seems to be {what_it_seems([weights])}, but {quoted(weights)} is empty.")
    for name in limits:
        api.hf_hub_download(repo, name, revision=commit)
    return _cache(repo) / "snapshots" / commit


def _download(api: HfApi, repo: str, revision: str) -> Pulled:
    """Resolve the commit first and fetch exactly that, so that no failure can be papered over by a stale copy."""
    info = retried(model_info, api, repo, revision)
    names = [file.rfilename for file in info.siblings or ()]
    is_ours = CONFIG in names and WEIGHTS in names
    # A README of the author's own may name any library, so config.json stands unless that library's model is there too.
    foreign = {} if is_ours and not info.library_name else _foreign_files(repo, names, info.library_name)
    if not (is_ours or foreign):
        raise UsageError(f"{repo} is not a policy-zoo model: it seems to be {what_it_seems(names, info.library_name)}.")
    if not _COMMIT.fullmatch(commit := str(info.sha)):
        raise ZooError(f"The Hub named no commit for {repo}.")
    path = _fetch_foreign(api, repo, commit, foreign) if foreign else _fetch_ours(api, repo, commit, names)
    if revision != commit:
        write_bytes(_cache(repo) / "refs" / revision, commit.encode())
    is_public = info.private is False
    if is_public:
        write_bytes(_cache(repo) / PUBLIC, b"")
    else:
        (_cache(repo) / PUBLIC).unlink(missing_ok=True)
    return Pulled(repo, commit, path, offline=False, is_public=is_public)


def _fetch_ours(api: HfApi, repo: str, commit: str, names: list[str]) -> Path:
    def fetch(again: bool) -> ModelFolder:
        path = Path(api.hf_hub_download(repo, CONFIG, revision=commit, force_download=again)).parent
        ModelFolder(path)  # Another library's weights may be gigabytes, so look before fetching them.
        for name in FILES[1:]:
            if name in names:
                api.hf_hub_download(repo, name, revision=commit, force_download=again)
        return _verified(path)

    try:
        return fetch(again=False).path
    except UsageError:
        try:
            return fetch(again=True).path  # The cache itself may be what is damaged.
        except UsageError as error:
            raise UsageError(str(error).replace(str(_cache(repo) / "snapshots" / commit), repo)) from error


def _cached(repo: str, revision: str) -> Path | None:
    ref = _cache(repo) / "refs" / revision
    commit = ref.read_text().strip() if ref.is_file() else revision
    path = _cache(repo) / "snapshots" / commit
    if not _COMMIT.fullmatch(commit):
        return None
    with suppress(UsageError):
        return path if find_foreign(path) else _verified(path).path
    return None


def _cached_checksums(repo: str) -> list[object]:
    """Of the weights of every revision that has been pulled. A copy of one can be had again."""
    checksums = []
    for path in _cache(repo).glob(f"snapshots/*/{CONFIG}"):
        with suppress(UsageError):
            checksums.append(read_json(path).get(CHECKSUM))
    return checksums


def _copy(path: Path, repo: str, out: Path, force: bool) -> Path:
    if foreign := find_foreign(path):
        return save_import(foreign.convert("cpu"), out, force)
    require_replaceable(out, _cached_checksums(repo), force)
    return ModelFolder(path).copy_to(out).path


def pull(model: str, out: Path | str | None = None, *, force: bool = False) -> Pulled:
    """Fetch `USER/NAME[@REVISION]` into the Hub's cache, check it, and copy it to `out` if that is given.

    Another library's model stays in the cache as it is, and `out` gets it imported. A model that is in `out`
    already is replaced only if it is a copy from the same repository, or with `force`.
    """
    repo, _, revision = model.partition("@")
    require_repo_id(repo)
    revision = revision or "main"
    if not re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", revision):
        raise UsageError(f"{quoted(revision)} is not a branch, tag or commit.")
    try:
        with talking_to_hub(repo) as api:
            pulled = _download(api, repo, revision)
    except HubUnavailable:
        if not (cached := _cached(repo, revision)):
            raise
        pulled = Pulled(repo, cached.name, cached, offline=True, is_public=(_cache(repo) / PUBLIC).exists())
    return pulled._replace(model=_copy(pulled.model, repo, Path(out).expanduser(), force)) if out else pulled
