"""Small pictures for the progress display, made of characters or of SVG."""

import math
from collections.abc import Sequence

import numpy as np

from zoo.base.text import number

_BARS = " ▁▂▃▄▅▆▇█"
_BLANK_BRAILLE = 0x2800
_BRAILLE_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
"""The bit of each dot in a character, from the top left."""


def _heights(values: Sequence[float]) -> np.ndarray:
    """From 0 for the lowest to 1 for the highest."""
    array = np.array(values, float)
    span = np.ptp(array) if len(array) else 0
    return (array - array.min()) / span if span else np.zeros(len(array))


def sparkline(values: Sequence[float], width: int, ascii_only: bool = False) -> str:
    """A line of at most `width` bars. Each shows the last value of its share of the values."""
    bars = "_.-=*#" if ascii_only else _BARS[1:]
    values_per_bar = max(1.0, len(values) / width)
    ends = [math.ceil(bar * values_per_bar) for bar in range(1, min(width, len(values)) + 1)]
    shown = [values[min(end, len(values)) - 1] for end in ends]
    return "".join(bars[round(height * (len(bars) - 1))] for height in _heights(shown))


def bar_rows(values: Sequence[float], rows: int) -> list[str]:
    """Upright bars, top row first. The lowest value still has a sliver."""
    steps = len(_BARS) - 1
    eighths = 1 + (_heights(values) * (rows * steps - 1)).round().astype(int)
    return ["".join(_BARS[part] for part in (eighths - row * steps).clip(0, steps)) for row in reversed(range(rows))]


def line_rows(shares: Sequence[float], values: Sequence[float], width: int, rows: int) -> list[str]:
    """A line of Braille dots, top row first. Each value lies at its share, from 0 to 1, of the width."""
    dots = np.zeros((4 * rows, 2 * width), bool)
    if values:
        places = np.array(shares).clip(0, 1) * (2 * width - 1)
        columns = np.arange(round(places[0]), round(places[-1]) + 1)
        depths = (1 - np.interp(columns, places, _heights(values))) * (4 * rows - 1)
        levels = depths.round().astype(int)
        for column, level, before in zip(columns, levels, [levels[0], *levels[:-1]], strict=True):
            dots[min(level, before) : max(level, before) + 1, column] = True
    codes = _BLANK_BRAILLE + np.einsum("rywx,yx->rw", dots.reshape(rows, 4, width, 2), _BRAILLE_DOTS)
    return ["".join(map(chr, row)) for row in codes]


def line_svg(shares: Sequence[float], values: Sequence[float], width: int, height: int) -> str:
    """The same line as an SVG picture, with its highest and lowest values beside it."""
    if not values:
        return ""
    pairs = zip(shares, _heights(values), strict=True)
    points = " ".join(f"{share * width:.1f},{2 + (1 - level) * (height - 4):.1f}" for share, level in pairs)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width + 80}" height="{height}" font-size="12" '
        f'fill="currentColor"><rect width="{width}" height="{height}" opacity="0.05"/>'
        f'<polyline points="{points}" fill="none" stroke="#1f77b4" stroke-width="2"/>'
        f'<text x="{width + 6}" y="12">{number(max(values))}</text>'
        f'<text x="{width + 6}" y="{height - 2}">{number(min(values))}</text></svg>'
    )
