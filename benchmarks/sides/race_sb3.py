"""The other libraries' side of race.py. It runs in their own environment and does not import policy-zoo.

train LIBRARY SEED SETTINGS    train through half of our schedule, keeping checkpoints as RL Zoo does
score LIBRARY FOLDER           score a run's checkpoints on Gymnasium, oldest first
"""

import json
import pickle
import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.callbacks import CheckpointCallback, ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

ENV = "LunarLander-v3"
TARGET = 200
TIME_LIMIT = 1000
CHECKPOINT_STEPS = 16_384


class PoolEnv(VecEnv):
    """EnvPool as Stable-Baselines3 expects it: resetting in the same step, and saying when time ran out."""

    def __init__(self, count: int, seed: int, limit: int) -> None:
        import envpool

        self.pool = envpool.make_gymnasium(ENV, num_envs=count, seed=1000 * seed, max_episode_steps=limit)
        model = gymnasium.make(ENV)
        super().__init__(count, model.observation_space, model.action_space)

    def reset(self) -> Any:
        return self.pool.reset()[0]

    def step_async(self, actions: Any) -> None:
        self.pool.send(actions)

    def step_wait(self) -> Any:
        seen, rewards, terminated, truncated, _ = self.pool.recv()
        infos: list[dict[str, Any]] = [{} for _ in seen]
        for row in (ended := (terminated | truncated).nonzero()[0]):
            infos[row] = {"terminal_observation": seen[row].copy(), "TimeLimit.truncated": truncated[row]}
        if len(ended):
            firsts, info = self.pool.reset(ended)
            seen[info["env_id"]] = firsts
        return seen, rewards, terminated | truncated, infos

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class RlGamesActor:
    """Its checkpoints' greedy policy, behind Stable-Baselines3's interface."""

    def __init__(self, path: Path) -> None:
        import torch

        self.weights = {name: tensor.numpy() for name, tensor in torch.load(path).items()}

    def predict(self, seen: Any, deterministic: bool) -> tuple[Any, None]:
        mean, variance = (self.weights[f"running_mean_std.running_{name}"] for name in ("mean", "var"))
        values = ((seen - mean) / np.sqrt(variance + 1e-5)).clip(-5, 5)
        for layer in ("actor_mlp.0", "actor_mlp.2", "logits"):
            weight, bias = (self.weights[f"a2c_network.{layer}.{part}"] for part in ("weight", "bias"))
            values = (values if layer == "actor_mlp.0" else values.clip(min=0)) @ weight.T + bias
        return values.argmax(-1), None


def algorithm(library: str) -> Any:
    return __import__("sbx" if library == "sbx" else "stable_baselines3").PPO


def build(library: str, seed: int, ours: dict[str, Any]) -> Any:
    limit = ours["training_limit"] or TIME_LIMIT
    if library == "sbx":
        from flax.linen import relu as activation

        env = PoolEnv(ours["num_envs"], seed, limit)
    else:
        import torch

        torch.set_num_threads(1)  # Its faster choice for a network this small.
        activation = torch.nn.ReLU
        env = make_vec_env(ENV, ours["num_envs"], seed, env_kwargs={"render_mode": None, "max_episode_steps": limit})
    return algorithm(library)(
        "MlpPolicy",
        VecNormalize(env, gamma=ours["gamma"]),
        n_steps=ours["horizon"],
        batch_size=ours["minibatch"],
        n_epochs=ours["epochs"],
        learning_rate=lambda remaining: ours["learning_rate"] * remaining,
        gamma=ours["gamma"],
        gae_lambda=ours["gae_lambda"],
        clip_range=ours["clip"],
        ent_coef=ours["entropy"],
        max_grad_norm=ours["max_grad_norm"],
        policy_kwargs={"activation_fn": activation, "net_arch": ours["hidden"]},
        seed=seed,
    )


def train(library: str, seed: str, settings: str) -> None:
    ours = json.loads(settings)
    keep = CheckpointCallback(CHECKPOINT_STEPS // 2 // ours["num_envs"], ".", save_vecnormalize=True)
    halfway = ConvertCallback(lambda state, _: state["self"].num_timesteps < ours["steps"] / 2)
    build(library, int(seed), ours).learn(ours["steps"], [keep, halfway])


def play(model: Any, normalise: Any, seeds: range) -> float:
    envs = [gymnasium.make(ENV) for _ in seeds]
    playing, total = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)}, 0.0
    seen = np.zeros((len(envs), 8), np.float32)  # One shape throughout, or JAX would compile again for each.
    while playing:
        seen[: len(playing)] = list(playing.values())
        for env, action in zip(list(playing), model.predict(normalise(seen), deterministic=True)[0], strict=False):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return total / len(envs)


def score(library: str, folder: str) -> None:
    """Ten episodes screen each checkpoint; one that comes near the target gets the full hundred, as does the last."""
    suffix = "pt" if library == "rl-games" else "zip"
    paths, points, reached = (
        sorted(Path(folder).rglob(f"rl_model_*_steps.{suffix}"), key=lambda path: path.stat().st_mtime),
        [],
        None,
    )
    best = next(Path(folder).rglob("best_model.zip"), None)

    def scored(path: Path, episodes: int) -> float:
        statistics = path.with_name(path.stem.replace("rl_model", "rl_model_vecnormalize") + ".pkl")
        normalise = pickle.loads(statistics.read_bytes()).normalize_obs if statistics.exists() else lambda seen: seen
        model = RlGamesActor(path) if library == "rl-games" else algorithm(library).load(path)
        return play(model, normalise, range(episodes))

    for index, path in enumerate(paths):
        if reached is None or index % 6 == 0:
            points.append([path.stat().st_mtime, scored(path, 10)])
            if reached is None and points[-1][1] > TARGET - 25 and scored(path, 100) >= TARGET:
                reached = points[-1][0]
    final = max(scored(path, 100) for path in filter(None, (paths[-1], best)))
    print(json.dumps({"points": points, "reached": reached, "score": final}))


if __name__ == "__main__":
    {"train": train, "score": score}[sys.argv[1]](*sys.argv[2:])
