"""The processes of run_suite.py that play a task's episodes: a model of ours, or Stable-Baselines3's default PPO."""

import time
from typing import Any

import gymnasium
import psutil
from clock import serve

from suite.task import FIRST_SEED, episode_return
from suite.tasks import TASKS

ENDLESS = 10**9


def score(name: str, run: str) -> list[float]:
    import zoo

    task = TASKS[name]
    return list(zoo.evaluate(zoo.load(run, env=task.env, env_args=task.args), task.episodes, seed=FIRST_SEED).returns)


def sb3(name: str, seed: int, minutes: float) -> dict[str, Any]:
    """Its time runs from the start of the process, as ours does, but its scoring is free. It cannot use masks."""
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)  # Its faster choice for a small network.
    torch.distributions.Distribution.set_default_validate_args(False)  # Quicker, with the same result.
    task, started = TASKS[name], psutil.Process().create_time()
    env = task.make()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gymnasium.spaces.Dict) else "MlpPolicy"
    model = PPO(policy, env, seed=seed, device="cpu")
    model.learn(ENDLESS, lambda *_: time.time() < started + 60 * minutes)
    seconds = time.time() - started

    def act(observation: Any, _: dict) -> Any:
        action, _ = model.predict(observation, deterministic=True)
        return action if action.ndim else int(action)

    returns = [episode_return(env, episode, act) for episode in task.seeds]
    return {"steps": model.num_timesteps, "seconds": seconds, "returns": returns}


if __name__ == "__main__":
    serve(score, sb3)
