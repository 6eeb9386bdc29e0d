"""Learning curves, with a band across seeds."""

import io
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path, PosixPath, WindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zoo.base.charts import PICTURE_SUFFIXES, chart, label
from zoo.base.files import write_bytes
from zoo.base.markup import csv_table
from zoo.errors import UsageError, printable, quoted
from zoo.study.curves import BANDS, on_common_x, read_curve, smoothed, summarised
from zoo.study.entries import is_rule_entry, labelled_entries
from zoo.study.groups import Group, group_runs

AXES = {"steps": "step", "seconds": "seconds"}
AXIS_LABELS = {
    "steps": "environment steps",
    "episode_return": "return in training",
    "eval_return": "return in evaluation",
}
LEGEND_CHARACTERS = 45
PANEL_INCHES = (6, 3.8)
PANELS_IN_A_ROW = 3
PRINT_DPI = 300
SCREEN_DPI = 110
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
LINE_STYLES = ("-", "--", ":", "-.")

_Path = PosixPath if TYPE_CHECKING or os.name != "nt" else WindowsPath


class Plot(_Path):  # type: ignore[valid-type, misc]
    """The path of a plot. As a notebook cell's last line, it shows the picture."""

    figure: Any = None
    """The matplotlib figure, for last changes of your own. None for a CSV file."""

    def _repr_png_(self) -> bytes | None:
        if self.figure is None:
            return None
        file = io.BytesIO()
        self.figure.savefig(file, format="png", dpi=SCREEN_DPI)
        return file.getvalue()


class _Line(NamedTuple):
    group: Group
    x: np.ndarray
    low_middle_high: np.ndarray
    seeds: list[int]
    """How many runs reach each x."""


