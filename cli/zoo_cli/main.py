"""The commands, and the start of the program."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

import zoo
from zoo_cli import browse, check, collect, decisions, play, share, study, train
from zoo_cli.doctor import doctor
from zoo_cli.failures import ending_on_signal
from zoo_cli.program import run_program

app = typer.Typer(
    help="Train, watch and share reinforcement-learning agents. Start with `zoo enjoy`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "train": train.train, "resume": train.resume, "learn": decisions.learn, "explain": decisions.explain,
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


def main() -> None:
    run_program(lambda: app([word for word in sys.argv[1:] if word != "--debug"], prog_name="zoo"))
