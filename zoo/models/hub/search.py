"""Finding models on the Hub: ours, and those that can be imported."""

import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from huggingface_hub import constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff, paginate

from zoo.base.text import short_name
from zoo.base.untrusted import MAX_TEXT_BYTES, require_size
from zoo.errors import printable
from zoo.models.folder import LIBRARY, RESULTS, checked_results
from zoo.models.hub.cards import read_card, read_own_card
from zoo.models.hub.client import is_outage, not_the_hub, talking_to_hub
from zoo.registry import importers

MOST_SEARCHED = 200
"""For each library and id."""
EARLIER_VERSIONS = 3
REQUESTS_AT_ONCE = 8


def _fetch_results(repo: str) -> dict[str, Any]:
    """One request, where a download into the cache would make two."""
    data = b""
    with http_stream_backoff("GET", hf_hub_url(repo, RESULTS), headers=build_hf_headers()) as response:
        hf_raise_for_status(response)
        for chunk in response.iter_bytes():
            data += chunk
            require_size(RESULTS, len(data), MAX_TEXT_BYTES)
    return checked_results(json.loads(data))


def _facts(entry: dict[str, Any]) -> dict[str, Any]:
    """From the card's metadata, which the listing holds."""
    metadata = entry.get("cardData") or {}
    if entry["library"] == LIBRARY:
        card = read_own_card(metadata)
        if card.mean_reward is None:  # Its README may be the author's own.
            return _fetch_results(entry["id"])
    else:
        card = read_card(metadata, [name for importer in importers() for name in importer.algorithms])
    return {"agent": card.algorithm, "env": card.env, "mean_reward": card.mean_reward, "std_reward": card.std_reward}


def _row(entry: dict[str, Any]) -> dict[str, Any]:
    try:
        facts = _facts(entry)
    except Exception as error:
        if is_outage(error):  # The model may well have a score.
            raise
        facts = {}  # Whatever is wrong with one stranger's repository, it is listed without a score.
    downloads = entry.get("downloads")
    return {
        "repo": printable(entry["id"]),
        **{key: facts.get(key) for key in ("agent", "env", "mean_reward", "std_reward")},
        "downloads": downloads if isinstance(downloads, int) else None,
        "library": entry["library"],
    }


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


def _listed(library: str, env: str | None) -> list[dict[str, Any]]:
    """Not `list_models`, which gives up on the whole listing at one card that it cannot read."""
    query = {"filter": [library, env] if env else [library], "sort": "downloads", "cardData": True}
    pages = paginate(f"{constants.ENDPOINT}/api/models", query | {"limit": MOST_SEARCHED}, build_hf_headers())
    entries = list(itertools.islice(pages, MOST_SEARCHED))
    if entries and not any(isinstance(entry, dict) for entry in entries):
        raise not_the_hub()
    return [entry for entry in entries if isinstance(entry, dict) and type(entry.get("id")) is str]


def search(env: str | None = None, limit: int = 20) -> list[dict[str, Any]]:
    """Models on the Hub, best first for each environment. Scores are their authors' claims."""
    libraries = [library for importer in importers() for library in importer.libraries]
    own_tags = [env, short_name(env)] if env and not re.search(r"-v\d+$|:", env) else [env]
    queries = [
        *((LIBRARY, tag) for tag in dict.fromkeys(own_tags) if tag != ""),
        *itertools.product(libraries, _tags_for(env) if env else [None]),
    ]
    found: dict[str, dict[str, Any]] = {}
    with talking_to_hub("the model list"), ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        for library, tag in queries:
            for entry in _listed(library, tag):
                found.setdefault(entry["id"], entry | {"library": library})
        rows = list(threads.map(_row, found.values()))

    def rank(row: dict[str, Any]) -> tuple[bool, str, float]:
        return row["mean_reward"] is None, "" if env else row["env"] or "", -(row["mean_reward"] or 0)

    return sorted(rows, key=rank)[:limit]
