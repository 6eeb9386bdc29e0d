"""Facts about this computer."""

import os
import platform
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _sharers() -> int:
    """How many runs or ranks were started together on this machine."""
    return int(os.environ.get("ZOO_PARALLEL_RUNS") or os.environ.get("LOCAL_WORLD_SIZE") or 1)


@contextmanager
def sharing_machine(runs: int) -> Iterator[None]:
    """A block in which this process, and any that it starts, takes one share in `runs` of the cores and memory."""
    before = os.environ.get("ZOO_PARALLEL_RUNS", "")
    os.environ["ZOO_PARALLEL_RUNS"] = str(_sharers() * runs)
    try:
        yield
    finally:
        os.environ["ZOO_PARALLEL_RUNS"] = before


def cores() -> int:
    """The cores that this process should use: its share, when several runs or ranks were started together."""
    from loky import cpu_count  # It respects the processor affinity and a container's quota.

    return max(1, cpu_count() // _sharers())


def threads() -> int:
    """How many of those cores may compute at once. OMP_NUM_THREADS limits it, as it does for torch and NumPy."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores(), int(limit) or cores()) if limit.isdecimal() else cores()


def _group_limits() -> list[int]:
    """The memory that a container or a scheduler allows, under either version of Linux's control groups."""
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):
                    limits.append(int(Path("/sys/fs/cgroup", controllers, folder, file).read_text()))
    return limits


def memory() -> int:
    """The most bytes that this process could hold: its share of the machine's, or less under a limit."""
    import psutil

    with warnings.catch_warnings(action="ignore"):  # psutil warns of figures that a container hides.
        installed = psutil.virtual_memory().total + psutil.swap_memory().total
    share = min([installed, *_group_limits()]) // _sharers()
    if sys.platform == "linux":
        address_space, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        return min(share, address_space) if address_space > 0 else share
    return share


def hardware() -> str:
    """The processor and core count, with nothing that identifies the machine or its user."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    count = cores()
    processor = model[1] if model else platform.machine()
    return f"{processor}, {count} {'core' if count == 1 else 'cores'}, {platform.system()}"


def has_window_system() -> bool:
    return sys.platform in ("win32", "darwin") or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def has_display() -> bool:
    return has_window_system() and os.environ.get("SDL_VIDEODRIVER") not in ("dummy", "offscreen")


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def process_count() -> int:
    """How many processes train together, on all machines."""
    return int(os.environ.get("WORLD_SIZE", 1))


def process_rank() -> int:
    """Which of its run's processes this is."""
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else 0


def is_rank_zero() -> bool:
    """Whether this is the only process of its run, or the first of several."""
    return process_rank() == 0


def is_on_first_node() -> bool:
    """False on all but the first of the machines that torchrun joins."""
    return os.environ.get("GROUP_RANK", "0") == "0"


def keep_freed_memory() -> None:
    """Stop glibc from handing a minibatch's memory back to the system after every step, which costs about 5%.

    It keeps up to twice as much as the largest block that it has freed, so this frees a large one, untouched.
    """
    bytes(30 << 20)
