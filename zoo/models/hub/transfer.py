"""Models to and from the Hugging Face Hub."""

import itertools
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, errors, get_token
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import validate_repo_id

from zoo.base.files import paired_tensors, read_json, write_bytes
from zoo.errors import UsageError, ZooError, printable, quoted
from zoo.models.folder import CONFIG, FILES, LIBRARY, RESULTS, WEIGHTS, ModelFolder, checked_results, what_it_seems
from zoo.models.hub.client import LOG_IN, HubUnavailable, retried, talking_to_hub

_COMMIT = re.compile(r"[0-9a-f]{40}")
MOST_SEARCHED = 200


class Pulled(NamedTuple):
    repo: str
    revision: str
    model: Path
    offline: bool
    """Whether this is the cached copy, taken because the Hub could not say what is current."""


def require_repo_id(repo: str) -> None:
    try:
        validate_repo_id(repo)
        if repo.count("/") != 1 or not repo.isascii():
            raise ValueError(repo)
    except ValueError:
        raise UsageError(f"{quoted(repo)} is not a Hub id: write USER/NAME, in ASCII letters, digits and -_.") from None


def _cache(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / repo_folder_name(repo_id=repo, repo_type="model")


def _verified(path: Path) -> ModelFolder:
    folder = ModelFolder(path)
    paired_tensors(folder.config, path / WEIGHTS)
    folder.results  # noqa: B018  Reading it is the check.
    return folder


def _download(api: HfApi, repo: str, revision: str) -> ModelFolder:
    """Resolve the commit first and fetch exactly that, so that no failure can be papered over by a stale copy."""
    info = retried(api.model_info, repo, revision=revision)
    names = [file.rfilename for file in info.siblings or ()]
    if CONFIG not in names or WEIGHTS not in names or info.library_name not in (None, LIBRARY):
        raise UsageError(f"{repo} is not a policy-zoo model: it seems to be {what_it_seems(names, info.library_name)}.")
    if not _COMMIT.fullmatch(commit := str(info.sha)):
        raise ZooError(f"The Hub named no commit for {repo}.")

    def fetch(again: bool) -> ModelFolder:
        path = Path(api.hf_hub_download(repo, CONFIG, revision=commit, force_download=again)).parent
        ModelFolder(path)  # Another library's weights may be gigabytes, so look before fetching them.
        for name in FILES[1:]:
            if name in names:
                api.hf_hub_download(repo, name, revision=commit, force_download=again)
        return _verified(path)

    try:
        folder = fetch(again=False)
    except UsageError:
        try:
            folder = fetch(again=True)  # The cache itself may be what is damaged.
        except UsageError as error:
            raise UsageError(str(error).replace(str(_cache(repo) / "snapshots" / commit), repo)) from error
    if revision != commit:
        write_bytes(_cache(repo) / "refs" / revision, commit.encode())
    return folder


def _cached(repo: str, revision: str) -> ModelFolder | None:
    ref = _cache(repo) / "refs" / revision
    commit = ref.read_text().strip() if ref.is_file() else revision
    with suppress(UsageError):
        return _verified(_cache(repo) / "snapshots" / commit) if _COMMIT.fullmatch(commit) else None
    return None


def pull(model: str, out: Path | str | None = None) -> Pulled:
    """Fetch `USER/NAME[@REVISION]` into the Hub's cache, check it, and copy it to `out` if that is given."""
    repo, _, revision = model.partition("@")
    require_repo_id(repo)
    revision = revision or "main"
    if not re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", revision):
        raise UsageError(f"{quoted(revision)} is not a branch, tag or commit.")
    offline = False
    try:
        with talking_to_hub(repo) as api:
            folder = _download(api, repo, revision)
    except HubUnavailable:
        if not (cached := _cached(repo, revision)):
            raise
        folder, offline = cached, True
    return Pulled(repo, folder.path.name, folder.copy_to(Path(out)).path if out else folder.path, offline)


def search(env: str | None = None, limit: int = 20) -> list[dict[str, Any]]:
    """Models on the Hub, by environment and then best first. Scores are their authors' claims."""
    found: list[dict[str, Any]] = []
    with talking_to_hub("the model list") as api:
        tags = [LIBRARY, *([env] if env else [])]
        listed = retried(lambda: list(itertools.islice(api.list_models(filter=tags, sort="downloads"), MOST_SEARCHED)))
        for model in listed:
            results: dict[str, Any] = {}
            with suppress(UsageError, errors.RemoteEntryNotFoundError, errors.RepositoryNotFoundError):
                results = checked_results(read_json(Path(api.hf_hub_download(model.id, RESULTS, revision=model.sha))))
            facts = {key: results.get(key) for key in ("agent", "env", "mean_reward", "std_reward")}
            found.append({"repo": printable(model.id), **facts, "downloads": model.downloads})
    found.sort(key=lambda row: (row["mean_reward"] is None, row["env"] or "", -(row["mean_reward"] or 0)))
    return found[:limit]


def check_can_push(repo: str, private: bool) -> None:
    """Everything that can be refused before the slow work of scoring and recording."""
    require_repo_id(repo)
    if not get_token():
        raise UsageError(f"You are not logged in to the Hugging Face Hub. {LOG_IN}")
    with talking_to_hub(repo) as api:
        retried(api.whoami)
        with suppress(errors.RepositoryNotFoundError):
            info = retried(api.model_info, repo)
            if private and not info.private:
                raise UsageError(f"{repo} is already public. Make it private on the Hub first, or choose another name.")
            names, library = [file.rfilename for file in info.siblings or ()], info.library_name
            if library is None and CONFIG in names:
                config = retried(api.hf_hub_download, repo, CONFIG, revision=info.sha)
                library = LIBRARY if read_json(Path(config)).get("library") == LIBRARY else None
            if library != LIBRARY and (library or CONFIG in names or WEIGHTS in names):
                raise UsageError(f"{repo} holds {what_it_seems([*names, WEIGHTS], library)}. Choose another name.")


def upload(folder: Path, repo: str, private: bool, message: str) -> str:
    """One commit that makes our files in `repo` those in `folder`, and touches no others. Returns the commit."""
    with talking_to_hub(repo) as api:
        retried(api.create_repo, repo, private=private, exist_ok=True)

        def commit() -> str:
            there = {file.rfilename for file in api.model_info(repo).siblings or ()}
            operations: list[CommitOperationAdd | CommitOperationDelete] = []
            for name in FILES:
                if (folder / name).is_file():
                    operations.append(CommitOperationAdd(name, folder / name))
                elif name in there:
                    operations.append(CommitOperationDelete(name))
            return api.create_commit(repo, operations, commit_message=message).oid

        return retried(commit)
