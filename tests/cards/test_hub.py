"""The real client against a loopback stand-in for the Hub."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import matplotlib
import pytest

import zoo
from hub_standin import Blob, Repo, StandIn
from support import cli, connect, environment, same_weights, small, toy, trained
from zoo.training.run_folder import locked
from zoo_cards import write_card

REPO = "tester/wander"
OURS = {"config.json", "model.safetensors", "results.json", "README.md", "curve.png", "replay.mp4"}
SCORE = b"model-index: [{name: PPO, results: [{dataset: {name: CartPole-v1}, metrics: [{value: 12.5 +/- 1}]}]}]\n"


def push(model="model", *more, repo=REPO):
    return cli("push", model, "--repo", repo, "--import", "toy_envs", "--json", *more)


@pytest.fixture
def hub(monkeypatch):
    with StandIn() as standin:
        connect(standin, monkeypatch)
        trained("epo").save("model")
        yield standin


def plant(hub, repo, files):
    hub.repos.setdefault(repo, Repo(repo, False)).commit({name: Blob(data) for name, data in files.items()})


@pytest.fixture
def stocked(hub):
    """The model is on the Hub, without the time that a push takes."""
    plant(hub, REPO, {path.name: path.read_bytes() for path in Path("model").iterdir()})
    return hub


def python(code):
    return subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True)


def test_push_pull_and_push_again(hub):
    first = push().json["revision"]
    assert set(hub.files(REPO)) >= OURS and sum("/commit/" in path for _, path, _ in hub.log) == 1
    pulled = cli("pull", REPO, "--out", "copy", "--json").json
    assert (pulled["repo"], pulled["revision"]) == (REPO, first)
    assert zoo.evaluate(zoo.load(pulled["model"]), 20).returns == zoo.evaluate(zoo.load("model"), 20).returns

    card = hub.files(REPO)["README.md"]
    plant(hub, REPO, hub.files(REPO) | {"notes.txt": b"mine"})
    trained("ppo", "Match").save("undrawable")
    assert "There is no video" in push("undrawable").err
    files = hub.files(REPO)
    assert files["README.md"] != card and files["notes.txt"] == b"mine" and "replay.mp4" not in files
    shutil.rmtree("hf")
    assert same_weights(zoo.load(cli("pull", f"{REPO}@{first}", "--json").json["model"]), zoo.load("model"))
    assert cli("info", REPO, "--json").json["agent"] == "ppo"
    assert not any("notes.txt" in path for _, path, _ in hub.log)


@pytest.mark.parametrize(
    "theirs",
    [
        {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"precious"},
        {"README.md": b"---\ntags:\n- q-learning\n---\n", "q-learning.pkl": b"table"},
        {"replay.mp4": b"film"},
    ],
)
def test_another_librarys_repository_is_refused_before_anything_is_sent(hub, theirs):
    plant(hub, "tester/theirs", theirs)
    assert push(repo="tester/theirs").refused("another library")
    assert {method for method, *_ in hub.log} <= {"GET", "HEAD"}


def test_a_card_that_was_edited_on_the_hub_is_kept_unless_forced(hub):
    plant(hub, REPO, {"README.md": b"---\nlicense: mit\n---\n"})
    for _ in range(2):
        assert push().status == 0
        card = hub.files(REPO)["README.md"]
        assert b"\nlicense: mit\n" in card and b"Score" in card
    plant(hub, REPO, hub.files(REPO) | {"README.md": card + b"Notes", "curve.png": b"old"})
    pushed = push().json
    assert "README.md" not in pushed["files"] and "was kept" in pushed["notes"][-1]
    assert hub.files(REPO)["README.md"] == card + b"Notes" and hub.files(REPO)["curve.png"] != b"old"
    assert push("model", "--force").status == 0 and hub.files(REPO)["README.md"] == card


def test_an_own_readme_can_be_pulled_and_revised_but_replaces_no_edit_on_the_hub(hub):
    for words in (b"First", b"Second"):
        Path("model/README.md").write_bytes(b"---\nlibrary_name: pytorch\n---\n" + words)
        assert push().status == 0 and hub.files(REPO)["README.md"].endswith(words)
    assert cli("pull", REPO).status == 0
    plant(hub, REPO, hub.files(REPO) | {"README.md": b"Edited"})
    assert push().status == 0 and hub.files(REPO)["README.md"] == b"Edited"


@pytest.mark.parametrize(("repo", "moment"), [(REPO, "/preupload/"), ("tester/new", "/repos/create")])
def test_a_commit_that_comes_in_during_a_push_is_not_overwritten(stocked, repo, moment):
    stocked.intercept = lambda request: moment in request.path and plant(stocked, repo, {"README.md": b"Just now"})
    assert push(repo=repo).refused("changed", "push again", status=1)
    assert stocked.files(repo) == {"README.md": b"Just now"}


def test_a_push_lists_what_it_publishes(hub):
    wrapper = "gymnasium.wrappers:TimeLimit(max_episode_steps=3)"
    small("ppo", env_args={"continuous": True}, wrappers=[wrapper], log_info=["cost"]).save("wrapped")
    pushed = push("wrapped").json
    assert pushed["files"] == {name: len(data) for name, data in hub.files(REPO).items() if name in OURS}
    expected = {"env": toy("Wander"), "env_args": {"continuous": True}, "wrappers": [wrapper], "log_info": ["cost"]}
    assert expected.items() <= pushed["text"].items()
    shown = cli("push", "wrapped", "--repo", REPO, "--import", "toy_envs", "--dry-run").out
    assert all(words in shown for words in (*pushed["files"], toy("Wander"), "continuous", wrapper))


def test_a_run_that_is_still_training_is_not_pushed(hub):
    small("ppo").train(out="run")
    with locked(Path("run")):
        assert push("run").refused("Another process") and not any("/commit/" in path for _, path, _ in hub.log)
    assert push("run").status == 0


def test_push_and_load_from_python(hub):
    code = (
        "import toy_envs, zoo, zoo_cards; zoo_cards.push(zoo.load('model'), 'tester/x'); zoo.load('tester/x').save('b')"
    )
    assert python(code).returncode == 0 and same_weights(zoo.load("b"), zoo.load("model"))


def test_a_dry_run_needs_no_network_and_nothing_private_gets_in(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path.parent / "home-of-somebody"))
    monkeypatch.setenv("MPLCONFIGDIR", matplotlib.get_cachedir())  # Or a new home would rebuild the font cache.
    folder = Path(push("model", "--dry-run").json["folder"])
    assert {path.name for path in folder.iterdir()} == OURS and not hub.log
    for path in folder.iterdir():
        for secret in (str(tmp_path), "home-of-somebody", hub.token):
            assert secret.encode() not in path.read_bytes(), (secret, path)
        if path.suffix in (".json", ".md"):  # A short name could occur by chance in a binary file, or inside a word.
            assert not re.search(rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])", path.read_text()), path


@pytest.mark.parametrize(("token", "message"), [("", "not logged in"), ("wrong", "rejected your token")])
def test_a_bad_login_is_reported_before_any_slow_work(hub, monkeypatch, token, message):
    monkeypatch.setenv("HF_TOKEN", token)
    assert push().refused(message, "hf auth login") and not Path("model/replay.mp4").exists()


def test_private_is_refused_on_a_public_repository(stocked):
    assert push("model", "--private").refused("already public")
    assert push("model", "--private", repo="tester/secret").status == 0 and stocked.repos["tester/secret"].private


def test_a_pull_says_whether_the_repository_is_public(stocked):
    assert cli("pull", REPO, "--json").json["is_public"] is True
    stocked.repos[REPO].private = True
    assert cli("pull", REPO, "--json").json["is_public"] is False


def test_a_missing_repository_or_revision(stocked):
    assert cli("pull", "tester/nothing", "--out", "copy").refused("no repository")
    assert cli("pull", f"{REPO}@v9").refused("no such revision") and not Path("copy").exists()


def without_pauses(code):
    """The client's own retries take 23 seconds."""
    return python(f"import time; time.sleep = lambda seconds: None; import zoo; {code}")


