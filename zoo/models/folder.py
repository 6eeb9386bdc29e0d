"""Reading a model folder's JSON, which may be a stranger's. Imports neither torch nor Gymnasium."""

import hashlib
import math
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from zoo.base.files import CHECKSUM, paired_tensors, read_json, write_bytes, write_json, write_pair
from zoo.base.seeding import SCORE_SEED, SELECTION_SEED
from zoo.base.text import number
from zoo.errors import UsageError, quoted, tell
from zoo.models.migrations import FORMAT_VERSION, migrate
from zoo.models.origin import public_origin
from zoo.models.variant import ENTRY, is_well_formed

LIBRARY = "policy-zoo"
CONFIG, WEIGHTS, RESULTS = "config.json", "model.safetensors", "results.json"
CARD, CURVE, REPLAY = "README.md", "curve.png", "replay.mp4"
FILES = (CONFIG, WEIGHTS, RESULTS, CARD, CURVE, REPLAY)
"""Every name that is ours. Nothing else is ever fetched, uploaded or removed."""
RUN_STATE = "state/state.json"
"""What marks a folder as a run's."""

_SEAL = b"\n<!-- Generated; once edited, it is never replaced. "
SCORE_KEYS = ("mean_reward", "std_reward", "episodes", "eval_seed", "method")
SCORE_NOTES = ("cut_episodes", "cut_at", "costs", "validation", "game")
"""A score has these too if some episodes did not end by themselves, if it has limits, was validated or is of a game."""

_CONFIG_TYPES: dict[str, Any] = {
    "agent": str, "env": str | None, "env_args": dict, "withheld_env_args": list, "wrappers": list, "spaces": dict,
    "settings": dict, "seed": int, "custom_parts": list, "versions": dict,
}  # fmt: skip
_RESULT_NUMBERS = (
    "mean_reward",
    "std_reward",
    "episodes",
    "eval_seed",
    "cut_episodes",
    "cut_at",
    "stretches",
    "minutes",
    "steps",
    "best_step",
    "total_steps",
    "seconds",
    "processes",
    "stop_at",
)
_RESULT_TEXTS = ("agent", "env", "method", "backend", "device", "hardware", "origin")
_SOURCE_NUMBERS = ("steps", "mean_reward", "std_reward")
_SOURCE_TEXTS = (
    "name", "repo", "library", "version", "algorithm", "env", "license", "license_name", "license_link", "caution",
)  # fmt: skip
_COST_NUMBERS = ("mean", "standard_error", "limit", "share_over")
_TABLES_OF_NUMBERS = {
    "validation": ("mean_reward", "std_reward", "episodes"),
    "log": ("logged_return", "episodes"),
    "game": ("won", "lost", "rating"),
}
MAX_LICENCE = 100_000
_OTHER_KINDS = {
    ".zip": "a Stable-Baselines3 model",
    ".cleanrl_model": "a CleanRL model",
    ".onnx": "an ONNX model",
    "tokenizer.json": "a language model",
    "tokenizer_config.json": "a language model",
    ".pkl": "a pickled model",
    ".pt": "a pickled PyTorch model",
    ".pth": "a pickled PyTorch model",
    ".bin": "a pickled PyTorch model",
}


def what_it_seems(file_names: Collection[str], library: str | None = None) -> str:
    if library and library != LIBRARY:
        return f"a model for the library {quoted(library)}"
    kinds = (kind for ending, kind in _OTHER_KINDS.items() if any(name.endswith(ending) for name in file_names))
    return next(kinds, "another library's model" if WEIGHTS in file_names else "no model at all")


