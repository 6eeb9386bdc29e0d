"""What the benchmarks share. A finished measurement is read back rather than repeated, so they all resume."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from zoo.base.text import number
from zoo.registry import agent_spec
from zoo.settings import typed
from zoo.training.run_folder import read_metrics, run_prefix

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "benchmarks" / "work"
ZOO = [sys.executable, "-m", "zoo_cli"]


def timed(command: Sequence[object], folder: Path, variables: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Run `command` in an empty `folder`; give its start time, wall seconds, peak memory and output."""
    record = folder / "timing.json"
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with open(folder / "stdout", "w") as stdout, open(folder / "stderr", "w") as stderr:
            started = time.time()
            words = [str(word) for word in command]
            process = subprocess.Popen(words, cwd=folder, env=variables, stdout=stdout, stderr=stderr)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.time() - started
        if status:
            raise RuntimeError(f"{command} failed; see {folder / 'stderr'}")
        record.write_text(json.dumps({"started": started, "seconds": seconds, "peak_mb": usage.ru_maxrss / 1024}))
    return {**json.loads(record.read_text()), "stdout": (folder / "stdout").read_text()}


def train(
    folder: Path,
    agent: str,
    env: str,
    seed: int,
    settings: Mapping[str, Any] | None = None,
    *flags: object,
    variables: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """`zoo train` into `folder`/run: its JSON, with the whole process's seconds and memory."""
    sets = [word for key, value in (settings or {}).items() for word in ("--set", f"{key}={typed(value)}")]
    command = [*ZOO, "train", agent, env, "--seed", seed, "--out", "run", "--json", *sets, *flags]
    timing = timed(command, folder, variables)
    return json.loads(timing.pop("stdout")) | timing | {"run": folder / "run"}


def variant_settings(env: str) -> tuple[str, dict[str, Any]]:
    """The id and the settings that `Pendulum-v1+pixels` or `Pendulum-v1+video` stands for."""
    env, _, variant = env.partition("+")
    return env, {"pixels": True, "distractor": "none" if variant == "pixels" else variant} if variant else {}


def unaided(agent: str, **settings: Any) -> dict[str, Any]:
    """These settings, and others that turn off what a task with no preset gets."""
    spec = agent_spec(agent)
    plain = spec.settings.layered({}).to_json()
    return {key: plain[key] for key in spec.preset(None, ["discrete_control"])} | settings


def preset_run(agent: str, env: str, seed: int) -> dict[str, Any]:
    env_id, settings = variant_settings(env)
    return train(WORK / "presets" / f"{run_prefix(agent, env)}-{seed}", agent, env_id, seed, settings)


def steps_per_second(run: Mapping[str, Any]) -> float:
    """While collecting and learning: without start-up and evaluations."""
    parts = ("env_seconds", "inference_seconds", "update_seconds")
    return run["steps"] / sum(row[part] for row in read_metrics(run["run"]) for part in parts)


def median_and_worst(runs: Sequence[Mapping[str, Any]]) -> str:
    scores = [run["mean_reward"] for run in runs]
    return f"{number(median(scores))} ({number(min(scores))})"


def settings_cell(settings: Mapping[str, Any]) -> str:
    typed_settings = " ".join(f"{key}={typed(value)}" for key, value in settings.items())
    return f"`{typed_settings}`" if settings else ""


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish(page: str, name: str, text: str) -> None:
    """Print `text`, and put it between the page's markers `<!-- name -->` and `<!-- /name -->`."""
    print(text)
    path, opening, closing = ROOT / page, f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = path.read_text("utf-8").partition(opening)
    path.write_text(f"{before}{opening}\n{text}\n{closing}{rest.partition(closing)[2]}", "utf-8")
