"""RLtools' SAC. It compiles each set of settings once, into a cache of its own. It does not import policy-zoo."""

import time
from itertools import count
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
from clock import SteadyRate, serve
from rltools import SAC

STEPS_A_TICK = 16
ENDLESS = 1_000_000


def make_env(env: str) -> gymnasium.Env:
    made = gymnasium.wrappers.RescaleAction(gymnasium.make(env), np.float32(-1), np.float32(1))
    made.reset(seed=0)
    return made


def rate(library: str, agent: str, env: str, settings: dict[str, Any], seconds: float) -> float:
    """It takes one update a step, on one environment."""
    width, minibatch = settings["hidden"][0], settings["minibatch"]
    shape = {"ACTOR_HIDDEN_DIM": width, "CRITIC_HIDDEN_DIM": width}
    batches = {"ACTOR_BATCH_SIZE": minibatch, "CRITIC_BATCH_SIZE": minibatch}
    quiet = {"enable_evaluation": False, "interface_name": f"rate_{width}_{minibatch}"}
    state = SAC(lambda: make_env(env), STEP_LIMIT=ENDLESS, **shape, **batches, **quiet).State(1)
    clock = SteadyRate(seconds, minibatch)
    for step in count():
        if step % STEPS_A_TICK == 0 and not clock.tick(step):
            break
        state.step()
    return clock.rate


def episode_return(state: Any, env: gymnasium.Env, seed: int) -> float:
    observation, _ = env.reset(seed=seed)
    total, has_ended = 0.0, False
    while not has_ended:
        observation, reward, terminated, truncated, _ = env.step(np.array(state.action(observation)))
        total += float(reward)
        has_ended = terminated or truncated
    return total


def train(env: str, seed: int) -> dict[str, float]:
    """Its default run: the moment that it ends, and then its score."""
    state = SAC(lambda: make_env(env), enable_evaluation=False, interface_name="default_run").State(seed)
    while not state.step():
        pass
    finished = time.time()
    player = make_env(env)
    return {"finished": finished, "mean_reward": fmean(episode_return(state, player, seed) for seed in range(100))}


if __name__ == "__main__":
    serve(rate, train)
