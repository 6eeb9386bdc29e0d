"""The numbers behind a plot: each run's curve, smoothed, and their middle and band across seeds."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.errors import UsageError, quoted, suggestion
from zoo.models.folder import is_number
from zoo.study.intervals import confidence_interval, interquartile_mean
from zoo.training.run_folder import metric_lines, metric_row, read_metrics

POINTS = 300
_JSON_NUMBER = rb": ?(-?\d{1,99}(?:\.\d+)?(?:e-\d+|e\+?\d\d?)?)[,}]"
"""After a key. Like `is_number`, it leaves out what is too large to draw."""


class BandKind(NamedTuple):
    meaning: str
    summarise: Callable[[np.ndarray], Any]
    """From the values of two or more runs at one x to the band's low, middle and high."""


def _deviation(values: np.ndarray) -> np.ndarray:
    return values.mean() + values.std(ddof=1) * np.array([-1, 0, 1])


def _interval(values: np.ndarray) -> Sequence[np.ndarray]:
    low, high = confidence_interval(values)
    return low, interquartile_mean(values), high


BANDS = {
    "range": BandKind("median and range", lambda values: np.percentile(values, [0, 50, 100])),
    "std": BandKind("mean and standard deviation", _deviation),
    "interval": BandKind("IQM and 95% interval", _interval),
}


def _number_finder(key: str) -> Callable[[bytes], re.Match[bytes] | None]:
    return re.compile(re.escape(json.dumps(key).encode()) + _JSON_NUMBER).search


def _points(run: Path, x_key: str, metric: str) -> Iterator[tuple[float, float]]:
    """Searching a line for two numbers is four times as quick as parsing all of it."""
    find_x, find_y = _number_finder(x_key), _number_finder(metric)
    for line in metric_lines(run):
        is_one_flat_object = line.rfind(b"{") == 0 and line.endswith(b"}\n")
        if is_one_flat_object:
            if (y := find_y(line)) and (x := find_x(line)):
                yield float(x[1]), float(y[1])
        elif is_number((row := metric_row(line)).get(metric)) and is_number(row.get(x_key)):
            yield row[x_key], row[metric]


def read_curve(run: Path, x_key: str, metric: str) -> np.ndarray:
    """[points, 2]"""
    points = np.fromiter(chain.from_iterable(_points(run, x_key, metric)), float).reshape(-1, 2)
    if not len(points):
        names = {name for row in read_metrics(run) for name, value in row.items() if is_number(value)}
        raise UsageError(f"{run} has logged no {quoted(metric)}.{suggestion(metric, names)}")
    return points


def smoothed(curve: np.ndarray, window: float) -> np.ndarray:
    """A centred moving average, over that many points or, below 1, over that share of them.

    The window narrows evenly towards the ends, so that a rising curve is neither lifted nor lowered there.
    """
    count = len(curve)
    places = np.arange(count)
    half_window = int(window if window >= 1 else window * count) // 2
    if not half_window:
        return curve
    reach = np.minimum(min(half_window, count), np.minimum(places, count - 1 - places))
    sums = np.insert(curve[:, 1].cumsum(), 0, 0)
    means = (sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1)
    return np.stack([curve[:, 0], means], 1)


def on_common_x(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """A common x, and at each the values of the runs whose span covers it."""
    if all(np.array_equal(curve[:, 0], curves[0][:, 0]) for curve in curves) and len(curves[0]) <= POINTS:
        x = curves[0][:, 0]
    else:
        x = np.linspace(min(curve[0, 0] for curve in curves), max(curve[-1, 0] for curve in curves), POINTS)
    ys = np.array([np.interp(x, curve[:, 0], curve[:, 1], left=np.nan, right=np.nan) for curve in curves])
    covered = ~np.isnan(ys).all(0)
    return x[covered], [column[~np.isnan(column)] for column in ys[:, covered].T]


def summarised(columns: Sequence[np.ndarray], kind: str) -> np.ndarray:
    """The low, middle and high at each x. A lone run has no band. -> [3, points]"""
    return np.array([BANDS[kind].summarise(values) if len(values) > 1 else values.repeat(3) for values in columns]).T
