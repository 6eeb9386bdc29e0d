"""Finding models on the Hub: ours, and those that can be imported."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, ModelInfo, errors

from zoo.base.files import read_json
from zoo.errors import UsageError, printable
from zoo.models.folder import CARD, LIBRARY, RESULTS, checked_results
from zoo.models.hub.client import retried, talking_to_hub
from zoo.models.hub.transfer import FOREIGN_TAGS
from zoo.models.importers.credit import front_matter, read_card
from zoo.models.importers.documents import read_text

MOST_SEARCHED = 200
"""For each library and id."""
EARLIER_VERSIONS = 3
_UNREADABLE = (UsageError, ValueError, errors.RemoteEntryNotFoundError, errors.RepositoryNotFoundError)


def _our_facts(api: HfApi, model: ModelInfo) -> dict[str, Any]:
    return checked_results(read_json(Path(api.hf_hub_download(model.id, RESULTS, revision=model.sha))))


def _foreign_facts(api: HfApi, model: ModelInfo) -> dict[str, Any]:
    """From the card's metadata, which the listing holds unless the server leaves it out."""
    if model.card_data:
        metadata = model.card_data.to_dict()
    else:
        metadata = front_matter(read_text(Path(api.hf_hub_download(model.id, CARD, revision=model.sha))))
    card = read_card(metadata)
    return {"agent": card.algorithm, "env": card.env, "mean_reward": card.mean_reward, "std_reward": card.std_reward}


def _tags_for(env: str) -> list[str]:
    """Other libraries' models are mostly filed under ids that have since been retired."""
    stem, _, version = env.rpartition("-v")
    if not version.isdecimal() or len(version) > 3:
        return [env]
    if stem.startswith("ALE/"):
        return [env, f"{stem.removeprefix('ALE/')}NoFrameskip-v4"]
    earlier = [f"{stem}-v{number}" for number in reversed(range(int(version)))][:EARLIER_VERSIONS]
    lakes = [f"{env}-{size}{ice}" for size in ("4x4", "8x8") for ice in ("", "-no_slippery")]
    return [env, *earlier, *(lakes if stem == "FrozenLake" else [])]


def _listed(api: HfApi, library: str, env: str | None) -> list[ModelInfo]:
    tags = [library, env] if env else [library]
    models = api.list_models(filter=tags, sort="downloads", cardData=library != LIBRARY)
    return list(itertools.islice(models, MOST_SEARCHED))


def search(env: str | None = None, limit: int = 20) -> list[dict[str, Any]]:
    """Models on the Hub, best first for each environment. Scores are their authors' claims."""
    queries = [(LIBRARY, env), *itertools.product(FOREIGN_TAGS, _tags_for(env) if env else [None])]
    found: dict[str, dict[str, Any]] = {}
    with talking_to_hub("the model list") as api:
        for library, tag in queries:
            for model in retried(_listed, api, library, tag):
                facts: dict[str, Any] = {}
                with suppress(*_UNREADABLE):
                    facts = _our_facts(api, model) if library == LIBRARY else _foreign_facts(api, model)
                row = {key: facts.get(key) for key in ("agent", "env", "mean_reward", "std_reward")}
                found.setdefault(
                    model.id, {"repo": printable(model.id), **row, "downloads": model.downloads, "library": library}
                )

    def rank(row: dict[str, Any]) -> tuple[bool, str, float]:
        return row["mean_reward"] is None, "" if env else row["env"] or "", -(row["mean_reward"] or 0)

    return sorted(found.values(), key=rank)[:limit]
