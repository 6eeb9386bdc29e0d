"""What the world loss and evolution add to wm-ppo. Rewrites the table in its README."""

from statistics import fmean, median

from harness import WORK, median_and_worst, preset_run, publish, steps_per_second, table, train
from zoo.run_folder import read_metrics

SEEDS = (1, 2, 3)
# A budget too short for everyone to reach 500, or there would be nothing to compare.
BLIND_POLE, SHORT = "zoo/CartPoleNoVelocity-v1", {"steps": 80_000, "evaluations": 0}
VARIANTS = {"as preset": {}, "`world_loss=0`": {"world_loss": 0}, "`evolve_every=20`": {"evolve_every": 20}}


def relative_error(run: dict) -> float:
    last = list(read_metrics(run["run"]))[-10:]
    return fmean(row["world_error"] for row in last) / fmean(row["no_change_error"] for row in last)


def row(name: str, runs: list[dict]) -> tuple[str, ...]:
    error, speed = median(map(relative_error, runs)), median(map(steps_per_second, runs))
    return name, f"{runs[0]['steps']:,}", median_and_worst(runs), f"{error:.2f}", f"{speed:,.0f}"


def ablation() -> list[tuple[str, ...]]:
    return [
        row(
            f"{BLIND_POLE}, {name}",
            [train(WORK / "ablation" / f"{index}-{seed}", "wm-ppo", BLIND_POLE, seed, SHORT | own) for seed in SEEDS],
        )
        for index, (name, own) in enumerate(VARIANTS.items())
    ]


if __name__ == "__main__":
    lander = row("LunarLander-v3, as preset", [preset_run("wm-ppo", "LunarLander-v3", seed) for seed in SEEDS])
    header = ("", "Steps", "Median score (worst)", "Error", "Steps/s")
    publish("agents/zoo_agents/wm_ppo/README.md", "ablation", table(header, [lander, *ablation()]))
