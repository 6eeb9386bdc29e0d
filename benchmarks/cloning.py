"""Clones of a pretrained lander, and how they fare in training. Rewrites the table in docs/demonstrations.md."""

import json
from statistics import median

import zoo
from harness import WORK, publish, table
from zoo.base.text import number

DISCRETE = "LunarLander-v3"
CONTINUOUS = "LunarLanderContinuous-v3"
STUDENTS = {
    "ppo": (DISCRETE, 200_000),
    "epo": (DISCRETE, 200_000),
    "wm-ppo": (DISCRETE, 50_000),
    "dqn": (DISCRETE, 50_000),
    "sac": (CONTINUOUS, 30_000),
}
SEEDS = dict.fromkeys(STUDENTS, (1, 2, 3)) | {"wm-ppo": (1,)}
DEMONSTRATION_SEED = 1000
"""Past the seeds that a score is taken on."""


def measure(name: str, seed: int) -> dict[str, float]:
    """The clone's score, the lowest evaluation and training return as it goes on, and the score of its last weights."""
    env, steps = STUDENTS[name]
    teacher = zoo.load("ppo", env, pretrained=True)
    agent = zoo.make(name, env, seed=seed, steps=steps, evaluations=0, workers=1)
    agent.imitate(zoo.rollouts(teacher, 50, seed=DEMONSTRATION_SEED))
    cloned = zoo.evaluate(agent).mean_reward
    returns = []
    scores = []

    def watch(cycle: zoo.Cycle) -> None:
        if cycle.metrics["episodes"] >= 10:  # The mean of fewer says little.
            returns.append(cycle.metrics["episode_return"])
        if 10 * cycle.metrics["step"] // steps > len(scores):
            scores.append(zoo.evaluate(agent, 30).mean_reward)

    final = agent.train(callback=watch).mean_reward
    return {"cloned": cloned, "lowest_score": min(scores), "lowest_return": min(returns), "final": final}


def measured(name: str, seed: int) -> dict[str, float]:
    path = WORK / "cloning" / f"{name}-{seed}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(name, seed)))
    return json.loads(path.read_text())


def row(name: str) -> list[str]:
    runs = [measured(name, seed) for seed in SEEDS[name]]
    columns = [[run[key] for run in runs] for key in runs[0]]
    _, steps = STUDENTS[name]
    cells = [f"{number(median(column))} ({number(min(column))})" for column in columns]
    return [f"`{name}`", str(len(runs)), f"{steps:,}", *cells]


if __name__ == "__main__":
    header = ("Agent", "Seeds", "Steps", "The clone", "Lowest evaluation", "Lowest training return", "At the end")
    publish("docs/demonstrations.md", "cloning", table(header, [row(name) for name in STUDENTS]))
