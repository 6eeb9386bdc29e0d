"""Run by torchrun: each rank trains, then saves its own weights and the seed of its environments."""

from pathlib import Path

import zoo
from support import AGENTS, ON_POLICY, trained

for name in ("ppo", "epo"):
    agent = zoo.make(name, "CartPole-v1", num_envs=16, steps=200_000, evaluations=0)
    seeds = set()
    agent.train(out=f"{name}-run", stop_at=475, callback=lambda cycle, seeds=seeds: seeds.add(cycle._collector.seed))
    agent.save(f"{name}-{agent.team.rank}")
    Path(f"{name}-{agent.team.rank}.seed").write_text(str(seeds))

for name in sorted({*AGENTS} - {*ON_POLICY}):
    agent = trained(name, steps=1000, **({"evolve_every": 1, "evolve_pairs": 2} if name == "wm-ppo" else {}))
    agent.save(f"{name}-{agent.team.rank}")
