"""Progress while training: live in a terminal or notebook, plain lines anywhere else.

It is in the core, not the command line, because notebooks use it too.
"""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from zoo.base.text import duration, number
from zoo.training.callbacks import Cycle
from zoo.training.trainable import Trainable

REDRAW_SECONDS = 0.25
PLAIN_LINES = 20
PLAIN_LINE_SECONDS = 30


def sparkline(values: Sequence[float], width: int, ascii_only: bool = False) -> str:
    bars = "_.-=*#" if ascii_only else "▁▂▃▄▅▆▇█"
    step = max(1.0, len(values) / width)
    shown = [
        values[min(len(values) - 1, math.ceil((index + 1) * step) - 1)] for index in range(min(width, len(values)))
    ]
    low, span = min(shown, default=0), max(shown, default=0) - min(shown, default=0)
    return "".join(bars[round((value - low) / span * (len(bars) - 1)) if span else 0] for value in shown)


class Progress:
    """A training callback. It draws from the training thread, so that it takes no time from it unasked."""

    def __init__(self, agent: Trainable[Any, Any], console: Console | None = None) -> None:
        self.agent, self.console = agent, console or Console(stderr=True)
        is_live = (self.console.is_terminal and not self.console.is_dumb_terminal) or self.console.is_jupyter
        self.live = Live(console=self.console, auto_refresh=False) if is_live else None
        self.marks = deque([(time.monotonic(), agent.run_state.history.steps)], maxlen=40)
        self.cycle: Cycle | None = None

    def __enter__(self) -> Self:
        if self.live and self.console.is_jupyter:
            from IPython.display import display

            # Rich's own live display needs ipywidgets; updating one output in place needs nothing.
            self.output = display(Text("Starting"), display_id=True)
        elif self.live:
            self.live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.live and self.cycle:
            self._draw(self.cycle)
        if self.live:
            self.live.stop()

    def __call__(self, cycle: Cycle) -> None:
        self.cycle, now, step = cycle, time.monotonic(), cycle.metrics["step"]
        last_time, last_step = self.marks[-1]
        if self.live:
            is_due = now - last_time > REDRAW_SECONDS
        else:
            is_due = step * PLAIN_LINES // cycle.total > last_step * PLAIN_LINES // cycle.total
        if is_due or now - last_time > PLAIN_LINE_SECONDS:
            self.marks.append((now, step))
            self._draw(cycle)

    def _draw(self, cycle: Cycle) -> None:
        (first_time, first_step), (last_time, last_step) = self.marks[0], self.marks[-1]
        speed = (last_step - first_step) / (last_time - first_time) if last_step > first_step else None
        speed = speed or cycle.metrics["steps_per_second"]
        left = duration(max(0, cycle.total - cycle.metrics["step"]) / speed)
        if not self.live:
            self.console.print(Text(self._line(cycle, speed, left)), soft_wrap=True)
        elif self.console.is_jupyter:
            self.output.update(self._table(cycle, speed, left))
        else:
            self.live.update(self._table(cycle, speed, left), refresh=True)

    def _line(self, cycle: Cycle, speed: float, left: str) -> str:
        metrics = cycle.metrics
        rows = self.agent.progress_rows(metrics)
        extras = "".join(f"  {name} {value}" for name, value in rows.items() if isinstance(value, str))
        return (
            f"step {metrics['step']:,}/{cycle.total:,}  return {number(metrics['episode_return'])}{extras}  "
            f"{speed:,.0f} steps/s  {duration(metrics['seconds'])} elapsed, {left} left"
        )

    def _table(self, cycle: Cycle, speed: float, left: str) -> RenderableType:
        metrics, history = cycle.metrics, self.agent.run_state.history
        width = max(10, min(40, self.console.width - 40))
        curve = sparkline(
            [point[2] for point in self.agent.run_state.curve.points], width, self.console.options.ascii_only
        )
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(cycle.total, metrics["step"], width), Text(f"{metrics['step']:,} / {cycle.total:,}"))
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        table.add_row("steps", bar)
        table.add_row(
            "return", Text.assemble((curve.ljust(width), "cyan"), " ", (number(metrics["episode_return"]), "bold"))
        )
        table.add_row("time", Text(f"{duration(metrics['seconds'])} elapsed, {left} left, {speed:,.0f} steps/s"))
        if history.best_score is not None:
            table.add_row("best", Text(f"{number(history.best_score)} in the evaluation at step {history.best_step:,}"))
        for name, value in self.agent.progress_rows(metrics).items():
            table.add_row(name, Text(value) if isinstance(value, str) else value)
        return table
