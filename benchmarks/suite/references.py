"""The scores of each task's rule and of chance. They are played once and kept in references.json."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

from suite.task import chance_returns, rule_returns
from suite.tasks import TASKS

FILE = Path(__file__).with_suffix(".json")


def read() -> dict[str, Any]:
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def compute(name: str) -> dict[str, Any]:
    """The mean return by chance, and the reference's return on each seed, so that differences can be paired."""
    task = TASKS[name]
    with task.make() as env:
        returns = rule_returns(env, task.rule, task.seeds) if task.rule else [task.solved] * task.episodes
        chance = fmean(chance_returns(env, task.seeds))
    found = {"chance": round(chance, 4), "returns": [round(value, 4) for value in returns]}
    lines = [f'"{key}": {json.dumps(value)}' for key, value in sorted((read() | {name: found}).items())]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return found


def reference(name: str) -> dict[str, Any]:
    return read().get(name) or compute(name)
