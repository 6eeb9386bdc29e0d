"""Scores across seeds, as interquartile means with confidence intervals."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.base.files import write_bytes
from zoo.base.markup import csv_table, latex_table, markdown_table
from zoo.base.text import number
from zoo.errors import UsageError, printable, quoted
from zoo.models.folder import ModelFolder
from zoo.settings import read_limits
from zoo.study.entries import is_runs, labelled_entries
from zoo.study.groups import Group, group_runs
from zoo.study.intervals import confidence_interval, interquartile_mean

FORMATS = {".md": "markdown", ".tex": "latex", ".csv": "csv"}
HEADER = ("environment", "recipe", "model", "seeds", "IQM", "95% interval", "worst", "steps", "seconds")
TEXT_COLUMNS = 3
_CSV_NUMBERS = ("mean", "median", "worst", "steps", "seconds")
_MODELS = {
    "best": "best is the checkpoint that did best in the evaluations during training",
    "final": "final is the model at the end of training",
}


def _formatter(row: Mapping[str, Any]) -> Callable[[float], str]:
    largest = max(map(abs, row["scores"]))
    decimals = 2 if largest == 0 else min(12, max(2, 1 - math.floor(math.log10(largest))))
    return lambda score: f"{score:,.{decimals}f}"


def _span(interval: Sequence[float] | None, shown: Callable[[float], str]) -> str:
    return " to ".join(map(shown, interval)) if interval else "-"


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

    @property
    def header(self) -> tuple[str, ...]:
        return (*self._own_header, *self._extras())

    _own_header: tuple[str, ...] = HEADER
    _csv_header: tuple[str, ...] = (
        "environment",
        "recipe",
        "model",
        "seeds",
        "iqm",
        "interval_low",
        "interval_high",
        *_CSV_NUMBERS,
    )

    def _own_cells(self, row: Mapping[str, Any]) -> tuple[Any, ...]:
        shown = _formatter(row)
        summary = (shown(row["iqm"]), _span(row["interval"], shown), shown(row["worst"]))
        return (len(row["scores"]), *summary, f"{row['steps']:,.0f}", f"{row['seconds']:,.0f}")

    def _csv_cells(self, row: Mapping[str, Any]) -> tuple[Any, ...]:
        return (len(row["scores"]), row["iqm"], *(row["interval"] or (None, None)), *(row[key] for key in _CSV_NUMBERS))

    def _extras(self) -> dict[str, list[float | None]]:
        """A column for each cost, for the share of episodes over its limit, and for each number of `info`."""
        tables = []
        for row in self:
            table: dict[str, float] = {}
            for name, cost in row["costs"].items():
                table |= {
                    printable(name): cost["mean"],
                    printable(f"% over {name}={cost['limit']:g}"): 100 * cost["share_over"],
                }
            tables.append(table | row.get("info", {}))
        return {name: [table.get(name) for table in tables] for table in tables for name in table}

    def _rows(self, cells: Callable[[Any], tuple[Any, ...]], shown: Callable[[Any], Any]) -> list[tuple[Any, ...]]:
        extras = self._extras().values()
        return [
            (row["env"], row["name"], row["model"], *cells(row), *(shown(column[place]) for column in extras))
            for place, row in enumerate(self)
        ]

    def cells(self) -> list[tuple[Any, ...]]:
        """The rows as people read them."""
        return self._rows(self._own_cells, number)

    def table(self, format: str = "markdown") -> str:
        """The table as `markdown`, `latex` or `csv`."""
        if format == "markdown":
            return f"{markdown_table(self.header, self.cells(), TEXT_COLUMNS)}\n\n{self.caption}\n"
        if format == "latex":
            return f"% {self.caption}\n{latex_table(self.header, self.cells(), TEXT_COLUMNS)}\n"
        if format != "csv":
            raise UsageError(f"The format must be one of {', '.join(FORMATS.values())}, not {quoted(format)}.")
        return csv_table((*self._csv_header, *self._extras()), self._rows(self._csv_cells, lambda value: value))

    def save(self, out: Path | str, format: str | None = None) -> Path:
        """Write the table. Unless a format is named, the file's ending chooses it: .md, .tex or .csv."""
        path = Path(out).expanduser()
        if format is None and path.suffix.lower() not in FORMATS:
            raise UsageError(f"The table's name must end in {', '.join(FORMATS)}, not {path.name}.")
        write_bytes(path, self.table(format or FORMATS[path.suffix.lower()]).encode())
        return path

    def _repr_markdown_(self) -> str:
        return self.table()