@pytest.mark.parametrize(("status", "where"), [(429, "/api/models/"), (503, "/resolve/")])
def test_passing_failures_of_a_pull_are_retried_and_then_reported(stocked, status, where):
    stocked.fail(status, where, times=2)
    assert without_pauses(f"zoo.pull('{REPO}')").returncode == 0
    shutil.rmtree("hf")
    stocked.fail(status, where, times=-1, html=True)
    assert f"(HTTP {status})" in without_pauses(f"zoo.pull('{REPO}')").stderr.splitlines()[-1]


def test_a_pull_survives_a_dropped_connection_at_every_request(stocked):
    dropped = set()

    def drop_the_first_try(request):
        is_first = (request.command, request.path) not in dropped
        dropped.add((request.command, request.path))
        return is_first

    stocked.intercept = drop_the_first_try
    assert without_pauses(f"zoo.pull('{REPO}', 'copy')").returncode == 0
    assert len(dropped) > 4 and same_weights(zoo.load("copy"), zoo.load("model"))


def test_search_never_shows_a_model_as_unscored_because_of_a_rate_limit(hub):
    score = {"mean_reward": 7.5, "std_reward": 1, "episodes": 100, "eval_seed": 0, "method": "held_out"}
    plant(hub, REPO, {"README.md": b"---\nlibrary_name: policy-zoo\n---\n", "results.json": json.dumps(score).encode()})
    code = "from zoo.models.hub.search import search; print(search()[0]['mean_reward'])"
    hub.fail(429, "/resolve/", times=4)
    assert without_pauses(code).stdout.strip() == "7.5"
    hub.fail(429, "/resolve/", times=-1)
    assert "limiting requests" in without_pauses(code).stderr.splitlines()[-1]


