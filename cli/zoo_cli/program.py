"""What every process of the `zoo` command does around its work."""

import faulthandler
import gc
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from zoo import errors
from zoo.base.machine import is_rank_zero
from zoo.envs.backends import pool_import
from zoo_cli.failures import reporting_failure
from zoo_cli.output import say
from zoo_cli.streams import guard_standard_streams


def _show_our_warnings_plainly() -> None:
    show_others = warnings.showwarning

    def show(message: Any, category: Any, filename: str, *rest: Any, **keywords: Any) -> None:
        if filename != errors.__file__:
            show_others(message, category, filename, *rest, **keywords)
        elif is_rank_zero():
            say(f"Warning: {message}", "yellow")

    warnings.showwarning = show


def run_program(work: Callable[[], object]) -> None:
    # Importing torch makes a million objects that never die. Searching them for cycles, again and again and once
    # more at exit, would cost over a second.
    gc.set_threshold(200_000, 20, 100)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy does no large products here, and its idle threads spin.
    sys.path.append(os.getcwd())  # For `module:Name-v0` and wrappers beside the user. Last, so it shadows nothing.
    pool_import.is_ours_alone = True
    guard_standard_streams()
    faulthandler.enable()  # A simulator that crashes in native code would otherwise end us without a word.
    _show_our_warnings_plainly()
    try:
        with reporting_failure(debug="--debug" in sys.argv):
            work()
    finally:
        if "ale_py" not in sys.modules:  # It would report its uncollected objects as leaks.
            gc.freeze()
