"""Progress while training: live in a terminal or notebook, plain lines anywhere else.

It is in the core, not the command line, because notebooks use it too.
"""

import io
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import rich.progress
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from zoo.base.text import duration, number
from zoo.training.callbacks import Cycle
from zoo.training.sparklines import sparkline

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

REDRAW_SECONDS = 0.25
HEARTBEAT_SECONDS = 1.0
PLAIN_LINES = 20
PLAIN_LINE_SECONDS = (2, 30)
"""The longest silence in a log. It grows from the first to the second as the run goes on."""
SPEED_SECONDS = 70
"""The speed is measured over this time, which must hold a few lines of a log."""
WIDEST_BAR = 50


class Progress:
    """A training callback. It draws in the training thread, because drawing beside it would slow training down.

    Only while a cycle or an evaluation keeps that thread silent does another draw in its place.
    """

    def __init__(
        self, agent: "AnyAgent", console: Console | None = None, under_way: Callable[[], int] = lambda: 0
    ) -> None:
        """`under_way` gives the steps of a cycle that has not ended yet."""
        self.agent = agent
        self.history = agent.run_state.history
        self.under_way = under_way
        self.console = console or Console(stderr=True)
        self.is_live = (self.console.is_terminal and not self.console.is_dumb_terminal) or self.console.is_jupyter
        self.width = max(10, min(WIDEST_BAR, self.console.width - 40))
        self.live = Live(console=self.console, auto_refresh=False)
        self.cycle: Cycle | None = None
        self._drawing = threading.Lock()
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        history = self.history
        self.started = self.drawn_at = time.monotonic()
        self.zero_time = self.started - history.seconds
        self.meter = rich.progress.Progress(console=self.console, speed_estimate_period=SPEED_SECONDS)
        # Under a timer the total changes in every cycle, and each change would make Rich forget the speed.
        self.meter.add_task("steps", total=None if history.timer else history.total, completed=history.steps)
        (self.task,) = self.meter.tasks
        self._measure()
        if self.console.is_jupyter:
            from IPython.display import display

            # Rich's own live display needs ipywidgets; updating one output in place needs nothing.
            self.output = display(self._for_notebook(), raw=True, display_id=True)
        elif self.is_live:
            self.live.start()
            self._draw()
        self._ended.clear()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._heartbeat.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._heartbeat.join()
        if self.is_live:
            self._draw()
            self.live.stop()

    def __call__(self, cycle: Cycle) -> None:
        self.cycle = cycle
        self.zero_time = min(self.zero_time, time.monotonic() - self.history.seconds)
        if self.is_live:
            is_due = time.monotonic() - self.drawn_at > REDRAW_SECONDS
        else:
            step, drawn = cycle.metrics["step"], self.task.completed
            is_due = step >= cycle.total or step * PLAIN_LINES // cycle.total > drawn * PLAIN_LINES // cycle.total
        if is_due:
            self._draw()

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            now = time.monotonic()
            shortest, longest = PLAIN_LINE_SECONDS
            patience = HEARTBEAT_SECONDS if self.is_live else min(max((now - self.started) / 5, shortest), longest)
            if now - self.drawn_at >= patience:
                self._draw()

    def _measure(self) -> None:
        history, task = self.history, self.task
        self.meter.advance(task.id, history.steps + self.under_way() - task.completed)
        self.drawn_at = time.monotonic()
        seconds = self.drawn_at - self.zero_time
        speed = task.speed or 0
        left = max(0, history.timer[-1] - seconds) if history.timer else task.time_remaining
        self.total = history.total
        if history.timer and not self.cycle:  # The first cycle gives the run its own estimate.
            self.total = max(1, round(task.completed + speed * (left or 0)))
        self.steps = f"{task.completed:,}/{self.total:,}"
        self.speed = f"{speed:,.0f} steps/s"
        self.times = f"{duration(seconds)} elapsed, {'?' if left is None else duration(left)} left"

    def _draw(self) -> None:
        with self._drawing:
            self._measure()
            if self.console.is_jupyter:
                self.output.update(self._for_notebook(), raw=True)
            elif self.is_live:
                self.live.update(self._for_terminal(), refresh=True)
            else:
                self.console.print(Text(self._line()), soft_wrap=True)

    def _agent_rows(self) -> dict[str, Any]:
        return self.agent.progress_rows(self.cycle.metrics) if self.cycle else {}

    def _line(self) -> str:
        best = self.history.best_score
        rows = {"best": None if best is None else number(best), **self._agent_rows()}
        extras = "".join(f"  {name} {value}" for name, value in rows.items() if isinstance(value, str))
        return f"step {self.steps}  return {number(self.history.episode_return)}{extras}  {self.speed}  {self.times}"

    def _table(self, rows: dict[str, Any]) -> Table:
        history = self.history
        if returns := [value for _, _, value in self.agent.run_state.curve.points]:
            line = sparkline(returns, self.width, self.console.options.ascii_only)
            rows["curve"] = Text.assemble((line, "cyan"), (f" {number(min(returns))} to {number(max(returns))}", "dim"))
        rows["return"] = Text(number(history.episode_return), "bold")
        if history.best_score is not None and history.best_step is not None:
            rows["best"] = f"{number(history.best_score)} in the evaluation at step {history.best_step:,}"
        rows["time"] = f"{self.times}, {self.speed}"
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        for name, value in (rows | self._agent_rows()).items():
            table.add_row(name, Text(value) if isinstance(value, str) else value)
        return table

    def _for_terminal(self) -> Table:
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(self.total, self.task.completed, self.width), self.steps)
        return self._table({"steps": bar})

    def _for_notebook(self) -> dict[str, str]:
        page = Console(file=io.StringIO(), record=True, force_jupyter=False, width=100)
        page.print(self._table({}))
        rows = page.export_html(inline_styles=True, code_format='<pre style="line-height:normal">{code}</pre>')
        bar = f'<progress value="{self.task.completed}" max="{self.total}" style="width:420px"></progress>'
        return {"text/html": f"<div>{bar} {self.steps} steps</div>{rows}", "text/plain": self._line()}