def test_passing_failures_of_a_push_are_retried_and_then_reported(hub):
    hub.fail(429, "/repos/create")
    hub.fail(500, "/commit/")
    assert push().status == 0
    before = hub.files(REPO)
    hub.fail(502, "/validate-yaml", times=-1, html=True)
    assert push().refused("HTTP 502", status=1) and hub.files(REPO) == before


def test_with_a_dead_server_a_cached_model_works_and_says_so(stocked, monkeypatch):
    cli("pull", REPO)
    stocked.shutdown()
    stocked.server_close()
    ran = cli("info", REPO)
    assert ran.status == 0 and "cached copy" in ran.err
    assert cli("pull", "tester/other").refused("cannot be reached", status=1)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert cli("pull", REPO, "--json").json["offline"]


def test_a_refusal_never_passes_a_stale_copy_for_a_fresh_one(stocked):
    cli("pull", REPO)
    stocked.fail(401, times=-1)
    assert cli("pull", REPO).refused("token")


def test_a_silent_server(hub, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        ran = python("import zoo, zoo.models.hub.client as client; client.SILENCE_SECONDS = 0.3; zoo.pull('tester/x')")
    assert "does not answer" in ran.stderr.splitlines()[-1]


@pytest.mark.parametrize(("name", "message"), [("model.safetensors", "checksum"), ("config.json", "damaged")])
def test_a_truncated_file_is_refused_and_harms_no_folder(stocked, name, message):
    cli("pull", REPO, "--out", "copy")
    files = stocked.files(REPO)
    plant(stocked, REPO, files | {name: files[name][:-20]})
    assert cli("pull", REPO, "--out", "copy").refused(message)
    assert same_weights(zoo.load("copy"), zoo.load("model"))


@pytest.mark.parametrize(
    ("files", "seems"),
    [
        ({"ppo.zip": b"", "config.json": b"{}"}, "Stable-Baselines3"),
        ({"model.safetensors": b"huge", "config.json": b'{"model_type": "gpt2"}'}, "Transformers 'gpt2'"),
    ],
)
def test_another_kind_of_repository_is_named_and_its_weights_are_not_fetched(hub, files, seems):
    plant(hub, "tester/other", files)
    assert cli("eval", "tester/other").refused(seems)
    assert not any(path.endswith((".zip", ".safetensors")) for _, path, _ in hub.log)


def test_search_ranks_by_score(hub):
    small("ppo", "CartPole-v1").save("poor")
    push("poor", repo="tester/a-poor")
    cli("push", "ppo", "CartPole-v1", "--repo", "tester/good")
    push()
    found = cli("search", "CartPole-v1", "--json").json["models"]
    assert [row["repo"] for row in found] == ["tester/good", "tester/a-poor"]
    assert found[1]["mean_reward"] == json.loads(Path("poor/results.json").read_text())["mean_reward"]


def test_search_reads_scores_from_the_listing_and_survives_bad_repositories(hub):
    small("ppo", "CartPole-v1").save("poor")
    write_card("poor")
    card = Path("poor/README.md").read_bytes()
    scored = card.replace(b"---\n", b"---\n" + SCORE, 1)
    for index in range(5):
        plant(hub, f"tester/good-{index}", {"README.md": scored})
    plant(hub, "tester/bad-card", {"README.md": card.replace(b"---\n", b"---\nmodel-index: text\nself: 1\n", 1)})
    plant(hub, "tester/bad-results", {"README.md": card, "results.json": b"[1]"})
    rows = cli("search", "CartPole-v1", "--json").json["models"]
    assert [row["mean_reward"] for row in rows] == [12.5] * 5 + [None] * 2
    assert (rows[0]["agent"], rows[0]["env"]) == ("ppo", "CartPole-v1")
    assert sorted(path.split("/")[2] for _, path, _ in hub.log if "/resolve/" in path) == ["bad-card", "bad-results"]


def test_a_captive_portal_is_named_and_the_cache_is_used(stocked):
    cli("pull", REPO)
    stocked.fail(200, times=-1, html=True)
    assert cli("search").refused("sign-in page", status=1)
    assert cli("pull", REPO, "--json").json["offline"]


@pytest.mark.parametrize(("status", "headers"), [(403, None), (400, {})])
def test_the_servers_reason_is_passed_on_as_text(stocked, status, headers):
    stocked.fail(status, times=-1, message="Your quota is [red]full\x1b[2J", headers=headers)
    ran = cli("pull", REPO)
    assert ran.refused("Your quota is [red]full", status=ran.status) and ran.status and "\x1b" not in ran.err


def test_a_rate_limit_is_waited_out_or_its_length_is_told(stocked):
    stocked.fail(429, headers={"RateLimit": '"api";r=0;t=2'})
    started = time.monotonic()
    ran = cli("pull", REPO)
    assert ran.status == 0 and "pause of 2s" in ran.err and time.monotonic() - started > 2
    shutil.rmtree("hf")
    stocked.log.clear()
    stocked.fail(429, "/resolve/", times=-1, headers={"RateLimit": '"resolvers";r=0;t=290'})
    assert cli("pull", REPO).refused("Try again in 4m50s", status=1)
    assert sum(status == 429 for *_, status in stocked.log) == 1


def test_a_push_leaves_visibility_to_the_owners_default(hub):
    hub.private_by_default = True
    assert push().status == 0 and hub.repos[REPO].private


def test_a_pull_replaces_only_its_own_earlier_copy_unless_forced(stocked):
    small("ppo").train(out="run")
    mine = zoo.load("run")
    mine.save("mine")
    for folder in ("run/model", "mine"):
        assert cli("pull", REPO, "--out", folder).refused("--force") and same_weights(zoo.load(folder), mine)
    assert cli("pull", REPO, "--out", "run", "--force").refused("run's folder")
    assert cli("pull", REPO, "--out", "mine", "--force").status == 0 and not same_weights(zoo.load("mine"), mine)
    plant(stocked, REPO, {path.name: path.read_bytes() for path in Path("run/model").iterdir()})
    assert cli("pull", REPO, "--out", "mine").status == 0 and same_weights(zoo.load("mine"), mine)


def test_a_tilde_is_the_home_folder(stocked, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert cli("pull", REPO, "--out", "~/copy").status == 0
    assert Path("home/copy/config.json").exists() and not Path("~").exists()


def test_a_card_that_the_client_cannot_read_does_not_stop_a_pull(stocked):
    plant(stocked, REPO, stocked.files(REPO) | {"README.md": b"---\nself: 1\ntags: 5\n---\n"})
    assert cli("pull", REPO).status == 0