def band(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A common x, and the lowest, median and highest y there. A run counts only over the span that it covers."""
    x, columns = on_common_x(curves)
    return x, summarised(columns, "range")


def _line(group: Group, x: str, metric: str, smooth: float, kind: str) -> _Line:
    curves = [smoothed(read_curve(run, AXES[x], metric), smooth) for run in group.runs]
    xs, columns = on_common_x(curves)
    return _Line(group, xs, summarised(columns, kind), [len(column) for column in columns])


def _level_lines(
    rules: list[tuple[Any, str | None]], lines: list[_Line], metric: str, own: Mapping[str, Any]
) -> list[_Line]:
    """Each rule's score in each environment, as a line with no runs across the others."""
    from zoo.api.playing import with_limits
    from zoo.evaluation.scores import evaluate
    from zoo.study.paired import contenders

    kind, _, key = metric.removeprefix("eval_").partition("/")
    if metric not in ("episode_return", "eval_return") and kind not in ("cost", "info"):
        raise UsageError(f"A rule has a return, costs and info, but no {quoted(metric)}.")
    levels = []
    for env in dict.fromkeys(line.group.env for line in lines):
        same = [line for line in lines if line.group.env == env]
        span = np.array([min(line.x[0] for line in same), max(line.x[-1] for line in same)])
        for name, (rule,) in contenders([(same[0].group.runs[0], None), *rules], own)[1:]:
            played = evaluate(with_limits(rule, {key: None} if kind == "cost" else {}))
            level = (
                played.costs[key].mean
                if kind == "cost"
                else played.info.get(key, np.nan)
                if key
                else played.mean_reward
            )
            levels.append(_Line(Group(name, env, [], []), span, np.full((3, 2), level), [0, 0]))
    return levels


def _as_csv(lines: list[_Line], x: str, metric: str, kind: str) -> bytes:
    rows = [
        (line.group.env, line.group.name, place, middle, low, high, seeds, BANDS[kind].meaning)
        for line in lines
        for place, low, middle, high, seeds in zip(
            line.x.tolist(), *line.low_middle_high.tolist(), line.seeds, strict=True
        )
    ]
    return csv_table(("environment", "recipe", x, metric, "low", "high", "seeds", "band"), rows).encode()


def _meaning(seeds: int, kind: str) -> str:
    return f"{BANDS[kind].meaning} of {seeds} seeds" if seeds > 1 else "one seed"


def _draw_panel(axes: Any, lines: list[_Line], places: dict[str, int], kind: str) -> None:
    """The legend says once what the bands are, unless the recipes have different numbers of seeds."""
    meanings = [_meaning(len(line.group.runs), kind) if line.group.runs else "" for line in lines]
    is_alike = len(set(filter(None, meanings))) == 1
    handles = []
    names = []
    for line, meaning in zip(lines, meanings, strict=True):
        turn, place = divmod(places[line.group.name], len(COLOURS))
        low, middle, high = line.low_middle_high
        marker = "o" if line.x[0] == line.x[-1] else None
        style = LINE_STYLES[turn % len(LINE_STYLES)] if line.group.runs else "--"
        handles += axes.plot(line.x, middle, color=COLOURS[place], linestyle=style, marker=marker)
        axes.fill_between(line.x, low, high, color=COLOURS[place], alpha=0.2, linewidth=0)
        name = textwrap.fill(line.group.name, LEGEND_CHARACTERS)
        names.append(name if is_alike or not meaning else f"{name}\n{meaning}")
    legend = axes.legend(handles, ["."] * len(handles), title=meanings[0] if is_alike else None, alignment="left")
    legend.get_title().set(color="dimgrey", fontsize="small")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # Given at first, a name that starts with an underscore may be hidden.


def _y_label(metric: str, smooth: float) -> str:
    name = AXIS_LABELS.get(metric, metric.replace("_", " "))
    return f"{name}, smoothed" if smooth not in (0, 1) else name


def _require_known(out: Path, x: str, smooth: float, kind: str) -> None:
    if x not in AXES:
        raise UsageError(f"The x axis must be steps or seconds, not {quoted(x)}.")
    if kind not in BANDS:
        raise UsageError(f"The band must be one of {', '.join(BANDS)}, not {quoted(kind)}.")
    if not isinstance(smooth, Real) or not 0 <= float(smooth) < 1e9:
        raise UsageError(f"Smooth over a number of points, or over a share of the run below 1, not {quoted(smooth)}.")
    if out.suffix.lower() not in (*PICTURE_SUFFIXES, ".csv"):
        raise UsageError(f"The plot's name must end in .png, .svg, .pdf or .csv, not {out.name}.")


def plot(
    paths: Any,
    out: Path | str,
    x: str = "steps",
    metric: str = "episode_return",
    *,
    labels: Sequence[str] | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    smooth: float = 0,
    band: str = "range",
    **own: Any,
) -> Plot:
    """Draw learning curves: a panel for each environment, and in it a line and a band for each recipe.

    Args:
        paths: Run folders or folders of them, or a dict from labels to those. A rule is drawn as a level line.
        out: A .png, .svg or .pdf file, or a .csv file for the numbers.
        x: `steps` or `seconds`.
        metric: Any number in metrics.jsonl.
        labels: A name for each of the paths.
        title: In place of the environment's name, or above several panels.
        xlabel: In place of the name of `x`.
        ylabel: In place of the name of the metric.
        smooth: Average each run over this many logged points or, below 1, over this share of it.
        band: `range` around the median, `std` around the mean, or the 95% `interval` around the interquartile mean.
        **own: What `zoo.load` needs to make the runs' environment, for a rule to play in.
    """
    path = Plot(os.path.expanduser(out))
    _require_known(path, x, smooth, band)
    paths = list(paths) if isinstance(paths, Iterator) else paths
    entries = labelled_entries(paths, labels)
    if rules := [(entry, name) for entry, name in entries if is_rule_entry(entry)]:
        runs = [(entry, name) for entry, name in entries if not is_rule_entry(entry)]
        paths = {name: entry for entry, name in runs} if runs and runs[0][1] else [entry for entry, _ in runs]
        labels = None
    lines = [_line(group, x, metric, smooth, band) for group in group_runs(paths, labels)]
    lines += _level_lines(rules, lines, metric, own) if rules else []
    if path.suffix.lower() == ".csv":
        write_bytes(path, _as_csv(lines, x, metric, band))
        return path

    envs = list(dict.fromkeys(line.group.env for line in lines))
    # A recipe has the same colour in every panel.
    places = {name: place for place, name in enumerate(dict.fromkeys(line.group.name for line in lines))}
    x_text = AXIS_LABELS.get(x, x) if xlabel is None else xlabel
    y_text = _y_label(metric, smooth) if ylabel is None else ylabel
    with chart(path, len(envs), PANEL_INCHES, PANELS_IN_A_ROW, PRINT_DPI) as panels:
        for axes, env in zip(panels, envs, strict=True):
            _draw_panel(axes, [line for line in lines if line.group.env == env], places, band)
            label(axes, env if title is None or len(envs) > 1 else title, x_text, y_text)
        path.figure = panels[0].figure
        if title and len(envs) > 1:
            path.figure.suptitle(printable(title))
    return path
