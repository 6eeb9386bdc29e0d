"""`zoo train --seeds`: one run for each seed, spread over the cores."""

import re
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Any

from zoo.base.machine import cores
from zoo.base.processes import how_it_ended
from zoo.errors import UsageError, ZooError, quoted
from zoo.models.commands import command
from zoo.models.folder import ModelFolder
from zoo.training.run_folder import MODEL, STATE, read_state, require_unused
from zoo_cli import children
from zoo_cli.output import Report, say, score

MAX_SEEDS = 1000
LOG = "train.log"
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
    lines = (run / LOG).read_text("utf-8", "replace").splitlines()
    errors = [index for index, line in enumerate(lines) if line.startswith("Error: ")]
    if errors and status > 0:
        return lines[errors[-1] :][:MOST_LINES]
    if status > 128 and lines:
        return lines[-1:]
    return [f"It ended with {how_it_ended(status)}.", *(line for line in lines[-2:] if not line.startswith("step "))]


def _is_finished(run: Path) -> bool:
    """Status 0 does not prove it, since an environment can end the process with any status."""
    return (run / STATE).exists() and read_state(run)["state"]["history"]["finished"]


def train_seeds(seeds: list[int], folder: Path, report: Report, started: float) -> None:
    runs = [folder / f"seed-{seed}" for seed in seeds]
    at_once = min(cores(), len(seeds))
    for run in runs:
        require_unused(run)
    results: dict[int, dict[str, Any]] = {}
    variables = {"ZOO_PARALLEL_RUNS": at_once, "PYTHONIOENCODING": "utf-8"}

    def start(seed: int, run: Path) -> subprocess.Popen[bytes]:
        run.mkdir(parents=True, exist_ok=True)
        with open(run / LOG, "w") as log:
            return children.start(["--seeds", "", "--seed", seed, "--out", run], variables, log)

    def ended(index: int, status: int) -> None:
        seed = seeds[index]
        run = runs[index]
        if status or not _is_finished(run):
            first, *rest = _last_words(run, status)
            say(f"seed {seed} stopped: {first}", "red")
            for line in rest:
                say(line)
            return
        saved = ModelFolder(run / MODEL).results
        figures = {key: saved.get(key) for key in ("steps", "seconds", "mean_reward", "std_reward")}
        results[index] = {"seed": seed, "run": run, "model": run / MODEL, **figures}
        shown = score(figures["mean_reward"], figures["std_reward"])
        say(f"seed {seed}: {shown}  ({len(results)}/{len(seeds)})", "")

    say(f"Training {len(seeds)} seeds, {at_once} at a time, in {folder}. Each one's progress is in its {LOG}.")
    jobs = [partial(start, seed, run) for seed, run in zip(seeds, runs, strict=True)]
    children.run_in_turns(jobs, at_once, ended)
    if len(results) < len(seeds):
        raise ZooError(f"{len(seeds) - len(results)} of {len(seeds)} seeds failed. The others are in {folder}.")
    rows = [results[index] for index in sorted(results)]
    scores = [row["mean_reward"] for row in rows if row["mean_reward"] is not None]
    summary = {"mean_reward": statistics.fmean(scores), "std_reward": statistics.pstdev(scores)} if scores else {}
    report.json({"run": folder, "runs": rows, "seconds": time.time() - started, **summary})
    if scores:
        report.line(f"Median score {statistics.median(scores):,.2f}, worst {min(scores):,.2f}.", "bold")
    report.line(f"Next: {command('plot', folder, '--out', 'curves.png')}")
