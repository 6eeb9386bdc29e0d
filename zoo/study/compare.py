"""Scores across seeds, as interquartile means with confidence intervals."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.base.files import write_bytes
from zoo.base.markup import csv_table, latex_table, markdown_table
from zoo.errors import UsageError, quoted
from zoo.models.folder import ModelFolder
from zoo.study.groups import Group, Runs, group_runs
from zoo.study.intervals import confidence_interval, interquartile_mean

FORMATS = {".md": "markdown", ".tex": "latex", ".csv": "csv"}
HEADER = ("environment", "recipe", "model", "seeds", "IQM", "95% interval", "worst", "steps", "seconds")
TEXT_COLUMNS = 3
_CSV_NUMBERS = ("mean", "median", "worst", "steps", "seconds")
_MODELS = {
    "best": "best is the checkpoint that did best in the evaluations during training",
    "final": "final is the model at the end of training",
}


def _cells(row: Mapping[str, Any]) -> tuple[Any, ...]:
    largest = max(map(abs, row["scores"]))
    decimals = 2 if largest == 0 else min(12, max(2, 1 - math.floor(math.log10(largest))))

    def shown(score: float) -> str:
        return f"{score:,.{decimals}f}"

    interval = " to ".join(map(shown, row["interval"])) if row["interval"] else "-"
    counts = (f"{row['steps']:,.0f}", f"{row['seconds']:,.0f}")
    summary = (shown(row["iqm"]), interval, shown(row["worst"]))
    return (row["env"], row["name"], row["model"], len(row["scores"]), *summary, *counts)


class Comparison(list[dict[str, Any]]):
    """A dict for each recipe, as `zoo compare --json` gives them. As a notebook cell's last line, it is a table."""

    @property
    def caption(self) -> str:
        """What the numbers are."""
        models = "; ".join(text for name, text in _MODELS.items() if any(row["model"] == name for row in self))
        return (
            "IQM is the interquartile mean of the seeds' scores, and its interval is Student's t. "
            f"Each score is a model's mean return. The model: {models}."
        )

    def cells(self) -> list[tuple[Any, ...]]:
        """The rows as people read them."""
        return [_cells(row) for row in self]

    def table(self, format: str = "markdown") -> str:
        """The table as `markdown`, `latex` or `csv`."""
        if format == "markdown":
            return f"{markdown_table(HEADER, self.cells(), TEXT_COLUMNS)}\n\n{self.caption}\n"
        if format == "latex":
            return f"% {self.caption}\n{latex_table(HEADER, self.cells(), TEXT_COLUMNS)}\n"
        if format != "csv":
            raise UsageError(f"The format must be one of {', '.join(FORMATS.values())}, not {quoted(format)}.")
        header = ("environment", "recipe", "model", "seeds", "iqm", "interval_low", "interval_high", *_CSV_NUMBERS)
        rows = [
            (row["env"], row["name"], row["model"], len(row["scores"]), row["iqm"], *(row["interval"] or (None, None)))
            for row in self
        ]
        numbers = [tuple(row[key] for key in _CSV_NUMBERS) for row in self]
        return csv_table(header, [start + end for start, end in zip(rows, numbers, strict=True)])

    def save(self, out: Path | str, format: str | None = None) -> Path:
        """Write the table. Unless a format is named, the file's ending chooses it: .md, .tex or .csv."""
        path = Path(out).expanduser()
        if format is None and path.suffix.lower() not in FORMATS:
            raise UsageError(f"The table's name must end in {', '.join(FORMATS)}, not {path.name}.")
        write_bytes(path, self.table(format or FORMATS[path.suffix.lower()]).encode())
        return path

    def _repr_markdown_(self) -> str:
        return self.table()


def _which_model(models: Sequence[ModelFolder]) -> str:
    """A run without evaluations keeps its last weights, and so does one that stops at a confirmed score."""
    is_chosen = models[0].config["settings"].get("evaluations") != 0
    is_confirmed = all(model.results["method"] == "confirmation" for model in models)
    return "best" if is_chosen and not is_confirmed else "final"


def _row(group: Group) -> dict[str, Any]:
    results = [model.results for model in group.models]
    for run, result in zip(group.runs, results, strict=True):
        if "mean_reward" not in result:
            raise UsageError(f"{run} has no score yet. Finish it with `zoo resume`, or leave it out.")
    scores = np.array([result["mean_reward"] for result in results], float)
    return {
        "name": group.name,
        "env": group.env,
        "runs": list(map(str, group.runs)),
        "seeds": [model.config["seed"] for model in group.models],
        "model": _which_model(group.models),
        "scores": scores.tolist(),
        "iqm": float(interquartile_mean(scores)),
        "interval": tuple(map(float, confidence_interval(scores))) if len(scores) > 1 else None,
        "mean": float(scores.mean()),
        "median": float(np.median(scores)),
        "worst": float(scores.min()),
        "steps": float(np.median([result.get("steps", 0) for result in results])),
        "seconds": float(np.median([result.get("seconds", 0) for result in results])),
    }


def compare(paths: Runs, *, labels: Sequence[str] | None = None) -> Comparison:
    """Compare the scores of runs. Seeds of one recipe make a row; rows go by environment, and then best first.

    Args:
        paths: Run folders or folders of them, or a dict from labels to those.
        labels: A name for each of the paths.
    """
    rows = map(_row, group_runs(paths, labels))
    return Comparison(sorted(rows, key=lambda row: (row["env"], -row["iqm"])))
