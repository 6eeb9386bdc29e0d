"""What a callback is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from zoo.collect.collector import Collector


@dataclass
class Cycle:
    """What a callback sees after each cycle."""

    agent: Any
    """The `Agent` that is training."""
    metrics: dict[str, Any]
    """The line for metrics.jsonl. A callback may add to it."""
    total: int
    """The step count that the run is heading for."""
    _collector: Collector
    stopped: bool = False

    def stop(self) -> None:
        """End the run here, as if its budget were spent."""
        self.stopped = True

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training environment, or read an attribute, and give the results."""
        return self._collector.batch.call(name, args, kwargs)


Callback = Callable[[Cycle], object]
"""If it is also a context manager, it is entered before training and left after."""
