"""One style for every chart. It avoids pyplot, so it needs no display and leaves a notebook's figures alone."""

import math
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from zoo.base.files import replacing
from zoo.errors import UsageError, printable

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
LINE_CHARACTERS = 60
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # A name with dollar signs is text, not a formula.
    "pdf.fonttype": 42,  # Many publishers refuse the default, Type 3.
}


@contextmanager
def chart(
    path: Path, panels: int = 1, size: tuple[float, float] = (7, 4), most_in_a_row: int = 9, dpi: int = 110
) -> Iterator[list[Any]]:
    """Give the axes of `panels` charts side by side, and save the figure when the block ends."""
    suffix = path.suffix.lower()
    if suffix not in PICTURE_SUFFIXES:
        raise UsageError(f"The picture's name must end in .png, .svg or .pdf, not {path.name}.")
    with rc_context(_STYLE):
        width, height = size
        rows = math.ceil(panels / most_in_a_row)
        columns = math.ceil(panels / rows)
        figure = Figure((width * columns, height * rows), layout="constrained")
        yield [figure.add_subplot(rows, columns, place + 1) for place in range(panels)]
        metadata = {"Software": None} if suffix == ".png" else None
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=dpi, metadata=metadata)


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), LINE_CHARACTERS, max_lines=3)


def label(axes: Any, title: str, x_label: str, y_label: str) -> None:
    axes.set(title=_wrapped(title), xlabel=_wrapped(x_label), ylabel=_wrapped(y_label))
    _, largest_x = axes.get_xlim()
    if largest_x > 1e4:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))  # 200k rather than 200000.
    labelled_lines, _ = axes.get_legend_handles_labels()
    if labelled_lines:
        axes.legend()
