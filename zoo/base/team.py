"""The device, and the processes that train together on it."""

import atexit
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed

from zoo.base import phases
from zoo.base.machine import process_count
from zoo.errors import UsageError, ZooError, quoted

WAIT_FOR_RANKS = timedelta(days=7)
"""An evaluation, a video or a slow simulator can keep one rank for far longer than torch waits by default."""


def _has_one_for_each_process(device: torch.device) -> bool:
    """Processes cannot exchange gradients on MPS, nor share a GPU."""
    if device.type == "cpu" or process_count() == 1:
        return True
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return device.type == "cuda" and neighbours <= (torch.cuda.device_count() if device.index is None else 1)


def _best_device() -> str:
    name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    return name if _has_one_for_each_process(torch.device(name)) else "cpu"


def resolve_device(name: str, large: bool = False) -> torch.device:
    """`auto` takes a GPU only for a `large` network. For a small one, the transfers cost more than the arithmetic."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?|mps", name):
        raise UsageError(f"The device must be auto, cpu, cuda, cuda:N or mps, not {quoted(name)}.")
    if name == "auto":
        name = _best_device() if large else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"There is no {name} device: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise UsageError("There is no mps device here. Use --device cpu.")
    if not _has_one_for_each_process(device):
        raise UsageError(
            f"Several processes cannot share {name}: each needs a CUDA GPU of its own. "
            "Use --device cpu, or fewer --processes."
        )
    if name == "cuda" and process_count() > 1:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return device


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def initialising(seed: int) -> Iterator[None]:
    """A block in which new weights depend on `seed` alone. It has one thread, because the count changes rounding."""
    with torch.random.fork_rng(devices=[]), using_threads(1):
        torch.default_generator.manual_seed(seed)
        yield


@cache
def _meeting_group() -> Any:
    """Ranks wait for each other in gloo, also on GPUs. It reports a dead rank at once, and NCCL only by a timeout."""
    atexit.register(_leave_meeting_group)
    return distributed.new_group(backend="gloo", timeout=WAIT_FOR_RANKS)


def _leave_meeting_group() -> None:
    """One of gloo's threads that frees a tensor while Python shuts down would abort the process."""
    if distributed.is_initialized():
        distributed.destroy_process_group(_meeting_group())
    _meeting_group.cache_clear()


@contextmanager
def _reporting_lost_process() -> Iterator[None]:
    try:
        with phases.OTHER_RANKS:
            yield
    except RuntimeError as error:
        raise ZooError("Another training process has stopped, so this one stops too.") from error


@dataclass(frozen=True)
class Team:
    """A process group: the ranks that train together. With only one, its methods communicate nothing."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Team":
        """Join the processes that torchrun or `--processes` started, if any."""
        if process_count() == 1:
            return cls(device)  # accelerate would add a second to the start and have nothing to do.
        from accelerate import PartialState

        state = PartialState(cpu=device.type == "cpu")
        _meeting_group()
        return cls(device, state.process_index, state.num_processes)

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is the process that evaluates and writes."""
        return self.rank == 0

    def mean(self, tensor: Tensor) -> Tensor:
        """The mean of every process's `tensor`."""
        if self.size == 1:
            return tensor
        total = tensor.clone()
        with _reporting_lost_process():
            if total.is_cuda:  # NCCL starts only once every rank is there.
                distributed.all_reduce(torch.zeros(1), group=_meeting_group())
            distributed.all_reduce(total, group=None if total.is_cuda else _meeting_group())
        return total / self.size

    def gather(self, value: Any) -> list[Any]:
        """Every process's `value`, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            with _reporting_lost_process():
                distributed.all_gather_object(values, value, _meeting_group())
        return values

    def pool(self, items: list[Any]) -> list[Any]:
        """Every process's `items` in one list."""
        return [item for part in self.gather(items) for item in part]


ALONE = Team(torch.device("cpu"))
