"""Charts made of characters, for the progress display."""

from collections.abc import Sequence

import numpy as np

_BARS = " ▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-=*#"


def _levels(values: Sequence[float], count: int) -> np.ndarray:
    """From 0 for the lowest value to `count` − 1 for the highest."""
    above_lowest = np.array(values, float) - min(values)
    return (above_lowest / (above_lowest.max() or 1) * (count - 1)).round().astype(int)


def sparkline(values: Sequence[float], width: int, ascii_only: bool = False) -> str:
    """A line of at most `width` bars. Each shows the last value of its share of the values."""
    bars = _ASCII_BARS if ascii_only else _BARS[1:]
    shown = [share[-1] for share in np.array_split(values, min(width, len(values)))]
    return "".join(bars[level] for level in _levels(shown, len(bars)))


def bar_rows(values: Sequence[float], rows: int) -> list[str]:
    """Upright bars, top row first. The lowest value still has a sliver."""
    steps = len(_BARS) - 1
    eighths = 1 + _levels(values, rows * steps)
    return ["".join(_BARS[part] for part in (eighths - row * steps).clip(0, steps)) for row in reversed(range(rows))]
