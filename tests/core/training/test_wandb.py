"""What Weights & Biases is told, offline."""

import socket
from pathlib import Path

import pytest

from support import cli, flags, small

pytest.importorskip("wandb")

KEYED = """
from toy_envs import Match

class Keyed(Match):
    def __init__(self, api_key, render_mode=None):
        super().__init__()
        print("Signing in with", api_key)
"""


def test_the_command_line_the_console_the_paths_and_the_host_are_not_sent(tmp_path):
    Path("keyed.py").write_text(KEYED)
    words = ["train", "ppo", "keyed.py:Keyed", "--env-arg", "api_key=made-up-key", *flags("ppo", steps=64)]
    ran = cli(*words, "--out", "client-name", "--track", "wandb")
    assert ran.status == 0, ran.err
    (run,) = Path("client-name/wandb").glob("offline-run-*")
    sent = b"".join(path.read_bytes() for path in [*run.glob("*.wandb"), *run.glob("files/*.*")])
    assert b"episode_return" in sent
    host = socket.gethostname()
    for private in ("made-up-key", "client-name", tmp_path.name, *[host] * (len(host) > 7)):
        assert private.encode() not in sent, private


def test_a_run_that_the_user_opened_is_logged_into_and_stays_theirs(tmp_path):
    import wandb

    try:
        run = wandb.init(dir=tmp_path, name="mine", config={"seed": "mine"})
        run.log({"before": 1}, step=1000)
        cycles = []
        small("ppo", "Match", steps=256).train(out="run", track="wandb", callback=lambda cycle: cycles.append(cycle))
        assert wandb.run is run and (run.name, dict(run.config)) == ("mine", {"seed": "mine"})
        assert run.summary["env_step"] == 256 and run.step == 1000 + len(cycles)
    finally:
        wandb.teardown()
