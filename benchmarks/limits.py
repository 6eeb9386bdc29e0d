"""Trains under limits on tasks whose constrained optimum is known, for docs/decisions.md."""

import sys
from statistics import median

import zoo
from harness import publish, table
from processes import ROOT

sys.path.append(str(ROOT / "tests"))
from decision_envs import Overtime, Throttle, best_overtime, best_throttle

STEPS = 200_000
SEEDS = (1, 2, 3)
CASES = [
    (Overtime, {"overtime": 12}, best_overtime(12)),
    (Overtime, {"overtime": 20, "late": 2}, best_overtime(20, 2)),
    (Throttle, {"fuel": 20}, best_throttle(20)),
]


def row(name: str, env: type, limits: dict[str, float], best: float) -> list[str]:
    played = []
    for seed in SEEDS:
        agent = zoo.make(name, env, limits=limits, seed=seed)
        agent.train(STEPS)
        played.append(zoo.evaluate(agent, 2000))
    shares = [one.mean_reward / best for one in played]
    highest = max(cost.mean / cost.limit for one in played for cost in one.costs.values())
    given = " ".join(f"{key}={value}" for key, value in limits.items())
    cells = [f"`{name}`", env.__name__, f"`{given}`", f"{median(shares):.1%} ({min(shares):.1%})", f"{highest:.1%}"]
    print(cells, flush=True)
    return cells


if __name__ == "__main__":
    rows = [row(name, *case) for name in sys.argv[1:] or ("auto", "ppo", "epo") for case in CASES]
    header = "Agent", "Task", "Limits", "Of the optimum (worst)", "Highest cost, of its limit"
    publish("docs/decisions.md", "limits", table(header, rows))
