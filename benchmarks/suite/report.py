"""The table of results, and the bar that a result must meet."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from harness import table
from suite.references import reference
from suite.runs import BASELINE, Result
from suite.task import Task
from suite.tasks import TASKS
from zoo.base.text import number
from zoo.study.intervals import interquartile_mean

OPTIMUM_MARGIN = 0.05
STANDARD_ERRORS = 2
ROUNDING = 1e-4
"""Of the returns in references.json."""


def is_clearly_behind(returns: np.ndarray, others: np.ndarray) -> bool:
    """On the same seeds, so the noise is that of their differences."""
    gaps = others - returns
    return bool(gaps.mean() > STANDARD_ERRORS * gaps.std(ddof=1) / len(gaps) ** 0.5 + ROUNDING)


def meets_bar(task: Task, returns: np.ndarray, target: np.ndarray) -> bool:
    if task.solved is not None:
        return bool(returns.mean() >= task.solved)
    if task.is_optimal:
        return bool(returns.mean() >= target.mean() - OPTIMUM_MARGIN * abs(target.mean()))
    return not is_clearly_behind(returns, target)


class Standing(NamedTuple):
    """Of one label on one task."""

    returns: np.ndarray
    """Those of the median training seed."""
    normalised: float
    is_met: bool
    cell: str


def standing(name: str, runs: Sequence[Result]) -> Standing:
    """A run that failed counts as chance."""
    known = reference(name)
    chance, target = known["chance"], np.array(known["returns"])
    ranked = sorted((np.array(run.get("returns", [chance] * len(target))) for run in runs), key=np.mean)
    returns = np.mean([ranked[(len(runs) - 1) // 2], ranked[len(runs) // 2]], axis=0)
    failures = sum("error" in run for run in runs)
    if failures == len(runs):
        return Standing(returns, 0.0, False, "failed")
    normalised = float((returns.mean() - chance) / (target.mean() - chance))
    is_met = meets_bar(TASKS[name], returns, target)
    worst = f", worst of {len(runs)} {number(ranked[0].mean())}" if len(runs) > 1 else ""
    failed = f", {failures} failed" if failures else ""
    cell = f"{number(returns.mean())} ({normalised:.2f}) {'✓' if is_met else '✗'}{worst}{failed}"
    return Standing(returns, normalised, is_met, cell)


def task_cells(name: str) -> list[str]:
    task, known = TASKS[name], reference(name)
    sort = "solved" if task.solved is not None else "optimum" if task.is_optimal else "rule"
    notes = ", held aside" * task.held_aside + f", {task.episodes} episodes" * (task.episodes != Task.episodes)
    score = number(np.mean(known["returns"]))
    return [name + notes, task.kind, f"{score} ({sort}: {task.reference})", number(known["chance"])]


def summary(column: dict[str, Standing], baseline: dict[str, Standing]) -> dict[str, str]:
    met = sum(each.is_met for each in column.values())
    worst = min(column, key=lambda name: column[name].normalised)
    lines = {
        "Meets the bar": f"{met} of {len(column)} ({met / len(column):.0%})",
        "Interquartile mean": f"{interquartile_mean(np.array([each.normalised for each in column.values()])):.2f}",
        "Worst task": f"{worst} ({column[worst].normalised:.2f})",
    }
    if baseline:
        shared = [name for name in column if name in baseline]
        behind = [name for name in shared if is_clearly_behind(column[name].returns, baseline[name].returns)]
        lines["Clearly behind Stable-Baselines3"] = ", ".join(behind) or "none"
    return lines


def markdown(results: Collection[Result]) -> str:
    """A column for each label. In brackets, 0 is chance and 1 the reference."""
    runs: dict[str, dict[str, list[Result]]] = {}
    for result in results:
        runs.setdefault(result["label"], {}).setdefault(result["task"], []).append(result)
    columns = {label: {name: standing(name, seeds) for name, seeds in tasks.items()} for label, tasks in runs.items()}
    baseline = next((columns[result["label"]] for result in results if result["recipe"]["agent"] == BASELINE), {})
    rows = [
        [*task_cells(name), *(column[name].cell if name in column else "" for column in columns.values())]
        for name in TASKS
        if any(name in column for column in columns.values())
    ]
    summaries = [summary(column, baseline) for column in columns.values()]
    foot = [[f"**{line}**", "", "", "", *(each[line] for each in summaries)] for line in next(iter(summaries), ())]
    return table(["Task", "Kind", "Reference", "Chance", *columns], rows + foot)
