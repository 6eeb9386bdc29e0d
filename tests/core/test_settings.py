import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from hypothesis import given
from hypothesis import strategies as st

import zoo
from support import AGENTS, ROOT, cli
from zoo.base.parsing import as_bool, as_int, read_settings_file
from zoo.models.migrations import migrate, saved_settings
from zoo.registry import agent_spec

PPO = agent_spec("ppo").settings


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return PPO.layered(read_settings_file(name))


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1000k", "1M", "1.0E+6", " 1000000 ", 1e6])
def test_counts_as_people_type_them(text):
    assert as_int(text) == 1_000_000


@given(st.integers(0, 10**12))
def test_any_count_reads_back(count):
    assert as_int(f"{count:_}") == as_int(f"{count}") == as_int(f"{count}k") // 1000 == count


def test_truths():
    assert [as_bool(word) for word in ("True", "true", "yes", True, "No", "false")] == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", "\ufeff# a\r\n\r\nlearning-rate: 3e-4\r\nsteps: 500k  # b\r\nmasks: no\r\nhidden: [8, 8]\r\n"),
        ("a.toml", '\ufefflearning-rate = 3e-4\r\n\r\n# enough\r\nsteps = 500_000\r\nmasks = false\r\nhidden = "8,8"'),
        ("a.json", '\ufeff{"learning_rate": "3e-4", "steps": 5e5, "masks": "False", "hidden": [8, 8]}'),
    ],
)  # fmt: skip
def test_untidy_files_give_the_clean_settings(name, content):
    assert read(name, content) == PPO(learning_rate=0.0003, steps=500_000, masks=False, hidden=(8, 8))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "gae_lambda: 1\ngae-lambda: 0", "'gae_lambda' is given twice"),
        ("a.json", '{"gamma": 1, "gamma": 0}', "'gamma' is given twice"),
        ("a.toml", "gamma = 1\ngamma = 0", "gamma"),
        ("a.toml", "gama = 1", "Did you mean gamma"),
        ("a.toml", "gamma = 1.5", "gamma must be between 0 and 1"),
        ("a.yaml", "steps: 1m", "steps must be a number"),
        ("a.yaml", "steps: 1.5", "steps must be a whole number"),
        ("a.yaml", "gamma: .nan", "gamma must be a number"),
        ("a.yaml", "ppo:\n  gamma: 1", "nested"),
        ("a.yaml", "core: rnn", "one of none, lstm, gru"),
        ("a.yaml", "num_envs: 1M", "num_envs must be between"),
        ("a.json", "[" * 100_000, "not a flat table"),
        ("a.ini", "", "must end in"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(name, content, message):
    with pytest.raises(zoo.UsageError, match=message):
        read(name, content)


PIECES = [
    "gamma",
    "hidden",
    "steps",
    ":",
    " = ",
    "\n",
    "[",
    "]",
    "{",
    "}",
    '"',
    "1e999",
    "-",
    "&a ",
    "*a",
    "!!",
    ",",
    "9",
]


@given(
    st.sampled_from(["a.toml", "a.yaml", "a.json"]),
    st.binary(max_size=40) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join),
)
def test_any_file_gives_settings_or_a_clear_error(name, content):
    try:
        assert isinstance(read(name, content), PPO)
    except zoo.UsageError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.yaml", "a: [at line 99", "flat table"),
        ("a.toml", "epochs = 0x" + "f" * 5000, "epochs"),
        ("a.toml", 'hidden = "1,024"', "hidden"),
        ("a.toml", "steps = 500k", "steps"),
        ("a.toml", "#" * (2 << 20), "1 MiB"),
    ],
    ids=range(5),
)
def test_odd_files_get_a_message(name, text, words):
    Path(name).write_text(text)
    with pytest.raises(zoo.UsageError, match=words):
        PPO.layered(read_settings_file(name))


def test_layers_go_from_preset_to_file_to_argument():
    Path("mine.toml").write_text("epochs = 11\nclip = 0.11")
    settings = zoo.make("ppo", "Pendulum-v1", config="mine.toml", clip=0.12).settings
    assert (settings.epochs, settings.clip) == (11, 0.12)
    assert settings.gamma == agent_spec("ppo").preset("Pendulum-v1")["gamma"] != PPO().gamma


