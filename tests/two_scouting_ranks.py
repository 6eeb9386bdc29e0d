"""Run by torchrun: the ranks stall, search and imitate together. Each then saves its own weights."""

import zoo
from toy_envs import CostlyLock

agent = zoo.make("epo", CostlyLock, seed=1, steps=100_000, curiosity=0)
agent.train()
agent.save(f"rank-{agent.team.rank}")