class PairedComparison(Comparison):
    """Of policies that played the same episodes."""

    _own_header = (
        "environment",
        "policy",
        "kind",
        "score",
        "95% interval",
        "difference",
        "its 95% interval",
        "verdict",
    )
    _csv_header = (*_own_header[:4], "interval_low", "interval_high", "difference", "difference_low", "difference_high")

    @property
    def caption(self) -> str:
        return (
            f"Each score is the mean return of the same {self[0]['episodes']:,} episodes. A difference is taken "
            "from the baseline's return in each of them, and intervals are Student's t."
        )

    def _own_cells(self, row: Mapping[str, Any]) -> tuple[Any, ...]:
        shown = _formatter(row)
        score = (shown(row["mean"]), _span(row["interval"], shown))
        if row["difference"] is None:
            return (*score, "-", "-", "baseline")
        low, high = row["difference_interval"] or (0, 0)
        verdict = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
        return (*score, shown(row["difference"]), _span(row["difference_interval"], shown), verdict)

    def _csv_cells(self, row: Mapping[str, Any]) -> tuple[Any, ...]:
        difference = (row["difference"], *(row["difference_interval"] or (None, None)))
        return (row["mean"], *(row["interval"] or (None, None)), *difference)


def _mean_costs(results: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
    return {
        name: {
            key: float(np.mean([result.get("costs", {}).get(name, cost)[key] for result in results])) for key in cost
        }
        for name, cost in results[0].get("costs", {}).items()
    }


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
        "costs": _mean_costs(results),
    }


def compare(
    paths: Any,
    *,
    labels: Sequence[str] | None = None,
    episodes: int | None = None,
    info: Sequence[str] = (),
    limits: Mapping[str, float] | Sequence[str] = (),
    **own: Any,
) -> Comparison:
    """Compare the scores of runs. Seeds of one recipe make a row; rows go by environment, and then best first.

    If there is anything but runs, or any argument after `labels`, they all play the same episodes instead. Each row
    then has its difference from the first rule or, without a rule, from the first of them.

    Args:
        paths: Run folders, folders of them, model folders, agents and rules, or a dict from labels to those.
        labels: A name for each of the paths.
        episodes: How many to play; by default 100.
        info: Numbers of each episode's last `info` to show. `KEY_sum` is the sum of KEY over the episode.
        limits: Costs to show against these limits, beside those that any of the models has.
        **own: As for `zoo.load`, such as `env`. Without it, a rule plays the first model's task.
    """
    paths = list(paths) if isinstance(paths, Iterator) else paths
    entries = labelled_entries(paths, labels)
    own = {key: value for key, value in own.items() if value is not None and value not in ({}, (), [])}
    if all(is_runs(entry) for entry, _ in entries) and not (episodes or info or limits or own):
        rows = map(_row, group_runs(paths, labels))
        return Comparison(sorted(rows, key=lambda row: (row["env"], -row["iqm"])))
    from zoo.study.paired import contenders, paired_rows

    if not entries or (labels and entries[0][1] is None):
        raise UsageError("Give at least one policy, and a label for each or for none.")
    keys = [info] if isinstance(info, str) else list(info)
    return PairedComparison(
        paired_rows(contenders(entries, own), episodes or 100, keys, read_limits(limits), "env" in own)
    )
