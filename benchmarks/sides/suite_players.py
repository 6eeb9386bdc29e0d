"""The processes that play the suite's episodes, with a model of ours or one of Stable-Baselines3's defaults."""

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


def _sb3_model(name: str, algorithm: str, seed: int) -> Any:
    import stable_baselines3
    import torch

    torch.set_num_threads(1)  # Its faster choice for a small network.
    torch.distributions.Distribution.set_default_validate_args(False)  # Quicker, with the same result.
    env = TASKS[name].make()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gymnasium.spaces.Dict) else "MlpPolicy"
    return getattr(stable_baselines3, algorithm)(policy, env, seed=seed, device="cpu")


def _sb3_returns(name: str, model: Any) -> list[float]:
    def act(observation: Any, _: dict) -> Any:
        action, _ = model.predict(observation, deterministic=True)
        return action if action.ndim else int(action)

    env = TASKS[name].make()
    return [episode_return(env, episode, act) for episode in TASKS[name].seeds]


def sb3(name: str, seed: int, minutes: float) -> dict[str, Any]:
    """Its time runs from the start of the process, as ours does, but its scoring is free. It cannot use masks."""
    started = psutil.Process().create_time()
    model = _sb3_model(name, "PPO", seed)
    model.learn(ENDLESS, lambda *_: time.time() < started + 60 * minutes)
    return {"steps": model.num_timesteps, "seconds": time.time() - started, "returns": _sb3_returns(name, model)}


def sb3_steps(name: str, seed: int, algorithm: str, steps: int) -> dict[str, Any]:
    model = _sb3_model(name, algorithm, seed).learn(steps)
    return {"seconds": time.process_time(), "returns": _sb3_returns(name, model)}


def xqc_steps(name: str, seed: int, steps: int) -> dict[str, Any]:
    """Like Stable-Baselines3, it keeps its last weights, and takes no steps for evaluations."""
    import zoo

    task = TASKS[name]
    alone = {"workers": 1, "threads": 1, "evaluations": 0, "score_episodes": 0}
    agent = zoo.make("xqc", task.env, env_args=task.args, seed=seed, **alone)
    agent.train(steps)
    return {
        "seconds": time.process_time(),
        "returns": list(zoo.evaluate(agent, task.episodes, seed=FIRST_SEED).returns),
    }


if __name__ == "__main__":
    serve(score, sb3, sb3_steps, xqc_steps)
