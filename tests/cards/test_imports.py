"""Imports on the command line and through the stand-in for the Hub, and the credit that their cards give."""

import json
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest
import yaml

import zoo
from hub_standin import Blob, Repo, StandIn
from sb3_models import cartpole_zip
from support import cli, connect, environment
from zoo_cards import write_card

REPO = "ada/ppo-CartPole-v1"


def card(env="CartPole-v1", score="480.50 +/- 3.00", licence="apache-2.0"):
    result = {"dataset": {"name": env, "type": env}, "metrics": [{"type": "mean_reward", "value": score}]}
    metadata = {"library_name": "stable-baselines3", "license": licence, "tags": [env, "stable-baselines3"]}
    return f"---\n{yaml.safe_dump(metadata | {'model-index': [{'name': 'PPO', 'results': [result]}]})}---\n".encode()


def plant(hub, repo, files):
    hub.repos.setdefault(repo, Repo(repo, False)).commit({name: Blob(data) for name, data in files.items()})


@pytest.fixture
def hub(monkeypatch):
    files = {"ppo-CartPole-v1.zip": cartpole_zip().read_bytes(), "README.md": card(), "LICENSE": b"Copyright Ada"}
    unread = [
        "config.json",
        "train_eval_metrics.zip",
        "replay.mp4",
        "ppo-CartPole-v1/policy.pth",
        "ppo-CartPole-v1/data",
    ]
    with StandIn() as standin:
        connect(standin, monkeypatch)
        plant(standin, REPO, files | dict.fromkeys(unread, b"{}"))
        yield standin


def test_an_import_from_the_hub_keeps_its_credit(hub):
    assert cli("import", REPO, "--out", "folder", "--json").json["model"] == "folder"
    fetched = {path.rpartition("/")[2] for _, path, _ in hub.log if "/resolve/" in path}
    assert fetched == {"ppo-CartPole-v1.zip", "README.md", "LICENSE"}

    assert cli("push", "folder", "--repo", "tester/copy").status == 0
    pushed = hub.files("tester/copy")["README.md"].decode()
    metadata = yaml.safe_load(pushed.split("---")[1])
    assert (metadata["license"], metadata["base_model"]) == ("apache-2.0", REPO)
    assert all(words in pushed for words in ("This is a conversion of", "by ada", "Copyright Ada", "480.5"))
    assert "zoo train ppo CartPole-v1 --from tester/copy" in pushed and str(Path.cwd()) not in pushed

    Path("folder/README.md").write_text("I trained this.")
    assert cli("push", "folder", "--repo", "tester/copy").refused(REPO, "does not say so")


