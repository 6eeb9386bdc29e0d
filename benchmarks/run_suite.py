"""Trains on the tasks of suite/, and compares the scores with each task's rule or optimum.

    python benchmarks/run_suite.py train --out FILE [--agent auto] [--minutes 2] [--seeds 1] [--only NAME ...]
    python benchmarks/run_suite.py table FILE ...
    python benchmarks/run_suite.py references [NAME ...]

`train` adds a line to FILE for each run that it lacks. `references` plays the rules and chance again, which is needed
after a change to a task or its rule. Besides the extra `dev`, the tasks need these packages. One of them asks for
pygame, which would replace pygame-ce, so leave out their dependencies:

    pip install --no-deps highway-env popgym flappy-bird-gymnasium gym-anytrading
"""

import argparse
import json
import os
from pathlib import Path
from statistics import fmean

from suite import references
from suite.report import markdown
from suite.runs import BASELINE, Recipe, read_results, run_all
from suite.tasks import TASKS
from zoo.base.text import number


def train(arguments: argparse.Namespace) -> None:
    recipe = Recipe(arguments.agent, arguments.minutes, dict(arguments.set), arguments.jobs)
    label, out = arguments.label or recipe.label, arguments.out
    allowed = [name for name, task in TASKS.items() if arguments.held_aside or not task.held_aside]
    names = arguments.only or allowed
    if held_aside := [name for name in names if name not in allowed]:
        raise SystemExit(f"Only --held-aside trains on {', '.join(held_aside)}.")
    if recipe.agent == BASELINE and recipe.settings:
        raise SystemExit(f"{BASELINE} keeps its defaults, so it takes no --set.")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.touch()
    earlier = [result for result in read_results([out]).values() if result["label"] == label]
    if any(result["recipe"] != recipe._asdict() for result in earlier):
        raise SystemExit(f"In {out}, the label {label!r} stands for other options. Choose another.")
    done = {(result["task"], result["seed"]) for result in earlier if not (arguments.retry and "error" in result)}
    runs = [(name, seed) for seed in arguments.seeds for name in names if (name, seed) not in done]
    for result in run_all(recipe, runs):
        with out.open("a") as file:
            print(json.dumps({"label": label} | result), file=file)
        outcome = result.get("error") or f"{number(fmean(result['returns']))} after {result['steps']:,} steps"
        print(f"{result['task']}, seed {result['seed']}: {outcome}", flush=True)


def print_table(arguments: argparse.Namespace) -> None:
    print(markdown(read_results(arguments.files).values()))


def play_references(arguments: argparse.Namespace) -> None:
    for name in arguments.names or TASKS:
        found = references.compute(name)
        print(f"{name}: reference {number(fmean(found['returns']))}, chance {number(found['chance'])}", flush=True)


def task_name(word: str) -> str:
    if word not in TASKS:
        raise argparse.ArgumentTypeError(f"{word} is none of {', '.join(TASKS)}")
    return word


def setting(word: str) -> tuple[str, str]:
    key, value = word.split("=", 1)
    return key, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("train")
    command.set_defaults(run=train)
    command.add_argument("--out", type=Path, required=True)
    command.add_argument("--agent", default="auto", help=f"one of ours, or {BASELINE} for Stable-Baselines3's PPO")
    command.add_argument("--minutes", type=float, default=2)
    command.add_argument("--seeds", nargs="+", type=int, default=[1])
    command.add_argument("--set", nargs="+", type=setting, action="extend", default=[], metavar="KEY=VALUE")
    command.add_argument("--only", nargs="+", type=task_name, metavar="NAME")
    command.add_argument("--held-aside", action="store_true", help="include the tasks that are held aside")
    jobs = range(1, (os.cpu_count() or 1) + 1)
    command.add_argument("--jobs", type=int, choices=jobs, default=1, help="runs at once, each on one core (Linux)")
    command.add_argument("--label", help="the table's column; by default, a summary of these options")
    command.add_argument("--retry", action="store_true", help="repeat the runs that failed")

    command = commands.add_parser("table")
    command.set_defaults(run=print_table)
    command.add_argument("files", nargs="+", type=Path)

    command = commands.add_parser("references")
    command.set_defaults(run=play_references)
    command.add_argument("names", nargs="*", type=task_name)

    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
