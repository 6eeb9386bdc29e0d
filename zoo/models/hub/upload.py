"""A model folder to the Hugging Face Hub, over nothing that somebody else wrote."""

import hashlib
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelInfo, errors, get_token

from zoo.base.files import read_json
from zoo.errors import UsageError, quoted
from zoo.models.folder import CARD, CONFIG, FILES, LIBRARY, RESULTS
from zoo.models.hub.client import LOG_IN, changed_meanwhile, retried, talking_to_hub
from zoo.models.hub.transfer import model_info

CARD_CHECKSUM = "card_sha256"
"""In results.json, that of a README of the user's own as it was pushed, so that an edit on the Hub shows."""
_NOT_WEIGHTS = ("", ".md", ".txt", ".py", ".ipynb", ".png", ".jpg", ".gif")


class Remote(NamedTuple):
    """A repository as it was before a push."""

    commit: str | None = None
    """None if it did not exist."""
    card: Path | None = None
    is_card_as_pushed: bool = False
    """Whether that is a README of the user's own, which nobody has edited on the Hub."""
    is_private: bool = False


def card_checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _names(info: ModelInfo) -> list[str]:
    return [file.rfilename for file in info.siblings or ()]


def _inspect(api: HfApi, repo: str, info: ModelInfo) -> Remote:
    names = _names(info)

    def fetch(name: str) -> Path | None:
        return Path(api.hf_hub_download(repo, name, revision=info.sha)) if name in names else None

    def table(name: str) -> dict[str, Any]:
        path = fetch(name)
        with suppress(UsageError):
            return read_json(path) if path else {}
        return {}

    if LIBRARY not in (info.library_name, table(CONFIG).get("library")):
        theirs = [name for name in names if name != CARD]
        theirs = [name for name in theirs if name in FILES or PurePosixPath(name).suffix.lower() not in _NOT_WEIGHTS]
        if sign := info.library_name or theirs:
            raise UsageError(f"{repo} seems to hold another library's model ({quoted(sign)}). Choose another name.")
    card = fetch(CARD)
    is_card_as_pushed = card is not None and table(RESULTS).get(CARD_CHECKSUM) == card_checksum(card)
    return Remote(info.sha, card, is_card_as_pushed, bool(info.private))


def check_can_push(repo: str, private: bool) -> Remote:
    """Everything that can be refused before the slow work of scoring and recording."""
    if not get_token():
        raise UsageError(f"You are not logged in to the Hugging Face Hub. {LOG_IN}")
    with talking_to_hub(repo) as api:
        retried(api.whoami)
        try:
            info = retried(model_info, api, repo)
        except errors.RepositoryNotFoundError:
            return Remote()
        if private and not info.private:
            raise UsageError(f"{repo} is already public. Make it private on the Hub first, or choose another name.")
        return _inspect(api, repo, info)


def upload(files: dict[str, Path], repo: str, remote: Remote, private: bool, message: str) -> str:
    """One commit on top of `remote`, which it returns. Of our other files, it removes all but the card."""
    with talking_to_hub(repo) as api:
        parent = remote.commit
        if parent is None:
            # False would overrule an organisation whose repositories are private by default.
            retried(api.create_repo, repo, private=private or None, exist_ok=True)
            created = retried(model_info, api, repo)
            if set(_names(created)) - {".gitattributes"} or (private and not created.private):
                raise changed_meanwhile(repo)
            parent = created.sha

        def commit() -> str:
            # Asked at each try: if only the reply was lost, nothing is left to change, and the client commits nothing.
            stale = [name for name in _names(model_info(api, repo)) if name in FILES and name not in (*files, CARD)]
            additions = [CommitOperationAdd(name, path) for name, path in files.items()]
            deletions = [CommitOperationDelete(name) for name in stale]
            return api.create_commit(repo, [*additions, *deletions], commit_message=message, parent_commit=parent).oid

        return retried(commit)
