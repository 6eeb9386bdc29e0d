"""Processor seconds that each part of `ppo` takes for one step of LunarLander-v3, as JSON. speed.py runs it."""

import json
import os
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import closing
from functools import partial

import torch

import zoo
from zoo.collect.collector import Collector
from zoo.envs.backends.choose import open_batch

torch.set_num_threads(1)
agent = zoo.make("ppo", "LunarLander-v3", critic_epochs=0, critic_minibatch=0)
agent.begin_learning()
settings, learner, costs = agent.settings, agent.learner, {}


def cost(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=5)) / settings.cycle_steps


for name, backend in {"Gymnasium": "gymnasium", "EnvPool": "envpool"}.items():
    with closing(open_batch(agent.task, agent.env_spec, settings.num_envs, backend, 1)) as batch:
        collect = partial(Collector(batch, agent.policy).collect, agent.policy.explore, settings.horizon)
        costs[f"Collecting on {name}"], rollout = cost(collect), collect()


def learn() -> None:
    batch, _ = agent.estimator.estimate(rollout, rollout.rewards)
    learner.learn(batch.as_samples(), 0.99)


costs["Learning"] = cost(learn)
with tempfile.TemporaryDirectory() as cache:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    learner.predict, agent.policy.critic.forward = map(torch.compile, (learner.predict, agent.policy.critic.forward))
    costs["compiling"] = timeit.timeit(learn, number=1)
    costs["Learning, under `torch.compile`"] = cost(learn)
print(json.dumps(costs))
