"""What Stable-Baselines3 and RL Zoo call our settings."""

from collections.abc import Collection

SAME_MEANING = {
    "n_timesteps": "steps", "total_timesteps": "steps", "n_envs": "num_envs", "n_steps": "horizon",
    "batch_size": "minibatch", "n_epochs": "epochs", "ent_coef": "entropy", "clip_range": "clip",
    "target_kl": "stop_kl", "learning_starts": "warmup", "exploration_fraction": "exploration",
    "exploration_final_eps": "final_epsilon", "n_eval_episodes": "eval_episodes", "n_stack": "frame_stack",
}  # fmt: skip
_NEAREST = {
    "ent_coef": ("initial_temperature", "the temperature is then learned"),
    "net_arch": ("hidden", "as in hidden=64,64"),
    "activation_fn": ("activation", "as in activation=tanh"),
    "policy_kwargs": ("hidden", "with activation and the other settings under [network]"),
    "log_std_init": ("initial_std", "which is not a logarithm"),
    "normalize": ("normalise_observations", "and the statistics are saved in the model"),
    "norm_obs": ("normalise_observations", "and the statistics are saved in the model"),
    "norm_reward": ("normalise_values", "which scales the critic's targets"),
    "normalize_advantage": ("normalise_advantages", "which is batch, moving or none"),
    "clip_range_vf": ("value_clip_width", "with value_clip=classic"),
    "vf_coef": ("critic_learning_rate", "since the critic has an optimiser of its own"),
    "tau": ("target_decay", "which is 1 - tau"),
    "target_update_interval": ("target_decay", "since the target network is a moving average"),
    "train_freq": ("horizon", "with updates_per_step"),
    "gradient_steps": ("updates_per_step", "which is gradient_steps / (train_freq * n_envs)"),
    "eval_freq": ("evaluations", "which is their number in a run"),
    "lstm_hidden_size": ("core_size", "with core=lstm"),
    "n_sampled_goal": ("hindsight", "which is n / (n + 1)"),
    "policy_delay": ("actor_every", "which means the same"),
    "share_features_extractor": ("shared_trunk", "which shares the hidden layers too"),
    "clip_mean": ("mean_clip", "where 0 does not clip"),
}
_NO_MATCH = {
    "policy": "the networks follow from the spaces",
    "use_sde": "there is no gSDE in training",
    "sde_sample_freq": "there is no gSDE in training",
    "ortho_init": "weights always start orthogonal",
    "use_rms_prop": "the setting optimiser has no RMSprop",
    "verbose": "train(progress=True) shows progress",
    "tensorboard_log": "use --track tensorboard",
    "env_wrapper": "use --wrapper",
    "env_kwargs": "use --env-arg",
    "action_noise": "each agent explores in its own way",
    "exploration_initial_eps": "epsilon starts at 1",
    "optimize_memory_usage": "buffer_mb limits the replay buffer's memory",
}


def our_name(name: str, known: Collection[str]) -> str | None:
    """The setting among `known` that means the same."""
    if name == "n_steps" and "n_step" in known:  # Off policy, it is the length of a return.
        return "n_step"
    return SAME_MEANING[name] if SAME_MEANING.get(name) in known else None


def advice(name: str, known: Collection[str]) -> str | None:
    """What to do instead, if `name` is one of theirs."""
    if ours := our_name(name, known):
        return f"ours is {ours}"
    if name in _NEAREST and _NEAREST[name][0] in known:
        return "ours is {}, {}".format(*_NEAREST[name])
    if name in SAME_MEANING or name in _NEAREST:
        return "this agent has no such setting"
    return _NO_MATCH.get(name)
