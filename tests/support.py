"""What many tests need: small agents, and the command line in a process of its own."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import zoo
from zoo import registry
from zoo.base.processes import is_alive
from zoo.settings import typed
from zoo.testing.subject import BRIEF
from zoo.testing.subject import same_weights as same_weights

TESTS = Path(__file__).parent
ROOT = TESTS.parent
AGENTS = registry.agent_names()
ON_POLICY = ["ppo", "epo"]

_SMALL_PPO = {
    "horizon": 16,
    "minibatch": 64,
    "epochs": 2,
    "hidden": (16,),
    "critic_minibatch": 0,
    "critic_learning_rate": 0,
}
_SMALL_REPLAY = {"horizon": 8, "warmup": 64, "minibatch": 16, "hidden": (16,), "updates_per_step": 0.1}
SMALL = {
    "sac": BRIEF | _SMALL_REPLAY,
    "dqn": BRIEF | _SMALL_REPLAY | {"final_epsilon": 0.2},
    "xqc": BRIEF | _SMALL_REPLAY | {"atoms": 21, "gamma": 0.99},
    "wm-ppo": BRIEF
    | {"horizon": 16, "sequence_length": 8, "minibatch": 64, "epochs": 1, "context": 4, "width": 8}
    | {"head_size": 4, "value_bins": 15},
    "dpi": BRIEF
    | {"horizon": 8, "warmup": 64, "minibatch": 4, "sequence_length": 3, "updates_per_step": 0.02, "dreams": 8}
    | {"imagination": 2, "latent": 4, "history": 6, "width": 8, "channels": 2},
    "ppo": BRIEF | _SMALL_PPO,
    "epo": BRIEF | _SMALL_PPO | {"fitness_episodes": 2, "evolve_every": 1, "gate": "open", "master": True},
}
"""Settings under which each agent runs every part of itself in a moment."""


def toy(name):
    return f"toy_envs:toy/{name}-v0"


def wander(agent):
    """Arguments for `toy("Wander")` that give the agent actions it can take."""
    return {"continuous": True} if agent == "sac" else {}


def small(agent, env="Wander", env_args=None, **changes):
    if env == "Wander":
        env_args = wander(agent) | (env_args or {})
    named = toy(env) if isinstance(env, str) and "-" not in env and ":" not in env else env
    return zoo.make(agent, named, env_args=env_args, **{**SMALL[agent], **changes})


def trained(agent, env="Wander", env_args=None, **changes):
    made = small(agent, env, env_args, **changes)
    made.train()
    return made


def metrics_of(agent, **how):
    rows = []
    agent.train(callback=lambda cycle: rows.append(cycle.metrics), **how)
    return rows


def probe(agent, env, env_args=None, **changes):
    """The score after learning a probe task."""
    settings = {"steps": 3000, "num_envs": 16, "workers": 1, "threads": 1, "evaluations": 0, "score_episodes": 60}
    if agent in ON_POLICY:
        settings |= {"horizon": 16, "minibatch": 128, "epochs": 4, "learning_rate": 5e-3}
    elif agent == "wm-ppo":
        settings |= {"horizon": 16, "sequence_length": 8, "context": 2, "minibatch": 128, "learning_rate": 5e-3}
    elif agent == "dpi":
        settings |= {"steps": 2400, "horizon": 4, "warmup": 200, "sequence_length": 4, "imagination": 4, "dreams": 64}
        settings |= {"updates_per_step": 0.15}
        settings |= {"latent": 4, "history": 16, "width": 24, "learning_rate": 0.01, "actor_learning_rate": 0.005}
    else:
        settings |= {
            "steps": 2000,
            "horizon": 4,
            "warmup": 200,
            "hidden": (32,),
            "minibatch": 64,
            "learning_rate": 0.01,
            "updates_per_step": 0.25,
        }
    return zoo.make(agent, toy(env), env_args=env_args, seed=1, **settings | changes).train().mean_reward


def flags(agent, **changes):
    return [word for key, value in (SMALL[agent] | changes).items() for word in ("--set", f"{key}={typed(value)}")]


def are_gone(processes):
    return not any(map(is_alive, processes))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words, status=2):
        """Whether it ended with one short message that holds these words."""
        messages = [line for line in self.err.splitlines() if line.startswith("Error")]
        assert self.status == status and len(messages) == 1 and "Traceback" not in self.err, self
        return all(word in messages[0] for word in words)


def environment():
    kept = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", "WAYLAND_DISPLAY")}
    return kept | {"PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), kept.get("PYTHONPATH")]))}


def connect(hub, patch):
    patch.delenv("HF_HUB_OFFLINE", raising=False)
    for name, value in hub.env().items():
        patch.setenv(name, value)


def _run_main(words, folder, variables, output):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for descriptor in (1, 2):
        os.dup2(os.open(f"{output}/{descriptor}", os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["zoo", *words]
    registry._entry_points.cache_clear()  # Importing this module filled it.
    from zoo_cli.main import main

    main()


@contextmanager
def forked(*words):
    """Run `zoo` in a fork of a process that has already imported torch, which saves seconds each time.

    It gives the process's id, and a function that waits for its result.
    """

    def result():
        process.join(240)
        return Ran(process.exitcode, *(Path(output, name).read_text() for name in "12"))

    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    if sys.platform == "linux":
        context.set_forkserver_preload(["torch", "gymnasium", "typer", "rich.console", "matplotlib.figure"])
    with tempfile.TemporaryDirectory() as output:
        process = context.Process(target=_run_main, args=(list(map(str, words)), os.getcwd(), environment(), output))
        process.start()
        try:
            yield process.pid, result
        finally:
            process.kill()


def cli(*words):
    with forked(*words) as (_, result):
        return result()


def start(*words, **variables):
    """Start `zoo` as a user would, for tests that signal it or watch what it imports."""
    command = [sys.executable, "-m", "zoo_cli", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=environment() | variables, **pipes)


def finish(process):
    out, err = process.communicate(timeout=180)
    return Ran(process.returncode, out, err)
