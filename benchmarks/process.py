"""Time a command as a whole process, once: a finished measurement is read back, so benchmarks resume."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def timed(command: Sequence[object], folder: Path) -> dict[str, Any]:
    """Run `command` in an empty `folder`; give its start time, wall seconds, peak memory and output."""
    record = folder / "timing.json"
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with open(folder / "stdout", "w") as stdout, open(folder / "stderr", "w") as stderr:
            started = time.time()
            process = subprocess.Popen([str(word) for word in command], cwd=folder, stdout=stdout, stderr=stderr)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.time() - started
        if status:
            raise RuntimeError(f"{command} failed; see {folder / 'stderr'}")
        record.write_text(json.dumps({"started": started, "seconds": seconds, "peak_mb": usage.ru_maxrss / 1024}))
    return {**json.loads(record.read_text()), "stdout": (folder / "stdout").read_text()}
