"""Learning curves, with a band across seeds."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zoo.base.charts import chart, label
from zoo.errors import UsageError, quoted, suggestion
from zoo.models.folder import is_number
from zoo.study.groups import group_runs
from zoo.training.run_folder import read_metrics

AXES = {"steps": "step", "seconds": "seconds"}
POINTS = 300
LEGEND_CHARACTERS = 45


def _curve(run: Path, x_key: str, metric: str) -> np.ndarray:
    rows = list(read_metrics(run))
    points = [(row[x_key], row[metric]) for row in rows if is_number(row.get(x_key)) and is_number(row.get(metric))]
    if not points:
        names = {name for row in rows for name, value in row.items() if is_number(value)}
        raise UsageError(f"{run} has logged no {quoted(metric)}.{suggestion(metric, names)}")
    return np.array(points, float)


def band(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A common x, and the lowest, median and highest y there. A run counts only over the span that it covers."""
    first = min(curve[0, 0] for curve in curves)
    last = max(curve[-1, 0] for curve in curves)
    x = np.linspace(first, last, POINTS)
    ys = np.array([np.interp(x, curve[:, 0], curve[:, 1], left=np.nan, right=np.nan) for curve in curves])
    covered = ~np.isnan(ys).all(0)
    return x[covered], np.nanpercentile(ys[:, covered], [0, 50, 100], axis=0)


def plot(paths: Sequence[Path | str], out: Path | str, x: str = "steps", metric: str = "episode_return") -> Path:
    """A panel for each environment, and in it the median and range of each group of runs."""
    if x not in AXES:
        raise UsageError(f"The x axis must be steps or seconds, not {quoted(x)}.")
    groups = group_runs(paths)
    envs = list(dict.fromkeys(group.env for group in groups))
    with chart(Path(out), len(envs)) as panels:
        for group in groups:
            axes = panels[envs.index(group.env)]
            xs, (low, median, high) = band([_curve(run, AXES[x], metric) for run in group.runs])
            name = textwrap.fill(group.name, LEGEND_CHARACTERS)
            if len(group.runs) > 1:
                name += f"\nmedian and range of {len(group.runs)}"
            is_one_point = xs[0] == xs[-1]
            (line,) = axes.plot(xs, median, label=name, marker="o" if is_one_point else None)
            axes.fill_between(xs, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        for axes, env in zip(panels, envs, strict=True):
            label(axes, env, x, metric.replace("_", " "))
    return Path(out)
