"""What other systems and devices do, imitated as far as it can be."""

import os
import sys
from pathlib import Path

import pytest
import torch

import zoo
from zoo.base import files
from zoo.base.team import resolve_device
from zoo.models.commands import command


def test_a_file_that_a_reader_holds_open_on_windows_is_replaced_once_it_lets_go(monkeypatch):
    def held(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    replace = os.replace
    refusal = PermissionError(13, "Access is denied")
    refusal.winerror = 5
    refusals = [refusal] * 3
    monkeypatch.setattr(files.os, "replace", held)
    files.write_bytes(Path("file"), b"new")
    assert not refusals

    refusals += [refusal] * 1000
    monkeypatch.setattr(files, "READER_SECONDS", 0.05)
    with pytest.raises(zoo.ZooError, match="Access is denied"):
        files.write_bytes(Path("file"), b"newer")
    assert [path.read_bytes() for path in Path().iterdir()] == [b"new"]


@pytest.mark.parametrize(
    ("word", "shown"),
    [
        (r"runs\ppo-1", r"runs\ppo-1"),
        ("C:\\Zoë's runs\\", '"C:\\Zoë\'s runs\\\\"'),
        ('name="a&b"', '"name=""a&b"""'),
        ("m:W(a=1, b=2)", '"m:W(a=1, b=2)"'),
        ("$(calc)%PATH%", '"?(calc)?PATH?"'),
        ("", '""'),
    ],
)
def test_a_command_is_quoted_for_windows_shells(word, shown, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        line = command(word)
    assert line == f"zoo {shown}"


def test_without_box2d_the_lander_says_what_is_missing(monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("Box2D.", "gymnasium.envs.box2d"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(zoo.UsageError, match=r"needs Box2D.*\[box2d\]"):
        zoo.make("epo", "LunarLander-v3")


@pytest.mark.parametrize(("gpus", "mps", "chosen"), [(0, True, "cpu"), (1, False, "cpu"), (2, False, "cuda:1")])
def test_two_processes_take_a_gpu_only_if_each_has_one(gpus, mps, chosen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    alone = resolve_device("auto", large=True).type
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert alone != "cpu" and str(resolve_device("auto", large=True)) == chosen
    with pytest.raises(zoo.UsageError, match="cannot share"):
        resolve_device(alone if chosen == "cpu" else "cuda:0")
