"""PPO's results that are more than a preset's score. Rewrites the table in its README."""

from statistics import fmean, median

import zoo
from harness import WORK, median_and_worst, preset_run, publish, table, train
from processes import ROOT

SEEDS = (1, 2, 3)
SPREAD, TIC_TAC_TOE = "pettingzoo:mpe2.simple_spread_v4", "pettingzoo:pettingzoo.classic.tictactoe_v3"


def spread() -> tuple[str, str]:
    at_random = zoo.evaluate(zoo.make("ppo", SPREAD), deterministic=False).mean_reward
    runs = [preset_run("ppo", SPREAD, seed) for seed in SEEDS]
    return (
        "simple_spread: shared policy, central critic",
        f"{median_and_worst(runs)}; random play scores {at_random:.1f}",
    )


def tic_tac_toe() -> tuple[str, str]:
    games = [zoo.evaluate(zoo.load(preset_run("ppo", TIC_TAC_TOE, seed)["run"]), 2000).returns for seed in SEEDS]
    sides = [[fmean(result < 0 for result in results[seat::2]) for results in games] for seat in (0, 1)]
    first, second = (f"{median(shares):.1%} ({max(shares):.1%})" for shares in sides)
    return (
        "Tic-tac-toe by self-play: games lost to a random player, of 1,000 a side",
        f"{first} moving first, {second} second",
    )


def plain_recipe(seed: int) -> dict:
    flags = ("--config", ROOT / "docs/plain-ppo.toml", "--steps", "100k")
    return train(WORK / "problems" / f"plain-{seed}", "ppo", "HalfCheetah-v5", seed, {"evaluations": 0}, *flags)


if __name__ == "__main__":
    scores = [plain_recipe(seed) for seed in SEEDS]
    plain = ("The textbook recipe on HalfCheetah-v5, at 100,000 steps", median_and_worst(scores))
    rows = [spread(), tic_tac_toe(), plain]
    publish("agents/zoo_agents/ppo/README.md", "problems", table(("", "Median (worst) of three seeds"), rows))
