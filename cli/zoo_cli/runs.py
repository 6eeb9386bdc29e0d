"""Carrying out one run of `zoo train` or `zoo resume`, in this process or in several ranks."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from zoo.base.machine import is_rank_zero
from zoo.errors import Interrupted, UsageError
from zoo.models.commands import agent_flags, command, flags_to_play, permissions
from zoo.models.folder import ModelFolder, score_notes
from zoo.training import run_folder
from zoo_cli.jobs import Job, Session
from zoo_cli.output import Report, say, score


def would_spread(processes: int | None) -> bool:
    """False in a process that is one of the ranks already."""
    return (processes or 1) > 1 and "WORLD_SIZE" not in os.environ


def _spread(processes: int | None, work: Callable[[], None]) -> None:
    """Hand the work to that many ranks and exit, if there are to be several."""
    if processes and would_spread(processes):
        from zoo_cli.children import run_ranks

        sys.exit(run_ranks(processes, work))


@contextmanager
def _saying_how_to_resume(agent: Any) -> Iterator[None]:
    def hint() -> str:
        flags = [*agent_flags(agent.name), *permissions(agent.setup.environment)]
        return f"Continue with: {command('resume', agent.run, *flags)}"

    try:
        yield
    except Interrupted as stop:
        if is_rank_zero():
            say(f"Stopped and saved at step {agent.history.steps:,}. {hint()}", "yellow")
        sys.exit(128 + stop.signal_number)
    except Exception as error:
        if agent.run and is_rank_zero() and not isinstance(error, UsageError):
            error.add_note(f"The last checkpoint is whole. {hint()}")
        raise


def _imitate(agent: Any, demos: str) -> None:
    if is_rank_zero():
        say(f"Cloning {demos}")
    cloned = agent.imitate(demos)
    if is_rank_zero():
        say(f"Cloned {cloned.episodes:,} episodes of {cloned.steps:,} steps, to a loss of {cloned.loss:.3g}.")


def choose(agent: Any, minutes: float | None) -> str | None:
    """If the agent is `auto`'s first guess, let it choose, and say why."""
    try:
        choice = agent.choose(minutes=minutes)
    except Interrupted as stop:
        say("Stopped in the trials, so there is nothing to resume.", "yellow")
        sys.exit(128 + stop.signal_number)
    for line in (choice or "").splitlines():
        say(line, "")
    return choice


def _run(agent: Any, out: Path | None, session: Session, callbacks: list[Any], report: Report, started: float) -> None:
    if is_rank_zero():
        copies = ", one copy of it," if agent.settings.one_copy else ""
        say(f"Training {agent.name} on {agent.task.name}{copies} in {out}")
    with _saying_how_to_resume(agent):
        outcome = agent.train(
            minutes=session.minutes,
            out=out,
            stop_at=session.stop_at,
            callback=callbacks,
            progress=True,
            started=started,
        )
    if is_rank_zero():
        if agent.acceleration:
            say(" ".join(f"{name.capitalize()}: {status}." for name, status in agent.acceleration.items()), "dim")
        _conclude(outcome._asdict(), agent.results, agent.describe(), report)


def _conclude(outcome: dict[str, Any], results: dict[str, Any], config: dict[str, Any], report: Report) -> None:
    from zoo.base.text import duration
    from zoo_cards import write_card

    write_card(outcome["model"])
    report.json(outcome)
    if outcome["reached"] is not None:
        report.line(f"The target of {results['stop_at']:g} was {'' if outcome['reached'] else 'not '}confirmed.")
    episodes = f" over {results['episodes']} episodes" if "episodes" in results else ""
    result = score(outcome["mean_reward"], outcome["std_reward"])
    report.line(
        f"Score: {result}{episodes}, after {outcome['steps']:,} steps and {duration(outcome['seconds'])}.", "bold"
    )
    for note in score_notes(results, ModelFolder(outcome["model"]).config["samples"]):
        report.line(note)
    report.line(f"Next: {command('enjoy', outcome['run'], *flags_to_play(config))}")


def start_job(job: Job, out: Path | None, as_json: bool, started: float) -> None:
    """`started` is the moment from which the run's time counts."""
    _spread(job.session.processes, partial(start_job, job, out, as_json, started))
    report = Report(as_json)
    agent = job.make_agent()
    callbacks = job.session.callbacks(agent)
    if job.demos is not None:
        _imitate(agent, job.demos)
    if choose(agent, job.session.minutes):
        callbacks = job.session.callbacks(agent)
    needs_folder = not out and is_rank_zero()
    with run_folder.new_run_folder(agent.name, agent.task.id) if needs_folder else nullcontext(out) as folder:
        _run(agent, folder, job.session, callbacks, report, started)


def continue_job(job: Job, run: Path, as_json: bool, started: float) -> None:
    """The run itself holds its budget and its target."""
    session = replace(job.session, minutes=None, stop_at=None)
    own: dict[str, Any] = {
        "imports": job.allowed,
        "env_args": job.env_args,
        "wrappers": job.wrappers or None,
        "device": job.device,
    }
    own |= {"validate_on": job.validate_on, "validate_args": job.validate_args}
    continue_run(run, own | {"agent": job.agent}, session, as_json, started, job.require_same)


def continue_run(
    run: Path,
    own: dict[str, Any],
    session: Session,
    as_json: bool,
    started: float,
    check: Callable[[Any], None] = lambda agent: None,
) -> None:
    """`own` goes to `zoo.resume`, and `check` may refuse the agent that it gives."""
    before = run_folder.read_state(run).get("processes")
    processes = session.processes or (min(before, os.cpu_count() or 1) if isinstance(before, int) else None)
    _spread(processes, partial(continue_run, run, own, session, as_json, started, check))
    report = Report(as_json)
    from zoo.api import resume

    agent = resume(run, keep_wrappers=True, **own)
    check(agent)
    if session.minutes is not None or not agent.history.finished:
        _run(agent, run, session, session.callbacks(agent), report, started)
    elif is_rank_zero():
        say("This run has finished. To go further, give a larger total with --steps.", "")
        results = ModelFolder(run / run_folder.MODEL).results
        outcome = {key: results.get(key) for key in ("steps", "seconds", "mean_reward", "std_reward")}
        outcome |= {"run": run, "model": run / run_folder.MODEL, "reached": None, "agent": agent.name}
        _conclude(outcome, results, agent.describe(), report)
