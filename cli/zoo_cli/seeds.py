"""`zoo train --seeds`: one run for each seed, spread over the cores. They stop and resume as a whole."""

import math
import re
import shutil
import signal
import statistics
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from zoo.base.files import read_json, write_json
from zoo.base.machine import cores
from zoo.base.processes import how_it_ended
from zoo.base.text import duration
from zoo.base.workers import Worker
from zoo.errors import Interrupted, UsageError, ZooError, first_line, quoted
from zoo.models.commands import agent_flags, command, permissions
from zoo.models.folder import ModelFolder
from zoo.training.run_folder import MODEL, STATE, locked, read_state, require_unused
from zoo_cli import children
from zoo_cli.jobs import Job
from zoo_cli.output import Report, say, score, stdout_to_stderr
from zoo_cli.runs import continue_job, start_job

PLAN = "seeds.json"
"""What the seeds that have not begun are to do."""
START = "start"
"""A copy of the model that they start from, kept until all have finished."""
MAX_SEEDS = 1000
LOG = "train.log"
RESUMED = "--- resumed ---\n"
MOST_LINES = 30


def parse_seeds(text: str) -> list[int]:
    """Seeds written as `1-5`, `1,4,9` or a mixture, without repeats."""
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part, re.ASCII)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or len(seeds) + len(span) > MAX_SEEDS:
            raise UsageError(f"--seeds takes up to {MAX_SEEDS} seeds, as in 1-5 or 1,4,9, not {quoted(text)}.")
        seeds += span
    return list(dict.fromkeys(seeds))


def _last_words(run: Path, status: int) -> list[str]:
    """Why a run stopped: its log from the error on, or else the last lines that are not progress."""
    lines = (run / LOG).read_text("utf-8", "replace").rpartition(RESUMED)[2].splitlines()
    errors = [index for index, line in enumerate(lines) if line.startswith("Error: ")]
    if errors and status > 0:
        return lines[errors[-1] :][:MOST_LINES]
    if status > 128 and lines:
        return lines[-1:]
    return [f"It ended with {how_it_ended(status)}.", *(line for line in lines[-2:] if not line.startswith("step "))]


def _is_finished(run: Path) -> bool:
    """Status 0 does not prove it, since an environment can end the process with any status."""
    return (run / STATE).exists() and read_state(run)["state"]["history"]["finished"]


def _runs(folder: Path, seeds: list[int]) -> list[Path]:
    return [folder / f"seed-{seed}" for seed in seeds]


def _read_plan(folder: Path) -> dict[str, Any]:
    plan = read_json(folder / PLAN)
    if not isinstance(plan.get("seeds"), list):
        raise UsageError(f"{folder / PLAN} is damaged: it lists no seeds.")
    return plan | {"seeds": parse_seeds(",".join(map(str, plan["seeds"])))}


def _require_room(folder: Path, seeds: list[int]) -> None:
    """More seeds may join those of an earlier command, unless it is half done."""
    earlier = _runs(folder, _read_plan(folder)["seeds"]) if (folder / PLAN).exists() else []
    if any((run / STATE).exists() for run in earlier) and not all(map(_is_finished, earlier)):
        raise UsageError(f"{folder} holds unfinished seeds. Continue them with `zoo resume`, or choose another folder.")
    for run in [folder, *_runs(folder, seeds)]:
        require_unused(run)
    if (folder / START).exists() and not earlier:
        raise UsageError(f"{folder / START} would be overwritten. Choose another folder.")


def _share_of_minutes(minutes: float, seeds: int, started: float) -> float:
    """The minutes are the whole command's, and seeds that take turns get equal parts of what is left."""
    left = minutes - (time.time() - started) / 60
    return (left if left > 0 else minutes) / math.ceil(seeds / cores())


def train_seeds(job: Job, agent: Any, seeds: list[int], folder: Path, report: Report, started: float) -> None:
    """`agent` is what `job` makes."""
    with locked(folder):
        _require_room(folder, seeds)
        job = job.with_own_start(folder / START)
        if minutes := job.session.minutes:
            share = _share_of_minutes(minutes, len(seeds), started)
            job = replace(job, session=replace(job.session, minutes=share))
        write_json(folder / PLAN, {"seeds": seeds, **job.to_json(agent)})
        _complete(job, seeds, folder, report, started)


