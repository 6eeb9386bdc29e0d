"""Checks a real GPU in under ten minutes: `python benchmarks/gpu.py`. It exits 1 if a check fails.

Each check has a process of its own, so one that crashes or hangs does not cost the others.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch

import zoo
from harness import table
from zoo.base.processes import kill_descendants
from zoo.base.team import resolve_device
from zoo.envs.tensor_cartpole import TensorCartPole, advance
from zoo.errors import first_line
from zoo.registry import agent_names
from zoo.testing.subject import same_weights
from zoo.training.callbacks import Cycle

TOTAL_SECONDS = 570
CHECK_SECONDS = 120
WARM_UP_CYCLES = 2
COPIES = (4096, 65_536)
COMPILE_MODES = {"eager": None, "torch.compile": "default", "CUDA graphs": "reduce-overhead"}
UNSCORED = {"evaluations": 0, "score_episodes": 0, "steps": 10**10}


def steps_per_second(agent: Any, seconds: float, out: str | None = None) -> float:
    """Trains for `seconds` after the warm-up, which holds any compiling and the filling of a replay buffer."""
    marks: list[tuple[float, int]] = []

    def mark(cycle: Cycle) -> None:
        history = agent.history
        if history.cycles >= WARM_UP_CYCLES and history.steps > getattr(agent.settings, "warmup", 0):
            marks.append((time.perf_counter(), history.steps))
        if len(marks) > 1 and marks[-1][0] - marks[0][0] > seconds:
            cycle.stop()

    agent.train(out=out, callback=mark)
    (start, first_step), (end, last_step) = marks[0], marks[-1]
    return (last_step - first_step) / (end - start)


def check_agent(name: str, device: str, seconds: float, **settings: Any) -> str:
    env = "Pendulum-v1" if name == "sac" else "CartPole-v1"
    make = partial(zoo.make, name, env, **UNSCORED, **settings)
    with tempfile.TemporaryDirectory() as run:
        agent = make(device=device)
        speed = steps_per_second(agent, seconds, run)
        resumed = zoo.resume(run, steps=agent.history.steps + 1)
        resumed.train()
        loaded = zoo.load(run, device="cpu")
        if resumed.policy.device.type != torch.device(device).type or not same_weights(loaded, resumed):
            raise RuntimeError("the resumed run left its device, or loads with other weights")
    score = zoo.evaluate(loaded, 5).mean_reward
    on_cpu = steps_per_second(make(device="cpu"), seconds)
    chosen = make(device="auto").policy.device.type
    return f"{speed:,.0f} steps/s, and {on_cpu:,.0f} on the CPU; auto takes {chosen}; scores {score:.0f} on the CPU"


def check_repeatable(device: str) -> str:
    """With the settings that docs/training.md gives, on a network with convolutions."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    settings = UNSCORED | {"steps": 256, "pixels": True, "num_envs": 8, "horizon": 16}
    agents = [zoo.make("ppo", "Pendulum-v1", device=device, **settings) for _ in range(2)]
    for agent in agents:
        agent.train()
    if not same_weights(*agents):
        raise RuntimeError("two runs on one seed differ")
    return "two runs on one seed have the same weights"


def check_speed(copies: int, mode: str | None, device: str, seconds: float) -> str:
    env = TensorCartPole(copies, device)
    agent = zoo.make("ppo", env, device=device, horizon=16, epochs=2, minibatch=4 * copies, **UNSCORED)
    if mode:
        env.advance = torch.compile(advance, mode=mode)
        agent.policy.actor.compile(mode=mode)
    speed = steps_per_second(agent, seconds)
    return f"{speed:,.0f} steps/s; training return {agent.history.episode_return:.0f}"


def checks(device: str, seconds: float) -> dict[str, Callable[[], str]]:
    found: dict[str, Callable[[], str]] = {name: partial(check_agent, name, device, seconds) for name in agent_names()}
    for name in ("ppo", "dpi"):
        found[f"{name}, bfloat16"] = partial(check_agent, name, device, seconds, precision="bfloat16")
    found["repeatable"] = partial(check_repeatable, device)
    for label, mode in COMPILE_MODES.items():
        if label != "CUDA graphs" or device.startswith("cuda"):
            for copies in COPIES:
                found[f"{copies:,} copies, {label}"] = partial(check_speed, copies, mode, device, seconds)
    return found


def _report(check: Callable[[], str], pipe: Connection) -> None:
    try:
        pipe.send(check())
    except Exception as error:
        traceback.print_exc()
        pipe.send(f"FAILED: {first_line(error)}")


def outcome(check: Callable[[], str], seconds: float) -> str:
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(check, writer))
    process.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(seconds) else f"FAILED: no result in {seconds:.0f} s"
    except EOFError:
        return "FAILED: the process died"
    finally:
        kill_descendants(process.pid)
        process.kill()
        process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, mps, or cpu to try the script itself")
    parser.add_argument("--seconds", type=float, default=4, help="how long each speed is timed")
    parser.add_argument("--only", default="", help="run the checks whose names hold this text")
    arguments = parser.parse_args()
    try:
        resolve_device(arguments.device)
    except zoo.UsageError as error:
        parser.error(str(error))
    deadline = time.monotonic() + TOTAL_SECONDS
    rows = []
    for name, check in checks(arguments.device, arguments.seconds).items():
        if arguments.only in name:
            left = min(CHECK_SECONDS, deadline - time.monotonic())
            rows.append((name, outcome(check, left) if left > 0 else "FAILED: no time was left"))
            print(*rows[-1], sep=": ", file=sys.stderr)
    print(table((f"On {arguments.device}, with torch {torch.__version__}", "Result"), rows))
    sys.exit(any(result.startswith("FAILED") for _, result in rows))


if __name__ == "__main__":
    main()
