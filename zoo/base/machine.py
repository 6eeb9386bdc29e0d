"""Facts about this computer."""

import os
import platform
import re
import sys
from pathlib import Path


def cores() -> int:
    """The cores that this process should use: its share, when several runs or ranks were started together."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    sharers = os.environ.get("ZOO_PARALLEL_RUNS") or os.environ.get("LOCAL_WORLD_SIZE") or ""
    return max(1, available // max(1, int(sharers))) if sharers.isdecimal() else available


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


def is_leading_process() -> bool:
    """Whether this is the only process of its run, or the first of several."""
    return os.environ.get("RANK", "0") == "0"


def keep_freed_memory() -> None:
    """Stop glibc from handing a minibatch's memory back to the system after every step, which costs about 5%.

    It keeps up to twice as much as the largest block that it has freed, so this frees a large one, untouched.
    """
    bytes(30 << 20)
