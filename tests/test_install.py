"""Installing the package as users do. These tests fetch packages, among them several GB of torch."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from hub_standin import StandIn
from support import ROOT, SMALL, TESTS, flags

pytestmark = pytest.mark.slow

PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
LATE_PATCH = ".9"
"""Some tools refuse the first releases of a Python."""
PLATFORMS = ["x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "x86_64-pc-windows-msvc", "aarch64-apple-darwin"]
PROJECT = ROOT / "pyproject.toml"
TORCH = next(line for line in (ROOT / "constraints.txt").read_text().split() if line.startswith("torch=="))
PROGRAMS = Path("venv", "Scripts" if sys.platform == "win32" else "bin")
EVERY_AGENT = """
import sys, support, zoo
for name in support.AGENTS:
    support.small(name).train(out=name)
    assert zoo.resume(name, steps=600, imports=["toy_envs"]).train().steps >= 600
assert zoo.evaluate(zoo.load("epo", sys.argv[1], pretrained=True), 5).mean_reward > 200
"""

EVERY_EXTRA = """
import gym, onnxruntime, support, zoo
from zoo.study.tune import tune
brief = support.SMALL["ppo"] | {"steps": 128, "num_envs": 2, "evaluations": 1, "eval_episodes": 1, "score_episodes": 1}
for env in [
    "Hopper-v5", "ALE/Pong-v5", "dm_control/cartpole-swingup-v0", "pettingzoo:mpe2.simple_spread_v4", "FetchReach-v4",
    "MiniGrid-Empty-5x5-v0", "MinAtar/Breakout-v1", lambda: gym.make("MountainCar-v0"),
]:
    assert zoo.make("ppo", env, episode_limit=50, **brief).train().steps >= 128
agent = zoo.make("ppo", "CartPole-v1", backend="envpool", **brief)
agent.train(out="run", track=["tensorboard", "wandb"])
zoo.export(agent, "policy.onnx")
assert onnxruntime.InferenceSession("policy.onnx").get_outputs()
zoo.save_dataset(zoo.rollouts(agent, 2), "episodes")
assert agent.imitate("episodes", epochs=1).episodes == 2
tune("ppo", "CartPole-v1", brief, trials=2, seeds=1, storage="sqlite:///study.db")
"""


def run(*words, **variables):
    """Without PYTHONPATH, so that only what was installed can be imported."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ran = subprocess.run(list(map(str, words)), env=kept | variables, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def uv(*words):
    return run(shutil.which("uv", path=Path(sys.executable).parent) or "uv", *words, MACOSX_DEPLOYMENT_TARGET="15.0")


def resolved(*words):
    lines = uv("pip", "compile", PROJECT, "--no-annotate", "--no-header", *words).splitlines()
    return dict(line.split("==") for line in lines)


def above_their_floors(requirements, versions):
    """The packages whose stated floor could not be had, with the version that was taken instead."""
    floors = {
        canonicalize_name(one.name): bound.version
        for one in map(Requirement, requirements)
        for bound in one.specifier
        if bound.operator != "<"
    }
    return {
        name: versions[name] for name in floors.keys() & versions if Version(versions[name]) != Version(floors[name])
    }


def install(python, *words):
    uv("venv", "venv", "--python", python)
    uv("pip", "install", "--python", "venv", *words)


def do_the_main_job():
    """Train, publish, fetch and score the lander, or the pole where there is no Box2D. Then train every agent."""

    def zoo(*words):
        return json.loads(run(PROGRAMS / "zoo", *words, "--json", **hub.env(), HF_HUB_OFFLINE="0"))

    with StandIn() as hub:
        packages = zoo("doctor")["packages"]
        env = "LunarLander-v3" if "box2d" in packages else "CartPole-v1"
        trained = zoo("train", "epo", env, *flags("epo"), "--out", "run")
        small = ["--episodes", SMALL["epo"]["score_episodes"]]
        zoo("push", "run", "--repo", "tester/mine")
        assert "replay.mp4" in hub.files("tester/mine")
        assert zoo("eval", "tester/mine", *small)["mean_reward"] == pytest.approx(trained["mean_reward"])
    run(PROGRAMS / "python", "-c", EVERY_AGENT, env, PYTHONPATH=str(TESTS))
    print(packages)
    return packages


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", PLATFORMS)
def test_nothing_needs_a_compiler(platform, python):
    """The old `gym` package has no wheel, and is plain Python."""
    target = ["--python-version", python + LATE_PATCH, "--python-platform", platform, "--only-binary", ":all:"]
    has_box2d = python != "3.14" and platform != "aarch64-manylinux_2_28"
    assert ("box2d" in resolved(*target)) == has_box2d
    for_contributors = resolved(*target, "--extra", "dev", "--no-binary", "gym", "-c", ROOT / "constraints.txt")
    assert "envpool" in for_contributors


def test_the_lowest_stated_versions():
    lowest = resolved("--python-version", PYTHONS[0], "--resolution", "lowest-direct")
    assert not above_their_floors(tomllib.loads(PROJECT.read_text())["project"]["dependencies"], lowest)
    install(PYTHONS[0], ROOT, *(f"{name}=={version}" for name, version in lowest.items()))
    assert do_the_main_job()["huggingface-hub"].startswith("1.")


def test_the_extras_lowest_versions():
    extras = tomllib.loads(PROJECT.read_text())["project"]["optional-dependencies"]
    names = sorted(extras.keys() - {"dev", "docs", "box2d"})
    Path("torch.txt").write_text(TORCH)  # Its old releases are large, and have a test of their own.
    options = ["--python-version", PYTHONS[0], "--resolution", "lowest-direct", "-c", "torch.txt"]
    lowest = resolved(*options, *(f"--extra={name}" for name in names))
    assert not above_their_floors([line for name in names for line in extras[name]], lowest)
    install(PYTHONS[0], ROOT, *(f"{name}=={version}" for name, version in lowest.items()))
    run(PROGRAMS / "python", "-c", EVERY_EXTRA, PYTHONPATH=str(TESTS))


def test_beside_the_newest_transformers_and_stable_baselines3():
    neighbours = ["transformers", "stable-baselines3"]
    Path("alone.txt").write_text("\n".join(neighbours))
    alone = uv("pip", "compile", "alone.txt", "--no-annotate", "--no-header", "--python-version", PYTHONS[0]).split()
    install(PYTHONS[0], ROOT, *(pin for pin in alone if pin.partition("==")[0] in neighbours))
    run(PROGRAMS / "python", "-c", "import zoo.api, stable_baselines3; from transformers import AutoModel")
    do_the_main_job()


@pytest.mark.parametrize("python", PYTHONS[1:])
def test_a_later_python(python):
    install(python, ROOT)
    do_the_main_job()


def test_uv_add_and_uvx():
    uv("init", "--python", PYTHONS[0], "project")
    uv("add", "--project", "project", ROOT)
    code = "import zoo; print(zoo.load('ppo', 'CartPole-v1').name)"
    assert uv("run", "--project", "project", "python", "-c", code).strip() == "ppo"
    assert "LunarLander-v3" in uv("tool", "run", "--python", PYTHONS[0], ROOT, "list")
