"""Compares `xqc` after 10,000 steps with Stable-Baselines3's agents after 20,000, for xqc's README.

python benchmarks/few_steps.py [NAME ...]     tasks of the suite, which needs the packages that run_suite.py names

Each run is a process on one thread, with the defaults. Its time is the processor's, until it has learned.
"""

import json
import os
import sys
from statistics import fmean
from typing import Any

from gymnasium.spaces import Box

from harness import WORK, publish, table, timed
from processes import ROOT, SIDES, answer
from suite.tasks import TASKS
from zoo.base.text import number

STEPS = 20_000
SEED = 1
NAMES = ("stock", "admission", "connect-four", "snake", "battery", "tank", "flappy-bird")


def run(name: str, job: str, **arguments: Any) -> dict[str, Any]:
    command = [sys.executable, SIDES / "suite_players.py", job, json.dumps({"name": name, "seed": SEED} | arguments)]
    return answer(timed(command, WORK / "few-steps" / f"{name}-{arguments.get('algorithm', 'xqc')}"))


def row(name: str) -> list[str]:
    replay = "SAC" if isinstance(TASKS[name].make().action_space, Box) else "DQN"
    theirs = {kind: run(name, "sb3_steps", algorithm=kind, steps=STEPS) for kind in ("PPO", replay)}
    best = max(theirs, key=lambda kind: fmean(theirs[kind]["returns"]))
    results = run(name, "xqc_steps", steps=STEPS // 2), theirs[best]
    scores, times = zip(*((number(fmean(one["returns"])), f"{one['seconds']:.0f} s") for one in results), strict=True)
    return [name, scores[0], f"{scores[1]} ({best})", *times]


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "benchmarks")]))
    header = "Task", "`xqc`, 10,000 steps", "Stable-Baselines3's best, 20,000", "Our time", "Its time"
    publish("agents/zoo_agents/xqc/README.md", "few-steps", table(header, list(map(row, sys.argv[1:] or NAMES))))
