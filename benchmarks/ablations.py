"""Takes each part of `auto`'s recipe away, on tasks where it should matter. Rewrites a table in its README.

    python benchmarks/ablations.py

It runs on two cores for about ten minutes, and needs the packages that run_suite.py names.
"""

from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from statistics import median
from typing import Any

import zoo
from aliases import alias
from harness import publish, settings_cell, table
from suite.tasks import TASKS
from zoo.base.text import number

STEPS = 400_000
"""Too few for trials, so every run has the same plan."""
SEEDS = (1, 2, 3)
PARTS: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "SOAP": ({"optimiser": "adam", "learning_rate": 2e-3}, ("stock", "battery", "jobs", "flappy-bird")),
    "Staggered episodes": ({"stagger": False}, ("battery", "trading")),
    "A rising discount": ({"gamma": 0.99}, ("flappy-bird", "zigzag")),
    "Entropy floor": ({"entropy_floor": 0}, ("flappy-bird", "stock")),
    "Curiosity": ({"curiosity": 0}, ("flappy-bird", "MountainCar", "MountainCarContinuous")),
    "Scouts": ({"scouting": 0}, ("rooms", "zigzag")),
    "Waiting for a need": ({"exploration_help": "always"}, ("stock", "battery")),
}


def score(name: str, seed: int, settings: dict[str, Any]) -> float:
    env, args = (TASKS[name].env, TASKS[name].args) if name in TASKS else (alias(name), {})
    episodes = min(TASKS[name].episodes, 50) if name in TASKS else 50
    options = {"workers": 1, "threads": 1, "eval_episodes": 10, "score_episodes": episodes}
    with closing(zoo.make("auto", env, env_args=args, seed=seed, **options | settings)) as agent:
        return agent.train(STEPS).mean_reward


def main() -> None:
    names = {name for _, some in PARTS.values() for name in some}
    with ProcessPoolExecutor(2) as pool:

        def start(name: str, settings: dict[str, Any]) -> list[Any]:
            return [pool.submit(score, name, seed, settings) for seed in SEEDS]

        def cell(runs: list[Any]) -> str:
            scores = [run.result() for run in runs]
            return f"{number(median(scores))} ({number(min(scores))})"

        whole = {name: start(name, {}) for name in sorted(names)}
        without = [(part, off, name, start(name, off)) for part, (off, some) in PARTS.items() for name in some]
        rows = [(part, settings_cell(off), name, cell(whole[name]), cell(runs)) for part, off, name, runs in without]
    header = ("Part", "Taken away by", "Task", "With it", "Without")
    publish("agents/zoo_agents/auto/README.md", "ablations", table(header, rows))


if __name__ == "__main__":
    main()
