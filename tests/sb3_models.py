"""Models made with Stable-Baselines3, and ways to alter their files."""

import base64
import io
import json
import pickle
import zipfile
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

ON_POLICY = ["ppo", "a2c", "trpo"]
ALGORITHMS = [*ON_POLICY, "dqn", "qrdqn", "sac", "tqc", "td3", "ddpg", "ars"]
PICTURE = Box(0, 255, (36, 40, 2), np.uint8)
OBSERVATIONS = {
    "vector": Box(-3, 3, (5,)),
    "picture": PICTURE,
    "planes": Box(0, 255, (2, 36, 40), np.uint8),
    "dict": Dict([("z", Box(-3, 3, (2, 2))), ("camera", PICTURE), ("room", Discrete(3)), ("bits", MultiBinary(2))]),
    "goal": Dict({"observation": Box(-3, 3, (3,)), "goal": Box(-3, 3, (2,)), "room": Discrete(3)}),
    "choice": Discrete(1500),
    "choices": MultiDiscrete([3, 4]),
    "bytes": Box(0, 9, (6,), np.uint8),
}
ACTIONS = {
    "box": Box(np.float32([-2, 0, 1]), np.float32([2, 1, 5])),
    "choice": Discrete(4),
    "choices": MultiDiscrete([3, 2]),
    "bits": MultiBinary(3),
}


class Noise(gymnasium.Env):
    """Random observations of any space."""

    def __init__(self, seen="vector", done="box"):
        self.observation_space = pickle.loads(pickle.dumps(OBSERVATIONS[seen]))
        self.action_space = ACTIONS[done]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), float(np.sum(action)), False, self.steps >= 6, {}


def sb3_class(algorithm):
    import sb3_contrib
    import stable_baselines3

    name = algorithm.upper() if algorithm.islower() else algorithm
    return getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)


def make_sb3(algorithm, env, policy="MlpPolicy", **options):
    """A small model. Fresh ones all act alike, so its weights are stirred."""
    size = {"buffer_size": 50} if algorithm not in [*ON_POLICY, "ars", "MaskablePPO"] else {}
    size |= {"n_steps": 16, "batch_size": 16} if algorithm in ("ppo", "trpo") else {}
    use_sde = {"use_sde": True} if options.pop("use_sde", False) else {}
    if policy != "LinearPolicy":
        options.setdefault("net_arch", [12, 8])
    model = sb3_class(algorithm)(policy, env, policy_kwargs=options, seed=0, device="cpu", **size, **use_sde)
    with torch.no_grad():
        for weights in model.policy.parameters():
            spread = 1 / weights[0].numel() ** 0.5 if weights.ndim > 1 else 0.05
            is_given_bytes = options.get("normalize_images") is False and weights.shape[2:] == (8, 8)
            weights.normal_(0, 1.3 * spread / (255 if is_given_bytes else 1))
    return model


@cache
def _cartpole_bytes():
    model = make_sb3("ppo", "CartPole-v1", activation_fn=torch.nn.ReLU)
    model.learn(16)
    model.save(file := io.BytesIO())
    return file.getvalue()


def cartpole_zip(path="model.zip"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(_cartpole_bytes())
    return Path(path)


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def replace_members(path, **members):
    """`policy` stands for policy.pth."""
    write_zip(path, members_of(path) | {name.replace("policy", "policy.pth"): data for name, data in members.items()})


def replace_data(path, **fields):
    """Bytes go in as a pickle."""
    data = json.loads(members_of(path)["data"])
    for key, value in fields.items():
        data[key] = {":serialized:": base64.b64encode(value).decode()} if isinstance(value, bytes) else value
    replace_members(path, data=json.dumps(data))


def tensors_of(path):
    return torch.load(io.BytesIO(members_of(path)["policy.pth"]))


def torch_bytes(value, **how):
    torch.save(value, file := io.BytesIO(), **how)
    return file.getvalue()


def samples(space, count=1000):
    space.seed(1)
    return [space.sample() for _ in range(count)]


def batched(observations):
    if isinstance(observations[0], dict):
        return {key: np.stack([one[key] for one in observations]) for key in observations[0]}
    return np.stack(observations)


def assert_same_actions(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-5)
