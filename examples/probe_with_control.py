"""Test one part of an agent on a probe task. A control without that part must fail, or the test shows nothing.

In Recall, a cue is shown once and must be repeated two steps later. Chance scores 0.5.
"""

import zoo
from zoo.testing.probes import probe_id

BRIEF = {"num_envs": 16, "horizon": 16, "minibatch": 128, "epochs": 4, "learning_rate": 5e-3, "evaluations": 0}

scores = {}
for core in ("gru", "none"):
    agent = zoo.make("ppo", probe_id("Recall"), env_args={"delay": 2}, core=core, core_size=16, **BRIEF)
    scores[core] = agent.train(steps=3_000).mean_reward
print(f"With memory: {scores['gru']}. Without: {scores['none']}.")
