"""The work that a tool cannot avoid, for speed.py's `tools`. It does not import policy-zoo."""

import os
import time

from clock import serve


def lander(steps: int, renders: bool) -> dict[str, float]:
    """On one core, flown by Gymnasium's heuristic, whose own time is not counted."""
    os.environ["SDL_VIDEODRIVER"] = "dummy"
    import gymnasium
    from gymnasium.envs.box2d.lunar_lander import heuristic

    env = gymnasium.make("LunarLander-v3", render_mode="rgb_array" if renders else None)
    observation, _ = env.reset(seed=0)
    seconds = 0.0
    for _ in range(steps):
        action = heuristic(env, observation)
        started = time.perf_counter()
        observation, _, terminated, truncated, _ = env.step(action)
        if renders:
            env.render()
        if terminated or truncated:
            observation, _ = env.reset()
        seconds += time.perf_counter() - started
    return {"call_seconds": seconds}


def read_dataset(dataset: str) -> dict[str, float]:
    import minari

    started = time.perf_counter()
    list(minari.MinariDataset(f"{dataset}/data"))
    return {"call_seconds": time.perf_counter() - started}


def read_log(run: str) -> dict[str, float]:
    started = time.perf_counter()
    with open(f"{run}/metrics.jsonl", "rb") as file:
        for _ in file:
            pass
    return {"call_seconds": time.perf_counter() - started}


if __name__ == "__main__":
    serve(lander, read_dataset, read_log)
