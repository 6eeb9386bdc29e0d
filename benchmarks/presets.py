"""Presets on several seeds, none dropped. Rewrites the second table in docs/models.md."""

from statistics import median

from harness import WORK, median_and_worst, preset_run, publish, table, train
from zoo.base.text import duration

PLAIN = {
    "epo": ["CartPole-v1"],
    "ppo": [
        "CartPole-v1", "Pendulum-v1", "LunarLander-v3", "zoo/CartPoleNoVelocity-v1", "Taxi-v4", "BipedalWalker-v3",
        "HalfCheetah-v5",
    ],
    "wm-ppo": ["zoo/CartPoleNoVelocity-v1", "LunarLander-v3"],
    "sac": ["Pendulum-v1", "LunarLanderContinuous-v3"],
    "dqn": ["CartPole-v1", "LunarLander-v3"],
}  # fmt: skip
VARIED = [
    ("ppo", "zoo/CartPoleNoVelocity-v1", "--set core=none"),
]


def row(agent: str, env: str, flags: str = "") -> tuple[object, ...]:
    seeds = range(1, 6 if (agent, env) == ("ppo", "LunarLander-v3") else 4)
    folder = WORK / "presets" / f"{agent}-{env.replace('/', '-')} {flags}"
    runs = [
        train(folder / str(seed), agent, env, seed, None, *flags.split()) if flags else preset_run(agent, env, seed)
        for seed in seeds
    ]
    seconds, memory = (median(run[key] for run in runs) for key in ("seconds", "peak_mb"))
    name = f"`{' '.join([agent, env, *flags.split()])}`"
    return name, len(runs), median_and_worst(runs), f"{runs[0]['steps']:,}", duration(seconds), f"{memory:.0f}"


if __name__ == "__main__":
    rows = [row(agent, env) for agent, envs in PLAIN.items() for env in envs] + [row(*case) for case in VARIED]
    publish(
        "docs/models.md", "presets", table(("`zoo train`", "Seeds", "Median (worst)", "Steps", "Time", "Peak MB"), rows)
    )
