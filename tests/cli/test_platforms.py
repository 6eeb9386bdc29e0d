"""The command line on systems that lack what Linux has."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from support import ROOT, cli, environment, finish, flags, start, toy

LIKE_WINDOWS = """
import os, signal, sys
for name in ("fork", "forkpty", "killpg", "setsid", "getsid", "sched_getaffinity"):
    vars(os).pop(name, None)
for name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGPIPE", "SIGXCPU", "SIGALRM"):
    vars(signal).pop(name, None)
"""


def test_doctor_reports_what_is_installed_and_nothing_private():
    ran = cli("doctor", "--json")
    assert ran.json["packages"]["torch"] == version("torch") and "cpu" in ran.json["devices"]
    assert ran.json["extras"]["mujoco"]["mujoco"] == version("mujoco") and "ppo" in ran.json["agents"]
    shown = cli("doctor").out
    assert f"gymnasium {version('gymnasium')}" in " ".join(shown.split()) and sys.prefix not in shown + ran.out


def test_doctor_works_when_torch_does_not():
    Path("torch.py").write_text("raise OSError('a library is missing')")
    assert "a library is missing" in finish(start("doctor", "--json")).json["devices"][0]


@pytest.mark.slow
@pytest.mark.parametrize("several", [["--seeds", "1-2"], ["--processes", "2"]], ids=lambda words: words[0])
def test_several_processes_without_posix_calls_on_a_cp1252_console(several):
    Path("sitecustomize.py").write_text(LIKE_WINDOWS)
    variables = environment() | {"PYTHONIOENCODING": "cp1252"}
    variables["PYTHONPATH"] += os.pathsep + os.getcwd()
    folder = "Zoë's runs 日本"
    words = ["train", "ppo", toy("Wander"), *flags("ppo", workers=2), "--out", folder, *several]
    ran = subprocess.run([sys.executable, "-m", "zoo_cli", *words], env=variables, capture_output=True)
    assert ran.returncode == 0, ran.stderr
    assert "s runs ??" in ran.stdout.decode("cp1252") and [*Path(folder).rglob("model.safetensors")]


@pytest.mark.slow
@pytest.mark.parametrize("system", ["win32", "darwin"])
def test_nothing_is_used_that_another_system_lacks(system, tmp_path):
    command = [sys.executable, "-m", "mypy", "--platform", system, "--cache-dir", tmp_path]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout
