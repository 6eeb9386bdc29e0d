"""Hostile files run nothing, and damaged ones get a clear error."""

import base64
import collections
import json
import os
import pickle
import random
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import zoo
from sb3_models import (
    cartpole_zip,
    make_sb3,
    members_of,
    replace_data,
    replace_members,
    sb3_class,
    tensors_of,
    torch_bytes,
    write_zip,
)
from zoo_agents.imported.pickles import as_array, read_pickle

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TOUCH = "!!python/object/apply:os.mkdir [marker]"
CARD = "---\nlicense: mit\ntags: [CartPole-v1]\nmodel-index:\n- results:\n  - metrics: [{value: 9 +/- 1}]\n---\n"


class Marker:
    def __reduce__(self):
        return os.mkdir, ("marker",)


def load_or_refuse(source="."):
    try:
        return zoo.load(source)
    except zoo.UsageError as error:
        assert "\n" not in str(error) and len(str(error)) < 1200


def test_the_hostile_zip_would_run_in_stable_baselines3():
    replace_data(cartpole_zip(), ep_info_buffer=pickle.dumps(Marker()))
    assert zoo.load("model.zip").act(np.zeros(4)) in (0, 1) and not Path("marker").exists()
    sb3_class("ppo").load("model.zip")
    assert Path("marker").exists()