def resume_seeds(folder: Path, given: dict[str, Any], report: Report, started: float) -> None:
    """`given` is what only the user can supply, as `Job.from_json` takes it."""
    with locked(folder):
        plan = _read_plan(folder)
        is_start_needed = not all((run / STATE).exists() for run in _runs(folder, plan["seeds"]))
        with stdout_to_stderr():
            try:
                job = Job.from_json(plan, folder / START if is_start_needed else None, **given)
            except (LookupError, TypeError, AttributeError) as error:
                raise UsageError(f"{folder / PLAN} is damaged ({first_line(error)}).") from error
            if is_start_needed:
                job.make_agent()  # Once here, so that a changed task is not reported by every seed.
        _complete(job, plan["seeds"], folder, report, started)


def _complete(job: Job, seeds: list[int], folder: Path, report: Report, started: float) -> None:
    plan = read_json(folder / PLAN)
    flags = [*agent_flags(plan["agent"]), *permissions(plan["environment"]), *job.session.reporting_flags()]
    hint = f"Continue with: {command('resume', folder, *flags)}"
    try:
        rows = _run_unfinished(job, seeds, folder)
    except Interrupted as stop:
        say(f"Stopped, with every seed's progress saved. {hint}", "yellow")
        sys.exit(128 + stop.signal_number)
    if len(rows) < len(seeds):
        error = ZooError(f"{len(seeds) - len(rows)} of {len(seeds)} seeds failed. The others are in {folder}.")
        error.add_note(hint)
        raise error
    shutil.rmtree(folder / START, ignore_errors=True)

    scores = [row["mean_reward"] for row in rows if row["mean_reward"] is not None]
    summary = {"mean_reward": statistics.fmean(scores), "std_reward": statistics.pstdev(scores)} if scores else {}
    report.json({"run": folder, "runs": rows, "seconds": time.time() - started, **summary})
    if scores:
        report.line(f"Median score {statistics.median(scores):,.2f}, worst {min(scores):,.2f}.", "bold")
    report.line(f"Next: {command('plot', folder, '--out', 'curves.png')}")


def _row(seed: int, run: Path) -> dict[str, Any]:
    saved = ModelFolder(run / MODEL).results
    figures = {key: saved.get(key) for key in ("steps", "seconds", "mean_reward", "std_reward")}
    return {"seed": seed, "run": run, "model": run / MODEL, **figures}


def _run_unfinished(job: Job, seeds: list[int], folder: Path) -> list[dict[str, Any]]:
    """Gives a row for each seed that has finished, now or before."""
    runs = dict(zip(seeds, _runs(folder, seeds), strict=True))
    rows = {seed: _row(seed, run) for seed, run in runs.items() if _is_finished(run)}
    unfinished = [seed for seed in seeds if seed not in rows]
    at_once = min(cores(), len(seeds))
    variables = {"ZOO_PARALLEL_RUNS": at_once, "PYTHONIOENCODING": "utf-8"}

    def start(seed: int) -> Worker:
        run = runs[seed]
        has_begun = (run / STATE).exists()
        work = partial(continue_job if has_begun else start_job, replace(job, seed=seed), run, False, time.time())
        run.mkdir(exist_ok=True)
        with open(run / LOG, "a" if has_begun else "w") as log:
            if has_begun:
                print(RESUMED, end="", file=log, flush=True)
            return children.start(f"Seed {seed}", work, variables, log)

    def ended(index: int, status: int) -> None:
        seed = unfinished[index]
        if _is_finished(runs[seed]):
            row = rows[seed] = _row(seed, runs[seed])
            say(f"seed {seed}: {score(row['mean_reward'], row['std_reward'])}  ({len(rows)}/{len(seeds)})", "")
        elif status == 128 + signal.SIGTERM:
            say(f"seed {seed} was stopped.")
        else:
            first, *rest = _last_words(runs[seed], status)
            say(f"seed {seed} stopped: {first}", "red")
            for line in rest:
                say(line)

    if unfinished:
        each = f", for {duration(60 * job.session.minutes)} each" if job.session.minutes else ""
        plan = f"Training {len(unfinished)} seeds, {at_once} at a time{each}, in {folder}."
        say(f"{plan} Each one's progress is in its {LOG}.")
    children.run_in_turns([partial(start, seed) for seed in unfinished], at_once, ended)
    return [rows[seed] for seed in seeds if seed in rows]
