"""A panel beside a video's frames, which shows what the policy thinks of each."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary
from PIL import Image, ImageDraw, ImageFont

from zoo.base.text import number
from zoo.collect.inspection import Inspection
from zoo.errors import printable
from zoo.spaces.leaves import Leaf
from zoo.spaces.spaces import WIDEST_RANGE, Spaces

WIDTH = 320
LEAST_HEIGHT = 320
MARGIN = 12
ROW = 22
TRACE_HEIGHT = 70
BAR_LEFT = 96
BAR_RIGHT = 232
BACKGROUND = "#181c22"
TRACK = "#2c333d"
TEXT = "#e8eaed"
FAINT = "#9aa3ad"
BLUE = "#56b4e9"
ORANGE = "#e69f00"


class Bar(NamedTuple):
    """A row of the panel. Its places run from 0 to 1 along the track."""

    name: str
    start: float
    end: float
    caption: str
    taken: float | None
    """Where to mark the action that was taken, if this row shows it."""
    priority: float


def _choice_bars(name: str, probabilities: np.ndarray, start: int, action: int) -> Iterator[Bar]:
    for index, chance in enumerate(probabilities.tolist()):
        is_taken = start + index == action
        yield Bar(f"{name}{start + index}", 0, chance, f"{chance:.0%}", chance if is_taken else None, chance + is_taken)


def _q_bars(q_values: np.ndarray, start: int, action: int) -> Iterator[Bar]:
    """From the lowest legal value to the highest."""
    legal = q_values[np.isfinite(q_values)]
    for index, value in enumerate(q_values.tolist()):
        if not math.isfinite(value):
            yield Bar(str(start + index), 0, 0, "illegal", None, -1)
            continue
        share = 0.05 + 0.95 * (value - legal.min()) / (np.ptp(legal) or 1)
        is_taken = start + index == action
        yield Bar(str(start + index), 0, share, number(value), share if is_taken else None, share + is_taken)


def _short(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1000 else f"{value:.2g}"


def _box_bars(names: list[str], leaf: Leaf, mean: np.ndarray, std: np.ndarray, action: np.ndarray) -> Iterator[Bar]:
    """An element without bounds is drawn within ±3."""
    lows, highs = (np.where(np.abs(bound) < WIDEST_RANGE, bound, np.sign(bound) * 3).ravel() for bound in leaf.bounds)
    for name, low, high, middle, spread, taken in zip(names, lows, highs, mean, std, action, strict=True):
        start, end, mark = ((np.array([middle - spread, middle + spread, taken]) - low) / (high - low or 1)).clip(0, 1)
        yield Bar(name, start, end, _short(middle) + f" ±{_short(spread)}" * bool(spread), mark, 1)


def _leaf_bars(leaf: Leaf, seen: Inspection, action: Any) -> Iterator[Bar]:
    space = leaf.space
    taken = np.ravel(leaf.pick(action))
    stem = "/".join(map(printable, leaf.path))
    names = [f"{stem}[{index}]" for index in range(len(taken))]
    if isinstance(space, Box):
        std = np.zeros(len(taken)) if seen.std is None else np.ravel(leaf.pick(seen.std))
        yield from _box_bars(names, leaf, np.ravel(leaf.pick(seen.mean)), std, taken)
    elif isinstance(space, MultiBinary):
        for name, chance, is_on in zip(names, np.ravel(leaf.pick(seen.probabilities)), taken, strict=True):
            yield Bar(name, 0, chance, f"{chance:.0%}", chance if is_on else None, 1)
    elif isinstance(space, Discrete):
        yield from _choice_bars(stem and f"{stem}: ", leaf.pick(seen.probabilities), int(space.start), taken[0])
    else:
        for name, *element in zip(names, leaf.pick(seen.probabilities), np.ravel(space.start), taken, strict=True):
            yield from _choice_bars(f"{name}: ", *element)


def _named(bars: list[Bar], spaces: Spaces) -> list[Bar]:
    if len(bars) != len(spaces.action_names):
        return bars
    return [bar._replace(name=name) for bar, name in zip(bars, spaces.action_names, strict=True)]


def bars_of(seen: Inspection, action: Any, spaces: Spaces) -> tuple[str, list[Bar]]:
    """A heading, and a bar for each choice or element of the action."""
    if seen.q_values is not None:
        return "Q-values", _named(
            list(_q_bars(seen.q_values, int(spaces.action_leaves[0].space.start), action)), spaces
        )
    bars = _named([bar for leaf in spaces.action_leaves for bar in _leaf_bars(leaf, seen, action)], spaces)
    if seen.mean is None:
        return "action probabilities", bars
    return "action: mean and deviation" if seen.probabilities is None and seen.std is not None else "action", bars


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


class Overlay:
    """The panel of one episode."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self.values: list[float] = []
        self.heading = ""
        self.bars: list[Bar] = []
        self.step = -1

    def see(self, seen: Inspection, action: Any) -> None:
        self.step += 1
        self.heading, self.bars = bars_of(seen, action, self.spaces)
        if seen.value is not None:
            self.values.append(float(np.ravel(seen.value)[0]))

    def beside(self, frame: np.ndarray) -> np.ndarray:
        """A small frame is enlarged to the panel's height."""
        zoom = math.ceil(LEAST_HEIGHT / len(frame))
        picture = frame.repeat(zoom, 1).repeat(zoom, 0) if zoom > 1 else frame
        panel = Image.new("RGB", (WIDTH, len(picture)), BACKGROUND)
        draw = ImageDraw.Draw(panel)
        draw.text((WIDTH - MARGIN, MARGIN), f"step {self.step}", FAINT, _font(13), "ra")
        top = self._draw_value(draw) if self.values else MARGIN
        self._draw_bars(draw, top, len(picture) - MARGIN)
        return np.hstack([picture, np.asarray(panel)])

    def _draw_value(self, draw: ImageDraw.ImageDraw) -> int:
        """The value and its course so far. Returns where the next part may start."""
        draw.text((MARGIN, MARGIN), f"value {number(self.values[-1])}", TEXT, _font(16))
        top = MARGIN + ROW + 4
        bottom = top + TRACE_HEIGHT
        draw.rectangle((MARGIN, top, BAR_RIGHT, bottom), TRACK)
        low = min(self.values)
        high = max(self.values)
        xs = np.linspace(MARGIN, BAR_RIGHT, len(self.values))
        ys = bottom - TRACE_HEIGHT * (np.array(self.values) - low) / (high - low or 1)
        draw.line(list(zip(xs, ys, strict=True)), BLUE, 2)
        draw.text((BAR_RIGHT + 6, top), number(high), FAINT, _font(12))
        draw.text((BAR_RIGHT + 6, bottom), number(low), FAINT, _font(12), "ld")
        return bottom + MARGIN + 4

    def _draw_bars(self, draw: ImageDraw.ImageDraw, top: int, bottom: int) -> None:
        room = (bottom - top) // ROW - 1
        by_priority = sorted(range(len(self.bars)), key=lambda index: -self.bars[index].priority)
        share = f" ({room} of {len(self.bars)})" if len(self.bars) > room else ""
        draw.text((MARGIN, top), self.heading + share, TEXT, _font(14))

        def x(place: float) -> float:
            return BAR_LEFT + place * (BAR_RIGHT - BAR_LEFT)

        for row, index in enumerate(sorted(by_priority[:room]), 1):
            bar = self.bars[index]
            middle = top + row * ROW + ROW // 2
            colour = FAINT if bar.taken is None else TEXT
            draw.text((BAR_LEFT - 8, middle), bar.name[-13:], colour, _font(13), "rm")
            draw.rectangle((BAR_LEFT, middle - 6, BAR_RIGHT, middle + 6), TRACK)
            if x(bar.end) - x(bar.start) >= 1:
                draw.rectangle((x(bar.start), middle - 6, x(bar.end), middle + 6), BLUE)
            if bar.taken is not None:
                draw.rectangle((x(bar.taken) - 2, middle - 9, x(bar.taken) + 1, middle + 9), ORANGE)
            draw.text((BAR_RIGHT + 6, middle), bar.caption, colour, _font(13), "lm")