def current_config(config: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The contents of a config.json or state.json, checked and in today's format."""
    version = config.get("format_version")
    if config.get("library") != LIBRARY or type(version) is not int or version < 1:
        kind = f"a Transformers {quoted(config['model_type'])} model" if "model_type" in config else "another library's"
        raise UsageError(f"{path} is not a policy-zoo file: it seems to be {kind}.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {version}, and this version reads up to {FORMAT_VERSION}. Upgrade policy-zoo."
        )
    for key, kind in _CONFIG_TYPES.items():
        value = config.get(key, ...)
        if not isinstance(value, kind) or (kind is list and not all(isinstance(item, str) for item in value)):
            raise UsageError(f"{path} is damaged: {key} is missing or of the wrong type.")
    if not is_well_formed(config):
        raise UsageError(f"{path} is damaged: agent or {ENTRY} is missing or of the wrong form.")
    current = migrate(config, path)
    for key, usual in _usual_entries(current).items():
        value = current.setdefault(key, usual)
        if type(value) is not type(usual) or not 0 <= value < SELECTION_SEED:
            raise UsageError(f"{path} is damaged: {key} is of the wrong type, or out of range.")
    return current | {"source": checked_source(current["source"])} if "source" in current else current


def _usual_entries(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a config may leave out."""
    is_changed = any(config[key] for key in ("env_args", "withheld_env_args", "wrappers"))
    return {"is_standard": config["env"] is not None and not is_changed, "samples": False, "score_seed": SCORE_SEED}


def checked_source(stored: Any) -> dict[str, Any]:
    """Whose model an import is, and on what terms: the entries of a config's `source` that have the expected type."""
    if not isinstance(stored, dict) or not isinstance(stored.get("name"), str):
        return {}
    source: dict[str, Any] = {key: stored[key][:300] for key in _SOURCE_TEXTS if isinstance(stored.get(key), str)}
    source |= {key: stored[key] for key in _SOURCE_NUMBERS if is_number(stored.get(key))}
    if isinstance(stored.get("license_text"), str):
        source["license_text"] = stored["license_text"][:MAX_LICENCE]
    return source


def variant(config: Mapping[str, Any]) -> str:
    """What follows the id to tell apart an agent's models for one environment: `+pixels`, `+video` and so on."""
    settings = config["settings"]
    if settings.get("distractor", "none") != "none":
        return f"+{settings['distractor']}"
    return "+pixels" if settings.get("pixels") else ""


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e100 and math.isfinite(value)


def _has_numbers(table: Any, names: Collection[str]) -> bool:
    """Whether it is a table of numbers, with at least those."""
    return isinstance(table, dict) and table.keys() >= set(names) and all(map(is_number, table.values()))


def _is_points(value: Any, width: int) -> bool:
    return isinstance(value, list) and all(
        isinstance(point, list) and len(point) == width and all(map(is_number, point)) for point in value
    )


def _is_figure(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(names := value.get("names"), list):
        return False
    texts = [*names, *(value.get(key) for key in ("title", "x_label", "y_label"))]
    return all(isinstance(text, str) for text in texts) and _is_points(value.get("points"), 1 + len(names))


def without_score(results: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in results.items() if key not in (*SCORE_KEYS, *SCORE_NOTES)}


def checked_results(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a results.json that have the expected type."""
    results = {key: stored[key] for key in _RESULT_NUMBERS if is_number(stored.get(key))}
    results |= {key: stored[key][:300] for key in _RESULT_TEXTS if isinstance(stored.get(key), str)}
    costs = stored["costs"] if isinstance(stored.get("costs"), dict) else {}
    if costs := {name[:100]: cost for name, cost in costs.items() if _has_numbers(cost, _COST_NUMBERS)}:
        results["costs"] = costs
    results |= {key: stored[key] for key, names in _TABLES_OF_NUMBERS.items() if _has_numbers(stored.get(key), names)}
    if not all(key in results for key in SCORE_KEYS):
        results = without_score(results)
    figures = stored["figures"][:8] if isinstance(stored.get("figures"), list) else []
    results["curve"] = stored["curve"] if _is_points(stored.get("curve"), 3) else []
    return results | {"figures": list(filter(_is_figure, figures)), CHECKSUM: stored.get(CHECKSUM)}


def score_notes(results: Mapping[str, Any], sampled: bool) -> list[str]:
    """What must be said beside a score, for it to mean what it says."""
    notes = ["The actions are sampled, and not always the likeliest."] if sampled else []
    if results.get("cut_episodes"):
        notes.append(
            f"{results['cut_episodes']:,} of the episodes did not end, and were cut off after "
            f"{results.get('cut_at', 0):,} steps."
        )
    notes += [_cost_note(name, cost) for name, cost in results.get("costs", {}).items() if cost["limit"] is not None]
    if game := results.get("game"):
        notes.append(
            f"Against {results.get('opponent', 'random play')} it won {game['won']:.0%} of the games and lost "
            f"{game['lost']:.0%}, which makes it {abs(game['rating']):.0f} Elo points "
            f"{'weaker' if game['rating'] < 0 else 'stronger'}."
        )
    if validation := results.get("validation"):
        gap = validation["mean_reward"] - results["mean_reward"]
        notes.append(
            f"On the validation task it scores {number(validation['mean_reward'])}, which is {number(abs(gap))} "
            f"{'less' if gap < 0 else 'more'} than on the task that it trained on."
        )
    if log := results.get("log"):
        notes.append(log_note(log))
    return notes


def _cost_note(name: str, cost: Mapping[str, float]) -> str:
    excess = cost["mean"] - cost["limit"]
    verdict = "within its limit of"
    if excess > 1e-9 * abs(cost["limit"]):
        is_clear = excess > 2 * cost["standard_error"]
        verdict = f"{number(excess)} over{'' if is_clear else ', within the noise of these episodes,'} its limit of"
    return (
        f"The cost {name} averages {number(cost['mean'])} an episode, {verdict} {cost['limit']:g}. "
        f"It is over that in {cost['share_over']:.0%} of the episodes."
    )


def log_note(log: Mapping[str, float]) -> str:
    mean = number(log["logged_return"])
    logged = f"It was learned from a log of {log['episodes']:,} episodes, whose mean return is {mean}."
    if not log.keys() >= {"estimate", "low", "high"}:
        return f"{logged} That log supports no estimate of its own return."
    estimate, low, high = (number(log[key]) for key in ("estimate", "low", "high"))
    return f"{logged} Its own is estimated at {estimate}, with an interval from {low} to {high}."


def sealed_card(text: bytes) -> bytes:
    """A card that ends with its own checksum, so that any edit shows."""
    return text + _SEAL + hashlib.sha256(text).hexdigest()[:16].encode() + b" -->\n"


def is_generated_card(path: Path) -> bool:
    """Whether a README.md is one of ours and untouched, so that replacing it loses nobody's writing."""
    card = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    return card == sealed_card(card.rpartition(_SEAL)[0])


def is_own_card(path: Path) -> bool:
    return path.exists() and not is_generated_card(path)


def config_to_replace(folder: Path, names: Collection[str]) -> dict[str, Any] | None:
    """The config of the model now in `folder`, if any. Refuses if files with these names are something else."""
    config = read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}
    if config.get("library") == LIBRARY:
        return config
    if any((folder / name).exists() for name in names):
        raise UsageError(f"{folder} holds files of another kind that would be overwritten. Choose another folder.")
    return None


class ModelFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        if not (self.path / CONFIG).exists():
            names = [entry.name for entry in self.path.iterdir()] if self.path.is_dir() else [self.path.name]
            raise UsageError(f"{self.path} is not a policy-zoo model folder: it seems to be {what_it_seems(names)}.")
        self._stored = read_json(self.path / CONFIG)
        self.config = current_config(self._stored, self.path / CONFIG)
        self.agent: str = self.config["agent"]
        self.env: str | None = self.config["env"]
        self.variant = variant(self.config)
        self.is_current = self._stored["format_version"] == FORMAT_VERSION

    @cached_property
    def results(self) -> dict[str, Any]:
        """Only entries of the expected type, and nothing at all if the file is damaged or about other weights."""
        return self._read_results()

    def _read_results(self, without: Collection[str] = ()) -> dict[str, Any]:
        try:
            stored = read_json(self.path / RESULTS) if (self.path / RESULTS).exists() else {}
        except UsageError as error:
            tell(f"{error} The model works without it, but has no stored score or learning curve.")
            return {}
        stored = {key: value for key, value in stored.items() if key not in without}
        if not self.is_current and isinstance(stored.get("origin"), str):
            stored["origin"] = public_origin(stored["origin"])
        return checked_results(stored) if stored.get(CHECKSUM) == self.config.get(CHECKSUM) else {}

    def add_results(self, entries: Mapping[str, Any]) -> None:
        self.results = {
            "agent": self.agent,
            "env": self.env,
            **{key: value for key, value in self.results.items() if key not in SCORE_NOTES},
            **entries,
            CHECKSUM: self.config[CHECKSUM],
        }
        write_json(self.path / RESULTS, self.results)

    def copy_to(self, folder: Path) -> "ModelFolder":
        """Replace the model in `folder`, and leave its other files, and a README of the user's, alone."""
        config_to_replace(folder, FILES)
        weights = paired_tensors(self.config, self.path / WEIGHTS).read_bytes()
        extras = {name: (self.path / name).read_bytes() for name in FILES[2:] if (self.path / name).is_file()}
        write_pair(folder / CONFIG, self._stored, folder / WEIGHTS, lambda path: path.write_bytes(weights))
        for name in FILES[2:]:
            if name == CARD and is_own_card(folder / CARD):
                continue
            if name in extras:
                write_bytes(folder / name, extras[name])
            else:
                (folder / name).unlink(missing_ok=True)
        return ModelFolder(folder)

    def summary(self) -> dict[str, Any]:
        results = self._read_results(without=("curve", "figures"))  # Checking those would slow `zoo list`.
        scores = {key: results.get(key) for key in ("mean_reward", "std_reward", "steps", "seconds")}
        return {"agent": self.agent, "env": self.env, "variant": self.variant, "path": str(self.path), **scores}
