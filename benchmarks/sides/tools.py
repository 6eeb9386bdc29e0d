"""Each tool through Python, for speed.py's `tools`. A job gives the seconds of the call, once its imports are done."""

import json
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

from clock import serve

import zoo


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, dict[str, float]]:
    started = time.perf_counter()
    result = call(*arguments, **options)
    return result, {"call_seconds": time.perf_counter() - started}


def evaluate(model: list[str], episodes: int) -> dict[str, float]:
    evaluation, timing = timed(zoo.evaluate, zoo.load(*model, pretrained=True), episodes)
    return timing | {"steps": sum(evaluation.lengths)}


def record(model: list[str], episodes: int, out: str, overlay: bool) -> dict[str, float]:
    recording, timing = timed(zoo.record, zoo.load(*model, pretrained=True), out, episodes, overlay=overlay)
    return timing | {"steps": recording.frames}


def collect(model: list[str], episodes: int, out: str = "dataset") -> dict[str, float]:
    played, playing = timed(zoo.rollouts, zoo.load(*model, pretrained=True), episodes)
    _, saving = timed(zoo.save_dataset, played, out)
    return {"call_seconds": playing["call_seconds"] + saving["call_seconds"], "steps": sum(map(len, played))}


def imitate(agent: str, env: str, dataset: str) -> dict[str, float]:
    _, timing = timed(zoo.make(agent, env).imitate, dataset)
    return timing


def tune(agent: str, env: str, steps: int, trials: int) -> dict[str, float]:
    from zoo.study.tune import tune

    _, timing = timed(tune, agent, env, {"steps": steps}, trials=trials, seeds=1)
    return timing


def plot(run: str) -> dict[str, float]:
    _, timing = timed(zoo.plot, [run], "plot.png")
    return timing


def trainings(agent: str, env: str, steps: int, trials: int) -> dict[str, float]:
    """The floor of `tune`: as many runs of the preset, which are not evaluated."""
    make = zoo.make

    def train_all() -> None:
        for seed in range(trials):
            make(agent, env, seed=seed, steps=steps, evaluations=0, score_episodes=0).train()

    _, timing = timed(train_all)
    return timing


def long_run(agent: str, env: str, lines: int, out: str) -> None:
    """A short run, whose log is then repeated until it has that many lines."""
    zoo.make(agent, env, steps=10_000, evaluations=0, score_episodes=0).train(out=out)
    log = Path(out, "metrics.jsonl")
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    after_step = [json.dumps({key: value for key, value in row.items() if key != "step"})[1:] for row in rows]
    with open(log, "w") as file:
        for number, rest in zip(range(1, lines + 1), cycle(after_step)):
            file.write(f'{{"step": {number * rows[0]["step"]}, {rest}\n')


if __name__ == "__main__":
    serve(evaluate, record, collect, imitate, tune, plot, trainings, long_run)
