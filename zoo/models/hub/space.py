"""A Space on the Hugging Face Hub, under the name of its model, over nothing that somebody else wrote."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, errors

from zoo.errors import UsageError
from zoo.models.folder import CARD, LIBRARY, is_own_card
from zoo.models.hub.client import retried, talking_to_hub
from zoo.models.hub.transfer import model_info

SPACE = "space"


class RemoteSpace(NamedTuple):
    commit: str
    names: list[str]
    has_own_card: bool


def check_space(repo: str, is_private: bool) -> RemoteSpace | None:
    """The Space as it is now. It holds the weights too, so it may be no more public than the model."""
    with talking_to_hub(repo) as api:
        try:
            info = retried(api.space_info, repo)
        except errors.RepositoryNotFoundError:
            return None
        names = [file.rfilename for file in info.siblings or ()]
        if LIBRARY not in (info.tags or ()) and set(names) - {".gitattributes", CARD}:
            raise UsageError(f"The Space {repo} holds another app. Choose another name, or push without --space.")
        if is_private and not info.private:
            raise UsageError(f"The Space {repo} is public, and the model is private. Make it private on the Hub first.")
        is_ours = LIBRARY in (info.tags or ())
        card = api.hf_hub_download(repo, CARD, repo_type=SPACE, revision=info.sha) if is_ours else None
        return RemoteSpace(str(info.sha), names, bool(card and is_own_card(Path(card))))


def upload_space(files: Mapping[str, bytes], repo: str, force: bool) -> None:
    """After the model, whose visibility it takes. A README that was edited on the Hub stays, unless `force`."""
    with talking_to_hub(repo) as api:
        is_private = bool(retried(model_info, api, repo).private)
        retried(api.create_repo, repo, repo_type=SPACE, space_sdk="docker", private=is_private or None, exist_ok=True)
    remote = check_space(repo, is_private)
    assert remote
    sent = {name: data for name, data in files.items() if name != CARD or force or not remote.has_own_card}
    stale = [name for name in remote.names if name.startswith("policy_zoo-") and name not in files]

    def commit() -> None:
        changes: list[CommitOperation] = [CommitOperationAdd(name, data) for name, data in sent.items()]
        changes += map(CommitOperationDelete, stale)
        api.create_commit(repo, changes, commit_message="Upload the page", repo_type=SPACE, parent_commit=remote.commit)

    with talking_to_hub(repo) as api:
        retried(commit)
