"""The commands, and how their failures reach the user."""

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
from zoo.errors import UsageError, ZooError, first_line
from zoo_cli import browse, check, collect, play, share, study, train
from zoo_cli.output import say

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
}  # fmt: skip
for name, function in COMMANDS.items():
    app.command(name)(function)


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
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    _show_our_warnings_plainly()
    try:
        app([word for word in sys.argv[1:] if word != "--debug"], prog_name="zoo")
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        say(f"Error: {error if isinstance(error, ZooError) else first_line(error) + ' (--debug shows where)'}", "red")
        for note in getattr(error, "__notes__", ()):
            say(note)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        if "ale_py" not in sys.modules:  # It would report its uncollected objects as leaks.
            gc.freeze()
