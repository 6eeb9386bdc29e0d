"""dpi on DeepMind Control's cartpole swingup with moving backgrounds, and its controls. Rewrites its README's table."""

import argparse

from distraction import HERE
from harness import WORK, preset_run, publish, settings_cell, table, train, variant_settings
from zoo.base.text import number

SWINGUP = "dm_control/cartpole-swingup-v0+video"
SHORT = {"steps": 200_000, "evaluations": 0}
CONTROLS = {
    "short": ("A shorter run", {}),
    "reconstruction": ("Reconstruction", {"saliency": False, "prediction": 0, "compression": 0, "reconstruction": 100}),
    "no-saliency": ("No saliency map", {"saliency": False}),
}


def control_run(name: str, seed: int) -> dict:
    env, settings = variant_settings(SWINGUP)
    return train(WORK / "swingup" / f"{name}-{seed}", "dpi", env, seed, settings | SHORT | CONTROLS[name][1])


def row(label: str, changes: dict, runs: list[dict]) -> tuple[str, ...]:
    scores = ", ".join(number(run["mean_reward"]) for run in runs)
    return label, settings_cell(changes), f"{runs[0]['steps']:,}", scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    seeds = parser.parse_args().seeds
    rows = [row("The preset", {}, [preset_run("dpi", SWINGUP, seed) for seed in seeds])]
    for name, (label, changes) in CONTROLS.items():
        rows.append(row(label, changes, [control_run(name, seed) for seed in seeds]))
    publish(f"{HERE}/README.md", "swingup", table(("", "Settings", "Steps", "Score of each seed"), rows))
