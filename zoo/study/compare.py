"""Final scores across seeds, as interquartile means with bootstrap intervals (arXiv 2108.13264)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UsageError
from zoo.models.folder import ModelFolder
from zoo.study.groups import group_runs
from zoo.training.run_folder import MODEL

RESAMPLES = 10_000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis without its lowest and highest quarter, rounded down to whole scores."""
    count = scores.shape[-1]
    quarter = count // 4
    return np.sort(scores, -1)[..., quarter : count - quarter].mean(-1)


def bootstrap_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """The 95% confidence interval of the interquartile mean. A single score has none."""
    if len(scores) < 2:
        return None
    resampled = np.random.default_rng(0).choice(np.sort(scores), (RESAMPLES, len(scores)))
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return float(low), float(high)


def compare(paths: Sequence[Path | str]) -> list[dict[str, Any]]:
    """A row for each group of runs, by environment and then best first."""
    rows: list[dict[str, Any]] = []
    for group in group_runs(paths):
        results = [ModelFolder(run / MODEL).results for run in group.runs]
        for run, result in zip(group.runs, results, strict=True):
            if "mean_reward" not in result:
                raise UsageError(f"{run} has no score yet. Finish it with `zoo resume`, or leave it out.")
        scores = [result["mean_reward"] for result in results]
        rows.append(
            {
                "name": group.name,
                "env": group.env,
                "runs": list(map(str, group.runs)),
                "scores": scores,
                "iqm": float(interquartile_mean(np.array(scores))),
                "interval": bootstrap_interval(scores),
                "median": float(np.median(scores)),
                "worst": min(scores),
                "steps": float(np.median([result.get("steps", 0) for result in results])),
                "seconds": float(np.median([result.get("seconds", 0) for result in results])),
            }
        )
    return sorted(rows, key=lambda row: (row["env"], -row["iqm"]))
