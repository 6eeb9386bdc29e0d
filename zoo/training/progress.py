"""Progress while training: live in a terminal or notebook, plain lines anywhere else.

It is in the core, not the command line, because notebooks use it too.
"""

import io
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from zoo.base.text import duration, number
from zoo.training.callbacks import Cycle
from zoo.training.sketches import line_rows, line_svg, sparkline

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

REDRAW_SECONDS = 0.25
HEARTBEAT_SECONDS = 1.0
PLAIN_LINES = 20
PLAIN_LINE_SECONDS = (2, 30)
"""The longest silence in a log. It grows from the first to the second as the run goes on."""
CURVE_ROWS = 5
NOTEBOOK_CURVE = (420, 110)


class _Mark(NamedTuple):
    time: float
    step: int


class _Status(NamedTuple):
    step: int
    total: int
    speed: float
    elapsed: str
    left: str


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
        self.live = Live(console=self.console, auto_refresh=False)
        self.cycle: Cycle | None = None
        self._drawing = threading.Lock()
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        self.started = time.monotonic()
        self.zero_time = self.started - self.history.seconds
        self.marks = deque([_Mark(self.started, self.history.steps)], maxlen=40)
        """The latest redraws, over which the speed is measured."""
        if self.console.is_jupyter:
            from IPython.display import display

            # Rich's own live display needs ipywidgets; updating one output in place needs nothing.
            self.output = display(self._for_notebook(self._status()), raw=True, display_id=True)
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
        last = self.marks[-1]
        if self.is_live:
            is_due = time.monotonic() - last.time > REDRAW_SECONDS
        else:
            step = cycle.metrics["step"]
            is_due = step >= cycle.total or step * PLAIN_LINES // cycle.total > last.step * PLAIN_LINES // cycle.total
        if is_due:
            self._draw()

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            now = time.monotonic()
            shortest, longest = PLAIN_LINE_SECONDS
            patience = HEARTBEAT_SECONDS if self.is_live else min(max((now - self.started) / 5, shortest), longest)
            if now - self.marks[-1].time >= patience:
                self._draw()

    def _status(self) -> _Status:
        history = self.history
        now = _Mark(time.monotonic(), history.steps + self.under_way())
        first = self.marks[0]
        self.marks.append(now)
        speed = (now.step - first.step) / max(now.time - first.time, 1e-6)
        seconds = now.time - self.zero_time
        total = history.total
        if history.timer:
            seconds_left = max(0, history.timer[-1] - seconds)
            left = duration(seconds_left)
            total = total if self.cycle else now.step + round(speed * seconds_left)
        else:
            left = duration(max(0, total - now.step) / speed) if speed > 0 else "?"
        return _Status(now.step, max(total, 1), speed, duration(seconds), left)

    def _draw(self) -> None:
        with self._drawing:
            status = self._status()
            if self.console.is_jupyter:
                self.output.update(self._for_notebook(status), raw=True)
            elif self.is_live:
                self.live.update(self._for_terminal(status), refresh=True)
            else:
                self.console.print(Text(self._line(status)), soft_wrap=True)

    def _agent_rows(self) -> dict[str, Any]:
        return self.agent.progress_rows(self.cycle.metrics) if self.cycle else {}

    def _curve(self, status: _Status) -> tuple[list[float], list[float]]:
        """Each point's share of the whole run, and its return."""
        points = list(self.agent.run_state.curve.points)
        return [step / max(status.total, status.step) for step, _, _ in points], [value for _, _, value in points]

    def _line(self, status: _Status) -> str:
        best = self.history.best_score
        rows = {"best": None if best is None else number(best), **self._agent_rows()}
        extras = "".join(f"  {name} {value}" for name, value in rows.items() if isinstance(value, str))
        return (
            f"step {status.step:,}/{status.total:,}  return {number(self.history.episode_return)}{extras}  "
            f"{status.speed:,.0f} steps/s  {status.elapsed} elapsed, {status.left} left"
        )

    def _table(self, status: _Status, first_rows: dict[str, Any]) -> Table:
        history = self.history
        rows = first_rows | {"return": Text(number(history.episode_return), "bold")}
        if history.best_score is not None and history.best_step is not None:
            rows["best"] = f"{number(history.best_score)} in the evaluation at step {history.best_step:,}"
        rows["time"] = f"{status.elapsed} elapsed, {status.left} left, {status.speed:,.0f} steps/s"
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        for name, value in (rows | self._agent_rows()).items():
            table.add_row(name, Text(value) if isinstance(value, str) else value)
        return table

    def _for_terminal(self, status: _Status) -> RenderableType:
        width = max(10, min(50, self.console.width - 40))
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(status.total, status.step, width), Text(f"{status.step:,} / {status.total:,}"))
        shares, returns = self._curve(status)
        if self.console.options.ascii_only:
            return self._table(status, {"steps": bar, "curve": sparkline(returns, width, ascii_only=True)})
        lines = [Text(line, "cyan") for line in line_rows(shares, returns, width, CURVE_ROWS)]
        if returns:
            lines[0].append(f" {number(max(returns))}", "dim")
            lines[-1].append(f" {number(min(returns))}", "dim")
        return self._table(status, {"steps": bar, "curve": Text("\n").join(lines)})

    def _for_notebook(self, status: _Status) -> dict[str, str]:
        width, height = NOTEBOOK_CURVE
        page = Console(file=io.StringIO(), record=True, force_jupyter=False, width=100)
        page.print(self._table(status, {}))
        bar = f'<progress value="{status.step}" max="{status.total}" style="width:{width}px"></progress>'
        curve = line_svg(*self._curve(status), width, height)
        rows = page.export_html(inline_styles=True, code_format='<pre style="line-height:normal">{code}</pre>')
        html = f"<div>{bar} {status.step:,} / {status.total:,} steps</div>{curve}{rows}"
        return {"text/html": html, "text/plain": self._line(status)}
