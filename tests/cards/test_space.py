"""`zoo push --space`: the folder is run here, and the upload goes to the stand-in."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from hub_standin import SPACE, Blob, Repo, StandIn
from page_client import Tab, request
from support import cli, connect, environment, trained

REPO = "tester/pole"


@pytest.fixture
def hub(monkeypatch):
    with StandIn() as standin:
        connect(standin, monkeypatch)
        trained("ppo", "CartPole-v1").save("model")
        yield standin


def push(*more, model="model"):
    return cli("push", model, "--repo", REPO, "--space", "--json", *more)


def test_the_folder_serves_its_model_from_its_own_wheel_within_limits(hub):
    folder = Path(push("--dry-run").json["space"]).resolve()
    assert not hub.log
    with zipfile.ZipFile(folder / (folder / "requirements.txt").read_text().strip()) as wheel:
        wheel.extractall("site")
    variables = environment() | {"PYTHONPATH": str(Path("site").resolve()), "PORT": "0"}
    code = "import runpy, zoo; print(zoo.__file__); runpy.run_path('app.py')"
    how = {"cwd": folder, "env": variables, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **how) as app:
        try:
            assert app.stdout.readline().startswith(variables["PYTHONPATH"])
            url = app.stdout.readline().split()[-1]
            assert b"main.js" in request(url, "/")[1]
            tab = Tab(url)
            tab.open()
            assert tab.play_out()[-1]["returns"][0] > 5
            assert "3,000 steps" in tab.ask("frames", start=3000)["error"]
            assert Tab(url).visit and "Too many tabs" in Tab(url).begun["error"]
        finally:
            app.terminate()


def test_the_space_goes_beside_the_model_and_is_as_private(hub):
    assert push("--private").json["space"] == REPO
    files = hub.files(REPO + SPACE)
    assert files["model/model.safetensors"] == hub.files(REPO)["model.safetensors"] and "Dockerfile" in files
    assert f"spaces/{REPO}".encode() in hub.files(REPO)["README.md"] and hub.repos[REPO + SPACE].private

    edited = {name: Blob(data) for name, data in files.items()} | {"README.md": Blob(files["README.md"] + b"Mine.")}
    hub.repos[REPO + SPACE].commit(edited)
    assert push().status == 0 and hub.files(REPO + SPACE)["README.md"].endswith(b"Mine.")


def test_another_app_and_a_model_that_needs_code_are_refused(hub):
    trained("ppo").save("own")
    assert push("--import", "toy_envs", model="own").refused("needs code")
    hub.repos.setdefault(REPO + SPACE, Repo(REPO + SPACE, False)).commit({"app.py": Blob(b"theirs")})
    assert push().refused("another app")
    assert REPO not in hub.repos
