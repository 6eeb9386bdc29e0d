"""The commands, and the start of the program."""

import faulthandler
import gc
import os
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

import zoo
from zoo import errors
from zoo.base.machine import is_leading_process
from zoo.envs.backends import pool_import
from zoo_cli import browse, check, collect, play, share, study, train
from zoo_cli.doctor import doctor
from zoo_cli.failures import ending_on_signal, reporting_failure
from zoo_cli.output import say
from zoo_cli.streams import guard_standard_streams

app = typer.Typer(
    help="Train, watch and share reinforcement-learning agents. Start with `zoo enjoy`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "train": train.train, "resume": train.resume,
    "eval": play.evaluate, "enjoy": play.enjoy, "record": play.record, "collect": collect.collect,
    "check": check.check, "info": browse.info, "list": browse.list_all, "settings": browse.settings,
    "push": share.push, "pull": share.pull, "search": share.search, "export": share.export,
    "import": share.import_model,
    "plot": study.plot, "compare": study.compare, "tune": study.tune,
    "doctor": doctor,
}  # fmt: skip
for name, function in COMMANDS.items():
    app.command(name)(ending_on_signal(function))


def _show_version(asked: bool) -> None:
    if asked:
        print(zoo.__version__)
        raise typer.Exit


@app.callback()
def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks. Goes anywhere on the line.")] = False,
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


def _show_our_warnings_plainly() -> None:
    show_others = warnings.showwarning

    def show(message: Any, category: Any, filename: str, *rest: Any, **keywords: Any) -> None:
        if filename != errors.__file__:
            show_others(message, category, filename, *rest, **keywords)
        elif is_leading_process():
            say(f"Warning: {message}", "yellow")

    warnings.showwarning = show


def main() -> None:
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
            app([word for word in sys.argv[1:] if word != "--debug"], prog_name="zoo")
    finally:
        if "ale_py" not in sys.modules:  # It would report its uncollected objects as leaks.
            gc.freeze()