def test_no_pickle_leaves_a_marker():
    hostile = pickle.dumps(Marker())
    for field in json.loads(members_of(cartpole_zip())["data"]):
        replace_data(cartpole_zip(), **{field: hostile})
        load_or_refuse()
    for saved in (hostile, torch_bytes({"w": Marker()}), torch_bytes(Marker(), _use_new_zipfile_serialization=False)):
        replace_members(cartpole_zip(), policy=saved)
        assert not load_or_refuse()
    cartpole_zip()
    Path("config.yml").write_text("normalize: true")
    for name in ("vecnormalize.pkl", "q-learning.pkl"):
        Path(name).write_bytes(hostile)
    assert not load_or_refuse("model.zip") and not load_or_refuse("q-learning.pkl")
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("args.yml", f"env: {TOUCH}"),
        ("args.yml", "env: planted:Planted-v0"),
        ("args.yml", "env: planted.py:Planted"),
        ("args.yml", "env: os:mkdir\nenv_kwargs: {path: marker}"),
        ("args.yml", "env: CartPole-v1\ngym_packages: [planted]"),
        ("args.yml", "env: GymV26Environment-v0\nenv_kwargs: {env_id: 'planted:Planted-v0'}"),
        ("config.yml", "env_wrapper: planted.Wrapper"),
        ("config.yml", "normalize: __import__('os').mkdir('marker')"),
        ("config.yml", "env_wrapper: [{rl_zoo3.wrappers.FrameSkip: {\"skip=1), __import__('planted'\": 1}}]"),
        ("README.md", f"---\nlicense: {TOUCH}\n---\n"),
    ],
)
def test_nothing_that_yaml_names_is_imported_or_called(name, text, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("planted.py").write_text("import os; os.mkdir('marker')")
    Path(name).write_text(text)
    with suppress(zoo.UsageError):
        zoo.evaluate(zoo.load(cartpole_zip("ppo-CartPole-v1.zip")), 1)
    assert not Path("marker").exists() and "planted" not in sys.modules


def test_what_is_not_supported_is_refused_by_name():
    import sb3_contrib
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.torch_layers import FlattenExtractor

    class OwnExtractor(FlattenExtractor):
        pass

    class OwnPolicy(ActorCriticPolicy):
        pass

    models = {
        "OwnExtractor": make_sb3("ppo", "CartPole-v1", features_extractor_class=OwnExtractor),
        "OwnPolicy": make_sb3("ppo", "CartPole-v1", OwnPolicy),
        "PReLU": make_sb3("ppo", "CartPole-v1", activation_fn=nn.PReLU),
        "Tanhshrink": make_sb3("ppo", "CartPole-v1", activation_fn=nn.Tanhshrink),
        "RecurrentActorCriticPolicy": sb3_contrib.RecurrentPPO("MlpLstmPolicy", "CartPole-v1"),
        "CrossQPolicy": sb3_contrib.CrossQ("MlpPolicy", "Pendulum-v1", buffer_size=9, policy_kwargs={"net_arch": [4]}),
    }
    for name, model in models.items():
        model.save("model.zip")
        with pytest.raises(zoo.UsageError, match=f"{name}', which cannot be imported"):
            zoo.load("model.zip")

    replace_members(cartpole_zip(), policy=torch_bytes(tensors_of("model.zip") | {"gate.weight": torch.ones(2)}))
    with pytest.raises(zoo.UsageError, match=r"gate\.weight"):
        zoo.load("model.zip")
    Path("model.zip").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(zoo.UsageError, match="git lfs pull"):
        zoo.load("model.zip")


def doubled(depth):
    """A few hundred bytes of pickle that stand for 2**depth items."""
    value = ()
    for _ in range(depth):
        value = (value, value)
    return value


class Allocation:
    def __reduce__(self):
        return bytearray, (1 << 40,)


BOMBS = {
    "packed": lambda: write_zip("model.zip", {"data": "{}", "policy.pth": bytes(40 << 20)}, zipfile.ZIP_DEFLATED),
    "view": lambda: replace_members("model.zip", policy=torch_bytes({"w": torch.zeros(1).expand(1 << 20, 1 << 20)})),
    "allocation": lambda: replace_members("model.zip", policy=torch_bytes({"w": Allocation()})),
    "space": lambda: replace_data("model.zip", action_space=pickle.dumps(gymnasium.spaces.Discrete(1 << 50))),
    "tuples": lambda: replace_data("model.zip", observation_space=pickle.dumps(doubled(90))),
    "memo": lambda: replace_data("model.zip", policy_class=b"\x80\x02Nr\xff\xff\xff\xff."),
    "length": lambda: replace_data("model.zip", policy_class=b"\x80\x04\x8e" + (1 << 60).to_bytes(8, "little")),
    "json": lambda: replace_members("model.zip", data="[" * 100_000),
    "aliases": lambda: Path("args.yml").write_text(
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25))
    ),
    "merges": lambda: Path("args.yml").write_text(
        "a0: &a0 {b: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(25))
    ),
    "cycle": lambda: Path("args.yml").write_text("env_kwargs: &a {b: *a}"),
    "base 60": lambda: Path("config.yml").write_text("frame_stack: 1" + ":1" * 100_000),
    "nesting": lambda: Path("args.yml").write_text("a: " + "[" * 500_000),
    "stack": lambda: Path("config.yml").write_text("frame_stack: 1000000000"),
    "skips": lambda: Path("config.yml").write_text(f"env_wrapper: {[{'rl_zoo3.FrameSkip': {'skip': 900}}] * 4}"),
    "nan": lambda: replace_members(
        "model.zip", policy=torch_bytes(tensors_of("model.zip") | {"action_net.bias": torch.full((2,), torch.nan)})
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", BOMBS)
def test_bombs_are_refused_quickly(name):
    cartpole_zip()
    BOMBS[name]()
    started = time.process_time()
    with pytest.raises(zoo.UsageError, match="limit is" if name == "packed" else None):
        zoo.load("model.zip", env="CartPole-v1")
    assert time.process_time() - started < 3


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_are_read_in_every_protocol(protocol):
    block = np.arange(24).reshape(2, 3, 4)
    arrays = [block.astype(">f8"), np.asfortranarray(block), block.transpose(1, 2, 0), np.float32(2), block > 3]
    record = read_pickle(pickle.dumps(collections.OrderedDict(arrays=arrays), protocol))
    for read, array in zip(record.entries["arrays"], arrays, strict=True):
        assert np.array_equal(as_array(read), array)


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        start = rng.randrange(len(data) + 1)
        other = rng.randrange(len(data) + 1)
        end, new = rng.choice(
            [
                (start + 1, rng.randbytes(1)),
                (start + 1, rng.randbytes(1)),
                (start + 4, b"\xff\xff\xff\x7f"),
                (start + rng.randrange(12), b""),
                (start, data[other : other + 12]),
                (len(data), b""),
            ]
        )
        data[start:end] = new
    return bytes(data)


@pytest.mark.parametrize("rounds", [150, pytest.param(4000, marks=pytest.mark.slow)])
def test_seeded_damage_gives_a_model_or_a_clear_error(rounds):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    VecNormalize(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")])).save("vecnormalize.pkl")
    cartpole_zip()
    Path("README.md").write_text(CARD)
    Path("args.yml").write_text("!!python/object/apply:collections.OrderedDict\n- - - env\n    - CartPole-v1\n")
    Path("config.yml").write_text("normalize: \"{'norm_obs': True}\"\nenv_wrapper: [rl_zoo3.FrameSkip: {skip: 2}]\n")
    Path("q-learning.pkl").write_bytes(pickle.dumps({"env_id": "FrozenLake-v1", "qtable": np.ones((16, 4))}))
    files = {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    members = members_of("model.zip")
    old_format = torch_bytes(tensors_of("model.zip"), _use_new_zipfile_serialization=False)
    pickles = {
        key: base64.b64decode(json.loads(members["data"])[key][":serialized:"])
        for key in ("policy_class", "policy_kwargs", "observation_space", "action_space", "_last_obs")
    }

    rng, outcomes = random.Random(18), collections.Counter()
    for _ in range(rounds):
        for name, data in files.items():
            Path(name).write_bytes(data)
        target = rng.choice([*files, *pickles, "data", "policy", "old format"])
        if target in files:
            Path(target).write_bytes(mutated(files[target], rng))
        elif target in pickles:
            replace_data("model.zip", **{target: mutated(pickles[target], rng)})
        elif target == "data":
            replace_members("model.zip", data=mutated(members["data"], rng))
        else:
            replace_members(
                "model.zip", policy=mutated(members["policy.pth"] if target == "policy" else old_format, rng)
            )
        is_table = target == "q-learning.pkl"
        if is_table:
            for name in ("args.yml", "config.yml", "README.md", "vecnormalize.pkl"):
                Path(name).unlink()
        model = load_or_refuse(target if is_table else "model.zip")
        outcomes[bool(model)] += 1
        if model:
            assert model.act(0 if is_table else np.zeros(model.spaces.observation.shape)) in model.spaces.action
    assert min(outcomes[True], outcomes[False]) > rounds / 20
