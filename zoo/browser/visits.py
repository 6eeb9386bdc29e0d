"""The open tabs, each with a worker of its own, so that none can disturb another or the server."""

import pkgutil
import secrets
import threading
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zoo.base.workers import Patience, Worker
from zoo.errors import UsageError, ZooError

CLOSED = "This episode was closed, as it was left alone or ran out of time. Start it again."


class Limits(NamedTuple):
    tabs: int = 8
    tabs_each: int = 8
    """For one visitor's address."""
    answer_seconds: float = 120
    idle_seconds: float = 1800
    visit_seconds: float = float("inf")
    steps: int = 1_000_000
    """In an episode."""


def _new_worker() -> Worker:
    def build() -> Any:
        return pkgutil.resolve_name("zoo.browser.playback:Playback")()

    return Worker("The environment's process", build, {"OMP_NUM_THREADS": 1}, Patience(0, 5))


@dataclass
class Visit:
    worker: Worker
    visitor: str
    began: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)
    turn: threading.Lock = field(default_factory=threading.Lock)


class Visits:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._visits: dict[str, Visit] = {}
        self._lock = threading.Lock()
        self._spare = _new_worker()  # It has imported torch by the time that somebody clicks.

    def _is_spent(self, visit: Visit) -> bool:
        now, limits = time.monotonic(), self.limits
        is_old = now - visit.used > limits.idle_seconds or now - visit.began > limits.visit_seconds
        return is_old or visit.worker.process.poll() is not None

    def begin(self, token: str | None, visitor: str) -> str:
        """The token of a visit: that same one, if it is still open."""
        for spent in [key for key, visit in self._visits.copy().items() if self._is_spent(visit)]:
            self.end(spent)
        with self._lock:
            if token in self._visits:
                return token
            visitors = [visit.visitor for visit in self._visits.values()]
            if len(visitors) >= self.limits.tabs or visitors.count(visitor) >= self.limits.tabs_each:
                raise UsageError("Too many tabs are playing. Close one, or try again in a minute.")
            token = secrets.token_urlsafe()
            self._visits[token] = Visit(self._spare, visitor)
            self._spare = _new_worker()
            return token

    def call(self, token: str, method: str, *arguments: Any) -> str:
        visit = self._visits.get(token)
        if visit is None or self._is_spent(visit):
            raise UsageError(CLOSED)
        if not visit.turn.acquire(blocking=False):
            raise UsageError("This tab is still waiting for its last answer.")
        timer = threading.Timer(self.limits.answer_seconds, visit.worker.process.kill)
        try:
            visit.used = time.monotonic()
            timer.start()
            visit.worker.ask(method, *arguments)
            return visit.worker.answer()
        except ZooError:
            if time.monotonic() - visit.used < self.limits.answer_seconds:
                raise
            raise UsageError(f"The environment gave no answer in {self.limits.answer_seconds:g} seconds.") from None
        finally:
            timer.cancel()
            visit.turn.release()

    def end(self, token: str) -> None:
        if visit := self._visits.pop(token, None):
            if not visit.turn.acquire(timeout=1):
                visit.worker.process.kill()
                visit.turn.acquire()
            visit.worker.close()

    def close(self) -> None:
        for token in list(self._visits):
            self.end(token)
        self._spare.kill()
