"""What the world loss and evolution add to wm-ppo. Rewrites the table in its README."""

from statistics import fmean, median

from harness import WORK, median_and_worst, preset_run, publish, steps_per_second, table, train
from zoo.run_folder import read_metrics

ENV, SEEDS = "LunarLander-v3", (1, 2, 3)
VARIANTS = {"The preset": {}, "Without the world loss": {"world_loss": 0}, "With evolution": {"evolve_every": 25}}


def relative_error(run: dict) -> float:
    last = list(read_metrics(run["run"]))[-10:]
    return fmean(row["world_error"] for row in last) / fmean(row["no_change_error"] for row in last)


def variant(name: str, seed: int) -> dict:
    if not VARIANTS[name]:
        return preset_run("wm-ppo", ENV, seed)
    return train(WORK / "world-model" / name / str(seed), "wm-ppo", ENV, seed, VARIANTS[name])


if __name__ == "__main__":
    rows = []
    for name, settings in VARIANTS.items():
        runs = [variant(name, seed) for seed in SEEDS]
        label = name + "".join(f", `{key}={value}`" for key, value in settings.items())
        error, speed = median(map(relative_error, runs)), median(map(steps_per_second, runs))
        rows.append((label, median_and_worst(runs), f"{error:.2f}", f"{speed:,.0f}"))
    publish(
        "agents/zoo_agents/wm_ppo/README.md", "ablation", table(("", "Median score (worst)", "Error", "Steps/s"), rows)
    )
