"""rl-games on EnvPool, through half of our schedule: `race_rl_games.py SEED SETTINGS`. race_sb3.py scores it.

It has a file to itself so that it does not pay for importing Stable-Baselines3.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from rl_games.common.algo_observer import DefaultAlgoObserver
from rl_games.torch_runner import Runner

ENV = "LunarLander-v3"
TIME_LIMIT = 1000
CHECKPOINT_STEPS = 8192


def parameters(seed: int, ours: dict[str, Any]) -> dict[str, Any]:
    renamed = {
        "num_actors": "num_envs", "horizon_length": "horizon", "minibatch_size": "minibatch", "mini_epochs": "epochs",
        "learning_rate": "learning_rate", "gamma": "gamma", "tau": "gae_lambda", "e_clip": "clip",
        "entropy_coef": "entropy", "grad_norm": "max_grad_norm", "max_frames": "steps",
    }  # fmt: skip
    limit = ours["training_limit"] or TIME_LIMIT
    config = {
        **{theirs: ours[name] for theirs, name in renamed.items()},
        **dict.fromkeys(("normalize_input", "normalize_value", "normalize_advantage", "truncate_grads"), True),
        **dict.fromkeys(("clip_value", "print_stats", "torch_compile"), False),  # Compiling outlasts the whole run.
        "name": "lander", "device": "cpu", "lr_schedule": "linear", "schedule_entropy": True, "critic_coef": 1,
        "reward_shaper": {}, "env_name": "envpool",
        "env_config": {"env_name": ENV, "env_type": "gymnasium", "seed": 1000 * seed, "max_episode_steps": limit},
    }  # fmt: skip
    layers = {"units": ours["hidden"], "activation": "relu", "initializer": {"name": "default"}}
    network = {"name": "actor_critic", "separate": True, "space": {"discrete": {}}, "mlp": layers}
    kinds = {"algo": {"name": "a2c_discrete"}, "model": {"name": "discrete_a2c"}}
    return {"params": {"seed": seed, "torch_threads": 1, **kinds, "network": network, "config": config}}


class Checkpoints(DefaultAlgoObserver):
    def after_print_stats(self, frame: int, epoch_num: int, total_time: float) -> None:
        if epoch_num * self.algo.batch_size % CHECKPOINT_STEPS == 0:
            torch.save(self.algo.model.state_dict(), Path(f"rl_model_{frame}_steps.pt"))
        if frame >= self.algo.max_frames / 2:
            sys.exit()


if __name__ == "__main__":
    runner = Runner(Checkpoints())
    runner.load(parameters(int(sys.argv[1]), json.loads(sys.argv[2])))
    runner.run({"train": True})
