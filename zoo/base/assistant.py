"""A second process that runs one function at a time, for work that Python's lock would keep from a thread.

Messages are pickles on its standard streams, which only these two processes share. It ends when its input closes.
"""

import gc
import io
import os
import pickle
import threading
from contextlib import suppress
from typing import IO, Any

import cloudpickle
import torch

from zoo.base import processes, standby
from zoo.base.machine import keep_freed_memory


class AssistantLost(Exception):
    """It could not start, has died, or met an error. The caller can do the same work itself."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """As arrays, tensors travel ten times faster. They no longer share memory when they arrive."""
        return (torch.from_numpy, (value.cpu().numpy(),)) if type(value) is torch.Tensor else NotImplemented


def _send(pipe: IO[bytes], value: Any) -> None:
    message = io.BytesIO()
    _Pickler(message, pickle.HIGHEST_PROTOCOL).dump(value)
    pipe.write(message.getbuffer())
    pipe.flush()


class Assistant:
    def __init__(self, function: Any) -> None:
        """It takes a copy of `function`, and of any object that the function belongs to. This does not wait."""
        self.is_ready = False
        packed = io.BytesIO()
        try:
            torch.save(function, packed, cloudpickle)  # Unlike pickling alone, it keeps views as views.
        except Exception as error:  # An object's own `__reduce__` may raise anything.
            raise AssistantLost from error
        self._process = standby.take()
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout
        self._starting = threading.Thread(target=self._hand_over, args=(packed.getvalue(),), daemon=True)
        self._starting.start()

    def _hand_over(self, function: bytes) -> None:
        with suppress(AssistantLost, OSError):
            _send(self._requests, function)
            self.is_ready = self.result()

    def call(self, *arguments: Any) -> None:
        """Start a call, after waiting until the process is ready. If that fails, `result` says so."""
        self._starting.join()
        with suppress(OSError):
            _send(self._requests, arguments)

    def result(self) -> Any:
        try:
            return pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError) as error:
            raise AssistantLost from error

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._starting.join()
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()


def _serve() -> None:
    reading, writing = processes.become_server()
    requests = os.fdopen(reading, "rb")
    replies = os.fdopen(writing, "wb")
    keep_freed_memory()
    function = torch.load(io.BytesIO(pickle.load(requests)), weights_only=False)
    gc.freeze()
    _send(replies, True)
    while True:
        _send(replies, function(*pickle.load(requests)))


if __name__ == "__main__":
    _serve()
