"""Training and scoring in processes of their own. Each result is a line of JSON."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from harness import WORK, set_flags
from processes import ROOT, SIDES, ZOO, answer, measure
from suite.tasks import TASKS
from zoo.settings import typed

BASELINE = "sb3"
GRACE_SECONDS = 300
"""A process that is this late has hung."""

Result = dict[str, Any]


class Recipe(NamedTuple):
    agent: str
    minutes: float
    settings: dict[str, str]
    jobs: int

    @property
    def label(self) -> str:
        shared = ["one core"] if self.jobs > 1 else []
        return ", ".join([" ".join([self.agent, *set_flags(self.settings)[1::2]]), f"{self.minutes:g} min", *shared])


def read_results(files: Iterable[Path]) -> dict[tuple[str, str, int], Result]:
    """By label, task and seed. A later line replaces an earlier one."""
    results = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return {(result["label"], result["task"], result["seed"]): result for result in results}


def train_and_score(recipe: Recipe, name: str, seed: int, folder: Path, launcher: Sequence[object]) -> Result:
    def side(job: str, **arguments: Any) -> Any:
        command = [*launcher, sys.executable, SIDES / "suite_players.py", job, json.dumps({"name": name} | arguments)]
        paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "benchmarks")]))
        return answer(measure(command, folder / job, os.environ | {"PYTHONPATH": paths}))

    if recipe.agent == BASELINE:
        return side("sb3", seed=seed, minutes=recipe.minutes)
    task = TASKS[name]
    flags = ["--minutes", recipe.minutes, "--seed", seed, "--out", "run", "--json", *set_flags(recipe.settings)]
    flags += [word for key, value in task.args.items() for word in ("--env-arg", f"{key}={typed(value)}")]
    timing = measure([*launcher, *ZOO, "train", recipe.agent, task.env, *flags], folder)
    report = json.loads(timing["stdout"])
    returns = side("score", run=str(folder / "run"))
    return {"steps": report["steps"], "seconds": timing["seconds"], "report": report, "returns": returns}


def run_all(recipe: Recipe, runs: Sequence[tuple[str, int]]) -> Iterator[Result]:
    """The result of each task and seed, as it finishes. One that failed has an `error` in place of `returns`."""
    limit = ["timeout", "--foreground", round(60 * recipe.minutes + GRACE_SECONDS)] if shutil.which("timeout") else []
    pins: SimpleQueue[list[object]] = SimpleQueue()
    for job in range(recipe.jobs):
        pins.put(["taskset", "-c", sorted(os.sched_getaffinity(0))[job]] if recipe.jobs > 1 else [])

    def run(name: str, seed: int) -> Result:
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-{seed}-", dir=WORK / "suite"))
        pin = pins.get()
        try:
            outcome = train_and_score(recipe, name, seed, folder, [*pin, *limit])
        except (RuntimeError, ValueError) as error:
            outcome = {"error": str(error)}
        finally:
            pins.put(pin)
        return {"task": name, "seed": seed, "recipe": recipe._asdict(), "folder": str(folder)} | outcome

    (WORK / "suite").mkdir(parents=True, exist_ok=True)
    pool = ThreadPoolExecutor(recipe.jobs)
    try:
        for future in as_completed([pool.submit(run, *which) for which in runs]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
