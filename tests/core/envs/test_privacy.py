"""Nothing private enters what is made to be shared."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import pytest

import zoo
import zoo_cards
from own_envs import Cue, learner
from zoo.envs import trust
from zoo.envs.task import Task
from zoo.evaluation.datasets import read_dataset
from zoo.models.folder import ModelFolder


class Remote(Cue):
    def __init__(self, render_mode=None, **arguments):
        super().__init__(prize=2.0 if arguments.get("weather") == "stormy" else 1.0, render_mode=render_mode)


class Signed(gymnasium.Wrapper):
    def __init__(self, env, **arguments):
        super().__init__(env)


PRIVATE = {
    "api_key": "sk-made-up-0123",
    "password": "stormy",
    "accessToken": "abc",
    "customer": "Acme",
    "pin": 482913,
    "level": "x9f3k2m1q7",
    "server": {"token": "abc"},
    "stock": {"Acme": 3},
    "owners": ["alice"],
    "payer": 4111111111111111,
    "ledger": 73920184.0,
    "mytoken": "stormy",
    "creditcard": 1234,
    "task": "buy Acme",
}
HARMLESS = {"size": 123456, "wind": 0.5, "has_key": True, "num_keys": 3, "weather": "stormy", "difficulty": "hard"}
HARMLESS |= {"cash": 25_000_000, "num_cards": 52, "rate": 0.123456789}


def test_an_argument_is_saved_only_if_it_is_plainly_harmless():
    saved = trust.describe(Task.of(Remote, PRIVATE | HARMLESS))
    assert saved["env_args"] == HARMLESS and saved["withheld_env_args"] == list(PRIVATE)
    assert trust.describe(Task.of("FrozenLake-v1", {"desc": ["SF", "FG"]}))["env_args"] == {"desc": ["SF", "FG"]}


def files_that_say(folder, *words):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert paths
    return [path.name for path in paths if any(word.encode() in path.read_bytes() for word in words)]


def test_no_file_that_is_pushed_holds_a_secret_or_a_datasets_name():
    arguments = {"api_key": "sk-made-up", "customer": "Acme"}
    agent = learner(Remote, env_args=arguments, wrappers=[partial(Signed, login="alice")], steps=64)
    zoo.save_dataset(zoo.rollouts(agent, 2), "clients/merger")
    agent.imitate("clients/merger", epochs=1)
    agent.train(out="run")
    pushed = zoo_cards.push(agent, "someone/remote", dry_run=True)
    for folder in (pushed.folder, "run/model"):
        assert not files_that_say(folder, "sk-made-up", "Acme", "alice", "merger")
    assert pushed.text["withheld_env_args"] == ["api_key", "customer"]


def test_a_dataset_holds_no_secret_from_a_registration():
    gymnasium.register("privacy/Remote-v0", f"{__name__}:Remote", kwargs={"api_key": "sk-made-up"})
    gymnasium.register("privacy/Local-v0", f"{__name__}:Remote", kwargs={"size": 3})
    for name in ("Remote", "Local"):
        zoo.save_dataset(zoo.rollouts(learner(f"privacy/{name}-v0"), 1), name)
    assert not files_that_say("Remote", "sk-made-up") and files_that_say("Local", "privacy/Local-v0")


def test_what_an_earlier_release_saved_is_not_pushed():
    model = Path(learner(Remote, env_args={"size": 3}).save("model"))
    config, results = (json.loads((model / name).read_text()) for name in ("config.json", "results.json"))
    config |= {"format_version": 2, "env_args": {"api_key": "sk-made-up", "customer": "Acme"}}
    config["source"] = {"name": "merger.zip"}
    config["settings"]["gamma"] = 0.99  # Format 2 had no "auto".
    (model / "config.json").write_text(json.dumps(config))
    (model / "results.json").write_text(json.dumps(results | {"origin": "merger.zip; then demonstrations: a/merger"}))
    pushed = zoo_cards.push(model, "someone/remote", dry_run=True, env=Remote, env_args=config["env_args"])
    assert not files_that_say(pushed.folder, "sk-made-up", "Acme", "merger")
    assert not files_that_say(zoo.load(model).save("again"), "sk-made-up", "merger")


def test_an_error_does_not_repeat_a_wrappers_arguments():
    for wrapper in ("own_envs:Missing(key='sk-made-up')", "own_envs:Missing(key=sk-made-up)"):
        with pytest.raises(zoo.UsageError, match="Missing") as refusal:
            learner(Cue, wrappers=[wrapper])
        assert "sk-made-up" not in str(refusal.value)


class Chatty(Cue):
    def __init__(self, client):
        super().__init__()
        self.client = client

    def step(self, action):
        info = {"phase": "late", "client": self.client, "login": {"card": 4111111111111111, "tries": 2}, "time": 10**9}
        return *super().step(action)[:4], info


def test_a_dataset_keeps_only_the_infos_that_are_plainly_harmless():
    episodes = zoo.rollouts(learner(Chatty, env_args={"client": "Acme"}), 1)
    with pytest.warns(UserWarning, match="client"):
        infos = read_dataset(zoo.save_dataset(episodes, "chat")).episodes[0].infos
    assert episodes[0].infos[1]["client"] == "Acme" and not files_that_say("chat", "Acme")
    assert infos.keys() == {"phase", "login", "time"} and infos["login"].keys() == {"tries"}
    assert infos["phase"][1].decode() == "late"


class Priced(Cue):
    def __init__(self, customer):
        super().__init__()
        self.customer = customer

    def pay(self, action):
        return len(self.customer)


def test_a_score_is_not_published_for_other_values_of_a_withheld_argument():
    learner(Priced, env_args={"customer": "Acme"}, steps=32, score_episodes=100).train(out="run")
    other = {"env_args": {"customer": "Initech"}}
    for model, own in (("run", other), (zoo.load("run", **other), {}), (zoo.resume("run", **other), {})):
        pushed = zoo_cards.push(model, "someone/priced", dry_run=True, **own)
        assert ModelFolder(pushed.folder).results["mean_reward"] == 28
    assert zoo.load("run").results["mean_reward"] == 16
