"""A stranger's model is only data."""

import hashlib
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

import zoo
from support import AGENTS, TESTS, cli, same_weights, small, toy
from zoo.training.run_folder import read_metrics
from zoo_cards import write_card

STORED = TESTS / "stored"


@pytest.fixture
def model():
    return small("ppo", "CartPole-v1").save("model")


def edit(folder, name="config.json", **changes):
    path = folder / name
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"env": "trap:Trap-v0"}, {"env": "pettingzoo:trap"}, {"wrappers": ["trap:spring"]}, {"wrappers": ["os:system"]},
        {"agent": "trap:Agent", "agent_code": {"extends": None, "is_needed": True}},
        {"env_args": {"xml_file": "/etc/passwd"}},
    ],
    ids=str,
)  # fmt: skip
def test_nothing_in_a_config_causes_an_import_a_call_or_a_read(model, changes, monkeypatch):
    Path("trap.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(".")
    edit(model, **changes)
    with pytest.raises(zoo.UsageError, match=r"--import|--env-arg|no agent"):
        zoo.evaluate(zoo.load(model), 1)
    assert not Path("sprung").exists() and "trap" not in sys.modules


def test_the_user_can_allow_a_module():
    small("ppo", "Steady", wrappers=["toy_envs:DoubleReward"]).save("model")
    assert cli("eval", "model").refused("--import toy_envs")
    assert cli("eval", "model", "--import", "toy_envs", "--json").json["mean_reward"] == 4


def test_a_path_among_the_arguments_is_not_saved():
    small("ppo", "Faulty", {"fault": "/home/someone/secret"}).save("model")
    assert "someone" not in Path("model/config.json").read_text()
    assert zoo.evaluate(zoo.load("model", env_args={"fault": "none"}), 1).episodes == 1


def test_sizes_are_checked_against_the_header_before_allocating(model, monkeypatch):
    edit(model, settings=json.loads((model / "config.json").read_text())["settings"] | {"hidden": [16_384] * 2})
    monkeypatch.setattr(zoo.Agent, "__init__", lambda *_: pytest.fail("the network was built"))
    with pytest.raises(zoo.UsageError, match="does not match the settings"):
        zoo.load(model)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"note": "x" * (4 << 20)}, "4 MiB"),
        ({"note": json.loads("[" * 65 + "]" * 65)}, "64 deep"),
        ({"observation": {"type": "Discrete", "n": 1 << 25, "start": 0}}, "16,777,216"),
        ({"action": {"type": "MultiDiscrete", "shape": [9999], "dtype": "int64", "nvec": [2], "start": [0]}}, "1,024"),
    ],
    ids=["size", "depth", "space", "choices"],
)
def test_past_a_limit_a_model_is_refused(model, changes, words):
    edit(model, spaces=json.loads((model / "config.json").read_text())["spaces"] | changes)
    with pytest.raises(zoo.UsageError, match=words):
        zoo.load(model)


def with_header(change):
    """A copy of a stored model whose tensors' header is changed, under a checksum that fits."""
    folder = shutil.copytree(STORED / "format-1/ppo/model", Path("model"), dirs_exist_ok=True)
    data = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    data = change(data[:end]) + data[end:]
    (folder / "model.safetensors").write_bytes(data)
    edit(folder, weights_sha256=hashlib.sha256(data).hexdigest())
    return folder


@given(where=st.integers(0, 2000), flipped_bits=st.integers(0, 255))
@example(where=0, flipped_bits=0)
def test_a_damaged_header_under_a_valid_checksum_is_refused_or_changes_no_weight(where, flipped_bits):
    def damage(header):
        damaged = bytearray(header)
        damaged[where % len(header)] ^= flipped_bits
        return bytes(damaged)

    try:
        agent = zoo.load(with_header(damage))
    except zoo.UsageError as error:
        assert flipped_bits and "model.safetensors" in str(error) and "checksum" not in str(error)
    else:
        assert same_weights(agent, load_file(STORED / "format-1/ppo/model/model.safetensors"))


@pytest.mark.parametrize(("old", "new"), [(b"F32", b"F16"), (b"output.bias", b"output.bean"), (b"[16,3]", b"[3,16]")])
def test_a_valid_header_with_another_type_name_or_shape_is_refused(old, new):
    with pytest.raises(zoo.UsageError, match=r"model\.safetensors"):
        zoo.load(with_header(lambda header: header.replace(old, new, 1)))


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_truncated_or_flipped_weights_are_refused(model, damage):
    path = model / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(zoo.UsageError, match="checksum"):
        zoo.load(model)


def test_a_newer_format_says_to_upgrade(model):
    edit(model, format_version=99)
    with pytest.raises(zoo.UsageError, match="Upgrade policy-zoo"):
        zoo.load(model)


def test_another_librarys_folder_is_recognised_and_never_overwritten(model):
    Path("other").mkdir()
    Path("other/ppo-CartPole.zip").touch()
    with pytest.raises(zoo.UsageError, match="Stable-Baselines3"):
        zoo.load("other")
    Path("other/config.json").write_text("{}")
    with pytest.raises(zoo.UsageError, match="would be overwritten"):
        zoo.load(model).save("other")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 10**20) | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        yield value, key
        yield from places(child)


