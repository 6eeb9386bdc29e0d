"""Timing a whole process, with today's packages or the last release's."""

import compileall
import json
import os
import subprocess
import sys
import tarfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[1]
SIDES = ROOT / "benchmarks" / "sides"
PACKAGES = ("zoo", "agents", "cards", "cli")
LAST_RELEASE = "b86e4f2"
ZOO = [sys.executable, "-m", "zoo_cli"]
SAMPLE_SECONDS = 0.1
SAMPLES_A_SEARCH = 5
"""Looking for new descendants reads every process of the machine, which costs much more than a sample."""


def resident_bytes(processes: Sequence[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


class MemoryWatch(threading.Thread):
    """The most that a process and all its descendants hold at once. A page that they share counts for each."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self.process = psutil.Process(pid)
        self.peak = 0

    def run(self) -> None:
        with suppress(psutil.NoSuchProcess):
            while True:
                family = [self.process, *self.process.children(recursive=True)]
                for _ in range(SAMPLES_A_SEARCH):
                    self.peak = max(self.peak, resident_bytes(family))
                    time.sleep(SAMPLE_SECONDS)


def measure(command: Sequence[object], folder: Path, variables: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Run `command` in `folder`, and give its start time, seconds, processor seconds, peak memory and output."""
    folder.mkdir(parents=True, exist_ok=True)
    words = [str(word) for word in command]
    with open(folder / "stdout", "w") as stdout, open(folder / "stderr", "w") as stderr:
        started = time.time()
        process = subprocess.Popen(words, cwd=folder, env=variables, stdout=stdout, stderr=stderr)
        watch = MemoryWatch(process.pid)
        watch.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.time() - started
    if status:
        raise RuntimeError(f"{' '.join(words)} failed:\n{(folder / 'stderr').read_text()[-2000:]}")
    # The system knows the largest process's true peak, which may fall between two samples.
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "started": started,
        "seconds": seconds,
        "processor_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mb": max(watch.peak, largest) / 2**20,
        "stdout": (folder / "stdout").read_text(),
    }


def answer(run: Mapping[str, Any]) -> Any:
    """The JSON that a script of sides/ printed last. Other libraries print more before it."""
    return json.loads(run["stdout"].splitlines()[-1])


def compile_packages(tree: Path) -> None:
    """As pip does for every other library. Python may be set not to keep bytecode, and would compile at each start."""
    for folder in PACKAGES:
        compileall.compile_dir(tree / folder, quiet=1)


def variables_for(tree: Path) -> dict[str, str]:
    """Environment variables under which Python imports that tree's packages, and chooses its own threads."""
    compile_packages(tree)
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    paths = [tree, *(tree / folder for folder in PACKAGES[1:])]
    return inherited | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def export(commit: str, tree: Path) -> Path:
    packed = tree.with_suffix(".tar")
    subprocess.run(["git", "archive", commit, "--output", packed, *PACKAGES], cwd=ROOT, check=True)
    with tarfile.open(packed) as archive:
        archive.extractall(tree, filter="data")
    return tree
