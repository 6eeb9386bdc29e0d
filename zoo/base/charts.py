"""One look for every chart. Uses no pyplot, so it needs no display and disturbs no notebook."""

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
    """Give axes side by side, and save them on leaving."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"The picture's name must end in .png, .svg or .pdf, not {path.name}.")
    with rc_context(_STYLE):
        figure = Figure((size[0] * panels, size[1]), layout="constrained")
        yield list(figure.subplots(1, panels, squeeze=False)[0])
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=110, metadata={"Software": None} if path.suffix.lower() == ".png" else None)


def label(axes: Any, title: str, x_label: str, y_label: str) -> None:
    axes.set(title=printable(title)[:80], xlabel=printable(x_label)[:80], ylabel=printable(y_label)[:80])
    axes.xaxis.set_major_formatter(
        EngFormatter(sep="") if axes.get_xlim()[1] > 1e4 else axes.xaxis.get_major_formatter()
    )
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