def open_run(name):
    """Use the stored run in every way that reads the file `name`."""
    agent = zoo.resume("run") if name.startswith("state") else zoo.load("run")
    write_card("run/model")
    return agent


@pytest.mark.parametrize("name", ["model/config.json", "model/results.json", "state/state.json"])
@settings(max_examples=30)
@given(agent_name=st.sampled_from(AGENTS), where=st.integers(0, 10**6), value=JSON)
def test_any_damage_gives_a_working_agent_or_a_clear_error(name, agent_name, where, value):
    shutil.copytree(min(STORED.glob(f"format-?/{agent_name}")), "run", dirs_exist_ok=True)
    intact = Path("run", name).read_text()
    document = json.loads(intact)
    holder, key = (spots := list(places(document)))[where % len(spots)]
    holder[key] = value
    Path("run", name).write_text(json.dumps(document))
    try:
        agent = open_run(name)
    except zoo.UsageError as error:
        assert re.fullmatch(r".{20,400}", str(error))
        Path("run", name).write_text(intact)
        agent = open_run(name)  # The damage was the only reason.
    assert agent.name == agent_name
    assert agent.spaces.action.contains(agent.act(np.zeros(agent.spaces.observation.shape)))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("model/config.json", {"seed": "seven"}),
        ("model/config.json", {"settings": {"gamma": 7}}),
        ("state/state.json", {"state": {}}),
    ],
    ids=str,
)
def test_damage_that_matters_is_refused(name, changes):
    edit(shutil.copytree(STORED / "format-1/ppo", Path("run")), name, **changes)
    with pytest.raises(zoo.UsageError):
        open_run(name)


def stored_runs(name):
    runs = [shutil.copytree(folder, Path(folder.parent.name)) for folder in STORED.glob(f"format-*/{name}")]
    assert runs
    return runs


@pytest.mark.parametrize("name", AGENTS)
def test_stored_models_act_as_they_did(name):
    for run in stored_runs(name):
        then = json.loads((run / "actions.json").read_text())
        agent = zoo.load(run)
        np.testing.assert_allclose([agent.act(seen) for seen in then["observations"]], then["actions"], atol=1e-4)


@pytest.mark.parametrize("name", AGENTS)
def test_stored_runs_resume_from_where_they_stopped(name):
    for run in stored_runs(name):
        saved = load_file(run / "state/state.safetensors")
        if moved := {"dqn": "critic_optimiser", "wm-ppo": "learner/actor_optimiser"}.get(name):  # Since format 3.
            saved = {key.replace("state/optimiser/", f"state/{moved}/"): tensor for key, tensor in saved.items()}
        rows_before = list(read_metrics(run))
        agent = zoo.resume(run, steps=700)
        learning_state = {key: part.state_dict() for key, part in agent.learning_state().items()}
        replay = learning_state.get("replay")
        if replay and (pages := list(run.glob("state/pages/*"))):
            (page,) = replay.pop("pages").values()
            assert same_weights(dict(page), load_file(*pages))
        elif replay:  # Older runs hold their slots in one piece.
            used = int(replay["heads"].max()) + 1
            replay["columns"] = {key: column[:used] for key, column in replay.pop("pages")["0"].items()}
        restored = dict(tensors_in({"policy": agent.weights(), **learning_state}, "state"))
        assert same_weights(restored, {key: saved[key] for key in saved if not key.startswith("state/best/")})
        assert agent.history.steps == rows_before[-1]["step"]

        agent.train()
        rows = list(read_metrics(run))
        assert rows[: len(rows_before)] == rows_before and 700 <= rows[-1]["step"] < 800
        learned = load_file(run / "state/state.safetensors")
        parameters = [f"state/policy/{key}" for key, _ in agent.policy.named_parameters()]
        assert not all(torch.equal(learned[key], saved[key]) for key in parameters)


def tensors_in(state, name):
    if isinstance(state, torch.Tensor):
        yield name, state
    elif isinstance(state, dict):
        for key, part in state.items():
            yield from tensors_in(part, f"{name}/{key}")


def test_an_environment_from_a_function_must_be_supplied_again():
    import toy_envs

    small("ppo", lambda: toy_envs.Steady()).save("model")
    with pytest.raises(zoo.UsageError, match="env="):
        zoo.evaluate(zoo.load("model"))
    assert zoo.evaluate(zoo.load("model", env=toy("Steady")), 2).returns == [2, 2]


def test_damaged_results_cost_only_the_stored_score(model):
    (model / "results.json").write_text('{"mean_reward": 1')
    with pytest.warns(UserWarning, match=r"results\.json is damaged.*works without it"):
        agent = zoo.load(model)
    assert agent.results == {} and zoo.evaluate(agent, 1).episodes == 1


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_git_lfs_pointer_is_named(model, name):
    (model / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    with pytest.raises(zoo.UsageError, match=r"Git LFS pointer.*git lfs pull"):
        zoo.load(model)
