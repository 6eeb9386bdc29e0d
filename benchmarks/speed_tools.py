"""The section `tools` of speed.py: each tool at its usual size and ten times it, beside its floor."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from bench import Bench
from harness import set_flags, table
from processes import ZOO, answer

LANDER = ("epo", "LunarLander-v3")
POLE = {"agent": "ppo", "env": "CartPole-v1"}
POLE_EPISODE_STEPS = 500
TRIAL_STEPS = 10_000

Run = dict[str, Any]


class Ways(NamedTuple):
    command: Run
    python: Run
    floor: Run


def evaluate(bench: Bench, episodes: int) -> Ways:
    command = bench.run([*ZOO, "eval", *LANDER, "--pretrained", "--episodes", episodes])
    python = bench.job("tools.py", "evaluate", model=LANDER, episodes=episodes)
    return Ways(command, python, bench.job("floors.py", "lander", steps=answer(python)["steps"], renders=False))


def record(bench: Bench, episodes: int, out: str = "video.mp4", overlay: bool = False) -> Ways:
    flags = ["--overlay"] if overlay else []
    command = bench.run([*ZOO, "record", *LANDER, "--pretrained", "--episodes", episodes, "--out", out, *flags])
    python = bench.job("tools.py", "record", model=LANDER, episodes=episodes, out=out, overlay=overlay)
    return Ways(command, python, bench.job("floors.py", "lander", steps=answer(python)["steps"], renders=True))


def collect(bench: Bench, episodes: int) -> Ways:
    command = bench.run([*ZOO, "collect", *LANDER, "--pretrained", "--episodes", episodes, "--out", "dataset"])
    python = bench.job("tools.py", "collect", model=LANDER, episodes=episodes)
    return Ways(command, python, bench.job("floors.py", "lander", steps=answer(python)["steps"], renders=False))


def imitate(bench: Bench, steps: int) -> Ways:
    """The command cannot only clone, so it goes on to one short cycle."""
    dataset = bench.folder()
    bench.job("tools.py", "collect", model=[*POLE.values()], episodes=max(1, steps // POLE_EPISODE_STEPS), out=dataset)
    brief = set_flags({"steps": 64, "evaluations": 0, "score_episodes": 0})
    command = bench.run([*ZOO, "train", *POLE.values(), "--demos", dataset, *brief])
    python = bench.job("tools.py", "imitate", dataset=dataset, **POLE)
    return Ways(command, python, bench.job("floors.py", "read_dataset", dataset=dataset))


def tune(bench: Bench, trials: int) -> Ways:
    command = bench.run([*ZOO, "tune", *POLE.values(), "--steps", TRIAL_STEPS, "--trials", trials, "--seeds", 1])
    search = {"steps": TRIAL_STEPS, "trials": trials, **POLE}
    return Ways(command, bench.job("tools.py", "tune", **search), bench.job("tools.py", "trainings", **search))


def plot(bench: Bench, lines: int) -> Ways:
    run = bench.folder()
    bench.job("tools.py", "long_run", lines=lines, out=run, **POLE)
    command = bench.run([*ZOO, "plot", run, "--out", "plot.png"])
    return Ways(command, bench.job("tools.py", "plot", run=run), bench.job("floors.py", "read_log", run=run))


class Tool(NamedTuple):
    name: str
    usual_size: int
    floor: str
    measure: Callable[[Bench, int], Ways]


TOOLS = (
    Tool("`eval`, lander episodes: {:,}", 100, "Simulating", evaluate),
    Tool("`record`, lander episodes: {:,}", 1, "Rendering", record),
    Tool("`record` to a GIF, lander episodes: {:,}", 1, "Rendering", partial(record, out="video.gif")),
    Tool("`record --overlay`, lander episodes: {:,}", 1, "Rendering", partial(record, overlay=True)),
    Tool("`collect`, lander episodes: {:,}", 10, "Simulating", collect),
    Tool("`imitate`, CartPole steps: {:,}", 100_000, "Reading the dataset", imitate),
    Tool("`tune`, short CartPole trials: {:,}", 3, "Training", tune),
    Tool("`plot`, lines of log: {:,}", 100_000, "Reading the file", plot),
)


def whole_process(run: Run) -> str:
    return f"{run['seconds']:.1f} s ({run['processor_seconds']:.1f}), {run['peak_mb']:,.0f} MB"


def tools(bench: Bench) -> Iterator[str]:
    rows = []
    for tool in TOOLS:
        for size in (bench.scaled(tool.usual_size), bench.scaled(10 * tool.usual_size)):
            if bench.wants(name := tool.name.format(size)):
                command, python, floor = tool.measure(bench, size)
                call, least = (f"{answer(run)['call_seconds']:.2f} s" for run in (python, floor))
                floor_cell = f"{tool.floor}: {least}, {floor['peak_mb']:,.0f} MB"
                rows.append((name, whole_process(command), whole_process(python), call, floor_cell))
    if rows:
        yield table(("", "The command", "A Python script", "Its call alone", "The call's floor"), rows)
        yield "Processor seconds are in brackets. Memory is the peak of all processes together."
