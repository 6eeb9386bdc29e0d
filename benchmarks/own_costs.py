"""What a slow Python environment and a filling replay buffer cost. Rewrites two tables in docs/speed.md."""

import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

import zoo
from harness import publish, table
from zoo.base.machine import cores
from zoo.training.checkpoint import save_state

PAGE = "docs/speed.md"
UNSCORED = {"evaluations": 0, "score_episodes": 0}
STEP_SECONDS = 1e-3


class SlowPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        until = time.process_time() + STEP_SECONDS
        result = super().step(action)
        while time.process_time() < until:
            pass
        return result


def slow_environment() -> None:
    gymnasium.register("SlowPole-v0", SlowPole)
    rows = []
    for form, env in {"An id": "SlowPole-v0", "A class": SlowPole, "A function": lambda: SlowPole()}.items():
        rates: list[float] = []
        agent = zoo.make("epo", env, **UNSCORED)
        agent.train(20_000, callback=lambda cycle, rates=rates: rates.append(cycle.metrics["steps_per_second"]))
        rows.append((form, f"{median(rates):,.0f}", f"{median(rates) * STEP_SECONDS / cores():.0%}"))
    publish(PAGE, "slow", table(("Given as", "Steps/s", "Of what all cores could step"), rows))


def replay_costs(steps: int) -> tuple[str, ...]:
    """The buffer is filled without learning, and then runs as usual."""
    agent = zoo.make("dqn", "CartPole-v1", num_envs=64, horizon=512, updates_per_step=1e-6, **UNSCORED)
    agent.train(steps)
    agent.settings = agent.settings.layered(agent.settings.to_json(), {"horizon": 2, "updates_per_step": 0.125})
    cycles, saves, peaks = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        save_state(agent, Path(folder))
        for _ in range(9):
            agent.train(1280, callback=lambda cycle: cycles.append(1e6 / cycle.metrics["steps_per_second"]))
            tracemalloc.start()
            started = time.perf_counter()
            save_state(agent, Path(folder))
            saves.append(1000 * (time.perf_counter() - started))
            peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
            tracemalloc.stop()
    held = agent.replay.bytes_after(steps) / 2**20
    return f"{steps:,} steps, {held:.0f} MB", f"{median(cycles):.0f}", f"{median(saves):.0f}", f"{max(peaks):.1f}"


if __name__ == "__main__":
    slow_environment()
    header = ("In the buffer", "Microseconds a step", "Milliseconds a checkpoint", "MB that Python allocates for it")
    publish(PAGE, "replay", table(header, [replay_costs(steps) for steps in (90_000, 900_000)]))
