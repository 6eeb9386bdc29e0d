"""Progress while training: live in a terminal or notebook, plain lines anywhere else.

It is in the core, not the command line, because notebooks use it too.
"""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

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
    """A line of at most `width` bars. Each shows the last value of its share of the values."""
    bars = "_.-=*#" if ascii_only else "▁▂▃▄▅▆▇█"
    values_per_bar = max(1.0, len(values) / width)
    ends = [math.ceil(bar * values_per_bar) for bar in range(1, min(width, len(values)) + 1)]
    shown = [values[min(end, len(values)) - 1] for end in ends]
    low = min(shown, default=0)
    span = max(shown, default=0) - low
    heights = [(value - low) / span if span else 0 for value in shown]
    return "".join(bars[round(height * (len(bars) - 1))] for height in heights)


class _Mark(NamedTuple):
    time: float
    step: int


class Progress:
    """A training callback. It draws in the training thread, because a thread of its own would slow training down."""

    def __init__(self, agent: Trainable[Any, Any], console: Console | None = None) -> None:
        self.agent = agent
        self.console = console or Console(stderr=True)
        is_live = (self.console.is_terminal and not self.console.is_dumb_terminal) or self.console.is_jupyter
        self.live = Live(console=self.console, auto_refresh=False) if is_live else None
        self.marks = deque([_Mark(time.monotonic(), agent.run_state.history.steps)], maxlen=40)
        """The latest redraws, over which the speed is measured."""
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
        self.cycle = cycle
        now = _Mark(time.monotonic(), cycle.metrics["step"])
        last = self.marks[-1]
        if self.live:
            is_due = now.time - last.time > REDRAW_SECONDS
        else:
            is_due = now.step * PLAIN_LINES // cycle.total > last.step * PLAIN_LINES // cycle.total
        if is_due or now.time - last.time > PLAIN_LINE_SECONDS:
            self.marks.append(now)
            self._draw(cycle)

    def _speed(self, cycle: Cycle) -> float:
        first = self.marks[0]
        last = self.marks[-1]
        if last.step > first.step:
            return (last.step - first.step) / (last.time - first.time)
        return cycle.metrics["steps_per_second"]

    def _draw(self, cycle: Cycle) -> None:
        speed = self._speed(cycle)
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
        metrics = cycle.metrics
        history = self.agent.run_state.history
        width = max(10, min(40, self.console.width - 40))
        returns = [episode_return for _, _, episode_return in self.agent.run_state.curve.points]
        curve = sparkline(returns, width, self.console.options.ascii_only)
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(cycle.total, metrics["step"], width), Text(f"{metrics['step']:,} / {cycle.total:,}"))
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        table.add_row("steps", bar)
        latest_return = number(metrics["episode_return"])
        table.add_row("return", Text.assemble((curve.ljust(width), "cyan"), " ", (latest_return, "bold")))
        table.add_row("time", Text(f"{duration(metrics['seconds'])} elapsed, {left} left, {speed:,.0f} steps/s"))
        if history.best_score is not None:
            table.add_row("best", Text(f"{number(history.best_score)} in the evaluation at step {history.best_step:,}"))
        for name, value in self.agent.progress_rows(metrics).items():
            table.add_row(name, Text(value) if isinstance(value, str) else value)
        return table
