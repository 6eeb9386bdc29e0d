"""Stable-Baselines3 and SBX, which share an interface, at our settings. It does not import policy-zoo."""

import importlib
from typing import Any

import gymnasium
import torch
from clock import SteadyRate, microseconds, serve
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

ENDLESS = 10_000_000


class Ticks(BaseCallback):
    def __init__(self, clock: SteadyRate) -> None:
        super().__init__()
        self.clock = clock
        self.goes_on = True

    def _on_rollout_start(self) -> None:
        self.goes_on = self.clock.tick(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return self.goes_on


def translated(agent: str, ours: dict[str, Any]) -> dict[str, Any]:
    shared = {"batch_size": ours["minibatch"], "policy_kwargs": {"net_arch": ours["hidden"]}}
    if agent == "ppo":
        return shared | {"n_steps": ours["horizon"], "n_epochs": ours["epochs"]}
    updates = round(ours["updates_per_step"] * ours["horizon"] * ours["num_envs"])
    replay = {"train_freq": ours["horizon"], "gradient_steps": updates, "learning_starts": ours["warmup"]}
    exploring = {"exploration_fraction": ours["exploration"]} if agent == "dqn" else {}
    return shared | replay | exploring | {"n_steps": ours["n_step"]}


def rate(library: str, agent: str, env: str, settings: dict[str, Any], seconds: float) -> float:
    if max(settings["hidden"]) < 256:
        torch.set_num_threads(1)  # Its faster choice for a small network.
    envs = make_vec_env(env, settings["num_envs"], seed=1, env_kwargs={"render_mode": None})
    algorithm = getattr(importlib.import_module(library), agent.upper())
    clock = SteadyRate(seconds, settings.get("warmup", 0))
    algorithm("MlpPolicy", envs, seed=1, device="cpu", **translated(agent, settings)).learn(ENDLESS, Ticks(clock))
    return clock.rate


def act(library: str, agent: str, env: str) -> float:
    model = getattr(importlib.import_module(library), agent.upper())("MlpPolicy", env, device="cpu")
    observation, _ = gymnasium.make(env).reset(seed=0)
    return microseconds(lambda: model.predict(observation, deterministic=True))


if __name__ == "__main__":
    serve(rate, act)