@pytest.mark.parametrize(("source", "secret"), [(REPO, "ada/"), ("~/client-name.zip", "client-name")])
def test_the_name_of_a_private_or_local_original_is_not_published(hub, source, secret, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLCONFIGDIR", matplotlib.get_cachedir())  # Or a new home would rebuild the font cache.
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    cartpole_zip("client-name.zip")
    hub.repos[REPO].private = True
    assert cli("import", source, "--env", "CartPole-v1", "--out", "~/folder").status == 0
    zoo.make("ppo", "CartPole-v1", start_from="folder").save("continued")
    sent = [path.read_bytes() for path in Path("continued").iterdir()]
    hub.intercept = lambda request: sent.append(request.body)  # The commit's message among them.
    assert cli("push", "folder", "--repo", "tester/copy").status == 0
    assert not any(secret.encode() in data for data in [*sent, *hub.files("tester/copy").values()])


@pytest.mark.slow
def test_a_hub_id_works_directly_and_then_from_the_cache(hub, monkeypatch):
    returns = zoo.evaluate(zoo.load("model.zip", env="CartPole-v1"), 3).returns
    assert cli("eval", REPO, "--episodes", 3, "--json").json["returns"] == returns
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert cli("pull", REPO, "--out", "copy", "--json").json["offline"]
    assert json.loads(Path("copy/config.json").read_text())["source"]["repo"] == REPO


@pytest.mark.slow
def test_a_file_over_the_limit_is_not_fetched(hub):
    plant(hub, REPO, hub.files(REPO) | {"args.yml": bytes(2 << 20)})
    assert cli("eval", REPO).refused("args.yml", "limit")
    assert not any("/resolve/" in path for _, path, _ in hub.log)


@pytest.mark.slow
def test_an_import_does_not_replace_a_model_unasked(hub):
    zoo.make("ppo", "CartPole-v1").save("mine")
    assert cli("import", REPO, "--out", "mine").refused("--force")
    assert cli("pull", REPO, "--out", "mine").refused("--force") and zoo.load("mine").name == "ppo"
    assert cli("import", REPO, "--out", "mine", "--force").status == 0
    assert cli("pull", REPO, "--out", "mine").status == 0


def test_search_finds_them_under_retired_ids_too(hub):
    plant(hub, "bob/old", {"README.md": card("CartPole-v0", "199.00 +/- 1.00")})
    plant(hub, "bob/odd", {"README.md": card(score="high")})
    plant(hub, "bob/lander", {"README.md": card("LunarLander-v2")})
    rows = cli("search", "CartPole-v1", "--json").json["models"]
    assert [(row["repo"], row["mean_reward"]) for row in rows] == [(REPO, 480.5), ("bob/old", 199), ("bob/odd", None)]
    assert (rows[0]["library"], rows[0]["agent"]) == ("stable-baselines3", "ppo")


def test_a_strangers_words_stay_text_in_the_card():
    Path("README.md").write_bytes(card(licence="<script>[a](http://b)"))
    Path("LICENSE").write_text("```\n<img src=x>")
    write_card(zoo.load(cartpole_zip("[x](y).zip")).save("folder"))
    written = Path("folder/README.md").read_text()
    assert "<script>" not in written and "[x](y)" not in written and "````text\n```\n<img src=x>\n````" in written


def test_a_licence_that_links_to_another_file_is_not_copied():
    Path("private.txt").write_text("Not for the card")
    Path("LICENSE").symlink_to("private.txt")
    assert "license_text" not in zoo.load(cartpole_zip()).describe()["source"]


@pytest.mark.slow
def test_import_needs_an_environment_and_overwrites_nothing_else():
    cartpole_zip()
    assert cli("import", "model.zip", "--out", "folder").refused("--env") and not Path("folder").exists()
    Path("config.json").write_text("{}")
    assert cli("import", "model.zip", "--env", "CartPole-v1", "--out", ".").refused("would be overwritten")


@pytest.mark.slow
def test_every_command_takes_a_zip():
    cartpole_zip("ppo-CartPole-v1.zip")
    brief = ["--steps", 64, "--set", "score_episodes=2", "--set", "eval_episodes=2", "--out", "run"]
    for words in (
        ["enjoy", "ppo-CartPole-v1.zip", "--episodes", 1],
        ["record", "ppo-CartPole-v1.zip", "--out", "video.gif"],
        ["export", "ppo-CartPole-v1.zip", "--out", "policy.onnx"],
        ["push", "ppo-CartPole-v1.zip", "--repo", "tester/copy", "--dry-run"],
        ["train", "ppo", "CartPole-v1", "--from", "ppo-CartPole-v1.zip", *brief],
    ):
        ran = cli(*words)
        assert ran.status == 0, ran
    assert "Its training began from the weights of a model that is not named" in Path("run/model/README.md").read_text()


@pytest.mark.slow
def test_neither_stable_baselines3_nor_gym_is_imported():
    code = (
        "import sys, zoo; zoo.evaluate(zoo.load('model.zip', env='CartPole-v1'), 1);"
        "assert not {'stable_baselines3', 'sb3_contrib', 'gym'} & set(sys.modules)"
    )
    cartpole_zip()
    subprocess.run([sys.executable, "-c", code], env=environment(), check=True)