@pytest.mark.parametrize("given", [{"gamma": 0.9}, {"num_envs": 4}, {"horizon": 7}, {"encoding": "imported"}])
@pytest.mark.parametrize("make_env", [lambda: "CartPole-v0", CartPoleEnv], ids=["id", "instance"])
def test_what_is_given_is_kept_and_changes_no_other_setting(make_env, given):
    usual = zoo.make("ppo", make_env()).settings
    assert zoo.make("ppo", make_env(), **given).settings == replace(usual, **given)


@pytest.mark.filterwarnings("ignore:.*self_play is on")
@pytest.mark.parametrize(
    ("env", "given"),
    [("CartPole-v0", {}), ("CartPole-v1", {"one_copy": True}), ("pettingzoo:pettingzoo.classic.rps_v2", {})],
)
def test_the_command_shows_what_a_run_gets_but_for_the_settings_of_imports(env, given):
    sets = [word for key, value in given.items() for word in ("--set", f"{key}={value}")]
    used = zoo.make("ppo", env, **given).settings.to_json()
    del used["encoding"], used["picture_features"]
    assert cli("settings", "ppo", env, *sets, "--json").json == used


@pytest.mark.parametrize(("limit", "discounts"), [(0.0, (0.9, 0.9)), (0.8, (0.9, 0.9)), (0.95, (0.9, 0.95))])
def test_a_stored_model_keeps_its_discounts(limit, discounts):
    path = ROOT / "tests/stored/format-2/ppo/model/config.json"
    config = json.loads(path.read_text())
    config["settings"] |= {"gamma": 0.9, "gamma_limit": limit}
    assert saved_settings(migrate(config, path)).gamma_range == discounts


def test_a_table_that_no_task_would_get_is_refused():
    Path("presets.toml").write_text("[default]\nepochs = 1")
    with pytest.raises(zoo.UsageError, match="Presets go under env, pixels or kind"):
        replace(agent_spec("ppo"), presets=Path("presets.toml")).preset("CartPole-v1")


def test_an_absurd_network_is_refused_without_being_built():
    with pytest.raises(zoo.UsageError, match="the limit is"):
        zoo.make("ppo", "CartPole-v1", hidden=[16_384] * 30)


@pytest.mark.parametrize("agent", AGENTS)
def test_every_preset_and_search_space_is_valid(agent):
    import tomllib

    spec = agent_spec(agent)
    tables = tomllib.loads(spec.presets.read_text())
    for table, kinds in (("env", ["continuous", "images"]), ("pixels", ["images", "pixels"])):
        for env, own in tables.get(table, {}).items():
            assert spec.settings.layered(spec.preset(env, kinds)).steps == own["steps"]
    assert spec.search_space.keys() <= spec.settings().to_json().keys()


def test_the_plain_recipe_is_a_valid_file():
    assert PPO.layered(read_settings_file(ROOT / "docs/plain-ppo.toml")).stop_kl == 0.05


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", "gamma = 0.5\n[network]\nhidden = [8, 8]\n[update]\nlearning-rate = 0.1"),
        ("a.yaml", "gamma: 0.5\nnetwork:\n  hidden: [8, 8]\nupdate.learning_rate: 0.1"),
        ("a.json", '{"returns": {"gamma": 0.5}, "network": {"hidden": [8, 8]}, "learning_rate": 0.1}'),
    ],
)
def test_settings_may_be_grouped_by_topic(name, content):
    assert read(name, content) == PPO(gamma=0.5, hidden=(8, 8), learning_rate=0.1)


def test_a_setting_under_the_wrong_topic_or_under_two_names_is_refused():
    with pytest.raises(zoo.UsageError, match="Put it under returns"):
        read("a.toml", "[network]\ngamma = 0.5")
    with pytest.raises(zoo.UsageError, match="'gamma' is given twice"):
        read("a.toml", "gamma = 0.9\n[returns]\ngamma = 0.5")


def test_settings_may_be_declared_with_postponed_annotations_and_plain_defaults(monkeypatch):
    Path("postponed.py").write_text(
        "from __future__ import annotations\n"
        "from dataclasses import dataclass\n"
        "from zoo.settings import Settings, setting\n"
        "@dataclass(frozen=True, kw_only=True)\n"
        "class Mine(Settings):\n"
        "    widths: tuple[int, ...] = setting((4,), 'Widths.')\n"
        "    shift: float = -1.0\n"
    )
    monkeypatch.syspath_prepend(".")
    settings = import_module("postponed").Mine.layered({"widths": "2,3", "shift": "-5e-1"})
    assert (settings.widths, settings.shift) == ((2, 3), -0.5)
