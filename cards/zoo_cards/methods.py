"""A paragraph for a methods section: the algorithm, its main settings, and each departure from its paper."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from zoo.models.folder import LIBRARY, ModelFolder
from zoo.models.migrations import fallbacks
from zoo.models.variant import family_of, is_variant
from zoo.registry import agent_names, agent_spec
from zoo.settings import typed

OF_EVERY_AGENT = Path(__file__).with_name("methods.toml")


def _beside_settings(model: ModelFolder, settings: Mapping[str, Any]) -> Iterator[str]:
    """The departures that the task or the run decided."""
    config = model.config
    spaces = config["spaces"]
    if is_variant(model.agent):
        yield "whatever its author's own code changes"
    if config["custom_parts"]:
        yield f"its author's own {' and '.join(map(str, config['custom_parts']))}"
    if spaces.get("row_sets"):
        yield "a network that reads rows as a set (arXiv 1703.06114)"
    if spaces.get("boards"):
        yield "convolutions that keep every cell of a board"
    if spaces.get("masked"):
        yield "action masks"
    if spaces.get("state") and settings.get("critic_state"):
        yield "a critic that reads the environment's whole state"
    if settings.get("limits"):
        yield "limits held by a price on each cost, which a PI rule moves (arXiv 2007.03964)"
    if settings.get("gamma") == "auto" and "gamma_start" in settings:
        yield "a discount that follows the episodes' length from {gamma_start} to {gamma_limit}".format_map(settings)
    if settings.get("schedule") == "adaptive":
        yield "a learning rate that adapts to the KL divergence"
    if config["reward_unit"] not in (None, 1):
        yield f"rewards divided by {config['reward_unit']:g}"
    if model.results.get("origin"):
        yield "a start from other weights or from demonstrations"


def methods_paragraph(model: ModelFolder) -> str | None:
    """None for an agent that names no paper. It is plain text, some of it the model's own."""
    family = family_of(model.config)
    if family not in agent_names() or not (spec := agent_spec(family)).methods:
        return None
    tables = [tomllib.loads(path.read_text("utf-8")) for path in (*spec.methods, OF_EVERY_AGENT)]
    settings = fallbacks(spec) | model.config["settings"]

    def quoted(name: str) -> str:
        return f"{name}={typed(settings[name])}"

    (paper,) = (table["paper"] for table in tables if "paper" in table)
    reported = [quoted(name) for table in tables for name in table.get("reported", ())]
    departures = [words for table in tables for words in table.get("always", ())]
    for table in tables:
        for name, (published, words) in table.get("departures", {}).items():
            if settings.get(name, published) != published:
                departures.append(f"{words} ({quoted(name)})")
    departures += _beside_settings(model, settings)

    steps = f" for {model.results['steps']:,} environment steps" if "steps" in model.results else ""
    version = model.config["versions"].get(LIBRARY, "")
    return (
        f"The policy was trained{steps} by {paper}, as implemented in {LIBRARY} {version}, with {', '.join(reported)}. "
        f"It departs from the paper by {'; '.join(departures)}."
    )
