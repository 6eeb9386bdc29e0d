"""Compares EnvPool's simulator with Gymnasium's for every id that `--backend auto` may give to EnvPool.

The same policies, a trained one and a random one, play on both. Rewrites the table in docs/environments.md.
"""

from contextlib import closing

import zoo
from harness import publish, table
from zoo.envs.backends.choose import open_batch
from zoo.envs.backends.pool import COMPARED
from zoo.evaluation.scores import play, running, seed_torch

EPISODES = 128

rows = []
for env in COMPARED:
    cells = []
    for agent, greedy in (
        (zoo.load("epo", env, pretrained=True), True),
        (zoo.make("ppo", env), False),
    ):
        for backend in ("gymnasium", "envpool"):
            with running(agent), closing(open_batch(agent.task, agent.env_spec, 128, backend)) as batch:
                seed_torch(0, agent.policy.device)
                result = play(agent, batch, range(EPISODES), greedy)
            cells.append(f"{result.mean_reward:.1f} ± {result.standard_error:.1f}")
    rows.append((env, *cells))
header = ("Environment", "Trained, Gymnasium", "Trained, EnvPool", "Random, Gymnasium", "Random, EnvPool")
publish("docs/environments.md", "simulators", table(header, rows))
