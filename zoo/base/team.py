"""The device, and the processes that train together on it."""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from zoo.base.machine import cores
from zoo.errors import UsageError, ZooError, quoted


def resolve_device(name: str, large: bool = False) -> torch.device:
    """`auto` takes an accelerator only for a `large` network: a small one spends longer travelling than computing."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?|mps", name):
        raise UsageError(f"The device must be auto, cpu, cuda, cuda:N or mps, not {quoted(name)}.")
    if name == "auto":
        name = (
            "cpu"
            if not large
            else "cuda"
            if torch.cuda.is_available()
            else "mps"
            if torch.mps.is_available()
            else "cpu"
        )
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"There is no {name} device: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise UsageError("There is no mps device here. Use --device cpu.")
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
    """For making weights that depend on `seed` alone. More than one thread would round differently on each machine."""
    with torch.random.fork_rng(devices=[]), using_threads(1):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _noticing_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ZooError("Another training process has stopped, so this one stops too.") from error


@dataclass(frozen=True)
class Team:
    """With one process every method gives back what it is given."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Team":
        """Join the processes that torchrun or `--processes` started, if any."""
        if device.type == "cpu" and int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls(device)  # accelerate would add a second to the start and have nothing to do.
        from accelerate import PartialState

        state = PartialState(cpu=device.type == "cpu")
        is_ours_to_choose = device.index is None and state.device.type == device.type
        return cls(state.device if is_ours_to_choose else device, state.process_index, state.num_processes)

    @property
    def leads(self) -> bool:
        """Whether this is the process that evaluates and writes."""
        return self.rank == 0

    def mean(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        total = tensor.clone()
        with _noticing_loss():
            distributed.all_reduce(total)
        return total / self.size

    @contextmanager
    def in_parallel(self, work: Callable[[], None]) -> Iterator[None]:
        """Do `work` during the block if a core is idle, or else before it. Neither may draw from torch's generator."""
        if self.size > 1 or self.device.type != "cpu" or torch.get_num_threads() > 1 or cores() == 1:
            work()
            yield
            return
        with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as helper:
            done = helper.submit(work)
            yield
            done.result()

    def gather(self, value: Any) -> list[Any]:
        """Every process's `value`, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            with _noticing_loss():
                distributed.all_gather_object(values, value)
        return values

    def pool(self, items: list[Any]) -> list[Any]:
        return [item for part in self.gather(items) for item in part]


ALONE = Team(torch.device("cpu"))
