"""One style for every chart. It avoids pyplot, so it needs no display and leaves a notebook's figures alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from zoo.base.files import replacing
from zoo.errors import UsageError, printable

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # A name with dollar signs is text, not a formula.
}


@contextmanager
def chart(path: Path, panels: int = 1, size: tuple[float, float] = (7, 4)) -> Iterator[list[Any]]:
    """Give the axes of `panels` charts side by side, and save the figure when the block ends."""
    suffix = path.suffix.lower()
    if suffix not in (".png", ".svg", ".pdf"):
        raise UsageError(f"The picture's name must end in .png, .svg or .pdf, not {path.name}.")
    with rc_context(_STYLE):
        width, height = size
        figure = Figure((width * panels, height), layout="constrained")
        yield list(figure.subplots(1, panels, squeeze=False)[0])
        metadata = {"Software": None} if suffix == ".png" else None
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=110, metadata=metadata)


def label(axes: Any, title: str, x_label: str, y_label: str) -> None:
    axes.set(title=printable(title)[:80], xlabel=printable(x_label)[:80], ylabel=printable(y_label)[:80])
    _, largest_x = axes.get_xlim()
    if largest_x > 1e4:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))  # 200k rather than 200000.
    labelled_lines, _ = axes.get_legend_handles_labels()
    if labelled_lines:
        axes.legend()
