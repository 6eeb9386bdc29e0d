"""`epo` today and at the first release, in turn on five seeds. Rewrites tables in docs/speed.md.

python benchmarks/against_release.py [lander] [untuned]
"""

import sys
from typing import Any

from harness import WORK, publish, steps_per_second, table, timed, train
from releases import FIRST_RELEASE, ROOT, compile_packages, variables_for
from speed import ENV, FLOOR, PAGE, SEEDS, middle, spread
from zoo.base.machine import hardware
from zoo.training.run_folder import read_metrics

HERE = WORK / "against-release"
PARTS = {
    "env": "Waiting for the simulator",
    "inference": "Choosing actions",
    "update": "Learning",
}


def measure(name: str, seed: int, variables: dict[str, str] | None) -> dict[str, Any]:
    early = train(HERE / f"{name}-stop-{seed}", "epo", ENV, seed, None, "--stop-at", 200, variables=variables)
    whole = train(HERE / f"{name}-{seed}", "epo", ENV, seed, variables=variables)
    spent = {part: sum(row[f"{part}_seconds"] for row in read_metrics(whole["run"])) for part in PARTS}
    rest = whole["seconds"] - sum(spent.values())
    return whole | spent | {"reached": early["seconds"], "rate": steps_per_second(whole), "rest": rest}


def compared(name: str, key: str, then: list[dict[str, Any]], now: list[dict[str, Any]]) -> tuple[str, ...]:
    digits = 0 if key == "rate" else 1
    return name, spread(then, key, digits), spread(now, key, digits), f"{middle(now, key) / middle(then, key):.2f}"


def untuned() -> None:
    """On a very cheap environment, so that the cost of the help with exploring shows in full."""
    sides = {"then": variables_for(FIRST_RELEASE), "now": None}
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in sides}
    for seed in SEEDS:
        for name, variables in sides.items():
            folder = HERE / f"{name}-untuned-{seed}"
            run = train(folder, "epo", "CartPole-v0", seed, {"steps": 60_000, "evaluations": 0}, variables=variables)
            runs[name].append({"rate": steps_per_second(run)})
    then, now = runs.values()
    row = compared("Steps a second", "rate", then, now)
    publish(PAGE, "untuned", table(("CartPole-v0, 60,000 steps", FIRST_RELEASE, "Today", "Ratio"), [row]))


def lander() -> None:
    pairs = [(measure("then", seed, variables_for(FIRST_RELEASE)), measure("now", seed, None)) for seed in SEEDS]
    then, now = map(list, zip(*pairs, strict=True))
    figures = {
        "Steps a second": "rate",
        "Seconds to 200": "reached",
        "Seconds in all": "seconds",
        "Score": "mean_reward",
    }
    rows = [compared(name, key, then, now) for name, key in figures.items()]
    publish(PAGE, "release", f"{table(('', FIRST_RELEASE, 'Today', 'Ratio'), rows)}\n\nHardware: {hardware()}.")

    rows = [(name, f"{middle(now, part):.1f}") for part, name in PARTS.items()]
    rows.append(("Starting, evaluating on Gymnasium, saving", f"{middle(now, 'rest'):.1f}"))
    floor = timed([sys.executable, "-c", FLOOR, now[0]["steps"]], HERE / "floor")["seconds"]
    note = f"The floor is {floor:.1f} s: importing torch and EnvPool, and taking as many random steps on both cores."
    publish(PAGE, "parts", f"{table(('Part of the default run', 'Seconds'), rows)}\n\n{note}")


if __name__ == "__main__":
    compile_packages(ROOT)
    for part in sys.argv[1:] or ["lander", "untuned"]:
        {"lander": lander, "untuned": untuned}[part]()
