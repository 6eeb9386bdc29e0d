"""Learns from the logs of mediocre controllers on the suite's tasks, for docs/decisions.md.

python benchmarks/logs.py [--trials N] [NAME ...]
python benchmarks/logs.py --iql battery tank        d3rlpy's IQL on the first logs, which needs `pip install d3rlpy`
"""

import argparse
import json
import time
from collections.abc import Callable
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd

import zoo
from harness import WORK, publish, table
from suite import battery, stock, tank
from suite.task import FIRST_SEED, rule_returns
from suite.tasks import TASKS
from zoo.base.text import number

ROWS = 60_000
RANDOM_SHARE = 0.25
SCORED_EPISODES = 300
IQL_UPDATES = 10_000
CONTROLLERS: dict[str, Callable[[], Callable]] = {
    "stock": lambda: lambda observation: int(np.clip(50 - observation[1:].sum(), 0, stock.LARGEST_ORDER)),
    "battery": lambda: battery.price_thresholds(cheap=8.0, dear=45.0),
    "admission": lambda: lambda observation: 1,
    "tank": lambda: tank.pid(proportional=0.5, integral=0.0, derivative=0.0),
}
"""Each is badly tuned, and a share of its actions are random."""


def make_log(name: str, seed: int, random_share: float = RANDOM_SHARE, rows: int = ROWS) -> pd.DataFrame:
    env, rng = TASKS[name].make(), np.random.default_rng(seed)
    env.action_space.seed(seed)
    lines: list[list[Any]] = []
    while len(lines) < rows:
        episode, controller, is_over = len(lines), CONTROLLERS[name](), False
        observation, _ = env.reset(seed=1_000_000 * seed + episode)
        while not is_over:
            action = env.action_space.sample() if rng.random() < random_share else controller(observation)
            following, reward, terminated, truncated, _ = env.step(action)
            lines.append([episode, *observation.tolist(), np.asarray(action).item(), reward])
            observation, is_over = following, terminated or truncated
    return pd.DataFrame(
        lines, columns=["episode", *(f"x{index}" for index in range(len(observation))), "action", "reward"]
    )


def score(name: str, agent: Any) -> float:
    return zoo.evaluate(agent, SCORED_EPISODES, env=TASKS[name].env, seed=FIRST_SEED).mean_reward


def cloned(name: str, log: pd.DataFrame) -> Any:
    agent = zoo.make("ppo", TASKS[name].env, seed=1)
    shape = (-1, *agent.spaces.action.shape)
    agent.imitate(
        [
            {"observations": rows.filter(like="x").to_numpy(), "actions": rows["action"].to_numpy().reshape(shape)}
            for _, rows in log.groupby("episode")
        ],
        epochs=10,
    )
    return agent


def iql(name: str) -> str:
    """With its defaults and its scalers. It takes only continuous actions."""
    import d3rlpy
    from d3rlpy import preprocessing

    log = make_log(name, 1)
    is_last = (log["episode"] != log["episode"].shift(-1)).to_numpy()
    columns = (part.to_numpy(np.float32) for part in (log.filter(like="x"), log[["action"]], log["reward"]))
    dataset = d3rlpy.dataset.MDPDataset(*columns, np.zeros_like(is_last), is_last)
    d3rlpy.seed(1)
    learner = d3rlpy.algos.IQLConfig(
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(),
        reward_scaler=preprocessing.StandardRewardScaler(),
    ).create()
    started = time.process_time()
    learner.fit(dataset, IQL_UPDATES, show_progress=False, logger_adapter=d3rlpy.logging.NoopAdapterFactory())
    seconds = time.process_time() - started
    return f"{name}: {number(score(name, lambda seen: learner.predict(seen[None])[0]))} in {seconds:.0f} s"


def trial(name: str, seed: int) -> dict[str, float]:
    record = WORK / "logs" / f"{name}-{seed}.json"
    if not record.exists():
        log = make_log(name, seed)
        started = time.process_time()
        agent = zoo.learn(log, seed=seed)
        result = agent.results["log"] | {"seconds": time.process_time() - started, "score": score(name, agent)}
        result |= {"clone": score(name, cloned(name, log))} if seed == 1 else {}
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(result))
        print(name, seed, {key: round(value, 1) for key, value in result.items()}, flush=True)
    return json.loads(record.read_text())


def row(name: str, trials: int) -> list[str]:
    task = TASKS[name]
    results = [trial(name, seed) for seed in range(1, trials + 1)]
    best = fmean(rule_returns(task.make(), task.rule, range(FIRST_SEED, FIRST_SEED + SCORED_EPISODES)))
    logged, ours, seconds = (median(one[key] for one in results) for key in ("logged_return", "score", "seconds"))
    holds = sum(one["low"] <= one["score"] <= one["high"] for one in results)
    shows = sum(one["low"] > one["logged_return"] for one in results)
    learned = f"{number(ours)} ({number(min(one['score'] for one in results))})"
    scores = [
        number(logged),
        number(results[0]["clone"]),
        learned,
        number(best),
        f"{(ours - logged) / (best - logged):.0%}",
    ]
    return [name, *scores, f"{holds} of {trials}", f"{shows} of {trials}", f"{seconds:.0f} s"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CONTROLLERS))
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--iql", action="store_true")
    arguments = parser.parse_args()
    if arguments.iql:
        parser.exit(message="".join(f"{iql(name)}\n" for name in arguments.names))
    header = (
        "Task",
        "Log",
        "Clone",
        "Learned (worst)",
        "Best rule",
        "Of the way",
        "Interval holds",
        "Shows the gain",
        "Time",
    )
    publish("docs/decisions.md", "logs", table(header, [row(name, arguments.trials) for name in arguments.names]))
