"""Our side of speed.py's `agents`. It runs on the last release too, so it keeps to the public interface."""

from typing import Any

from clock import SteadyRate, microseconds, serve

import zoo

ENDLESS = {"steps": 10_000_000, "evaluations": 0, "score_episodes": 0}


def rate(agent: str, env: str, settings: dict[str, Any], seconds: float) -> dict[str, Any]:
    learner = zoo.make(agent, env, seed=1, device="cpu", **settings | ENDLESS)
    clock = SteadyRate(seconds, getattr(learner.settings, "warmup", 0))
    simulating = []

    def tick(cycle: Any) -> None:
        if "learning" not in getattr(learner, "acceleration", ["learning"]):  # It has yet to be recorded.
            return
        if clock.is_warm:
            simulating.append(cycle.metrics["env_seconds"])
        if not clock.tick(cycle.metrics["step"]):
            cycle.stop()

    learner.train(callback=tick)
    steps = clock.ticks[-1][1] - clock.ticks[0][1]
    return {"rate": clock.rate, "simulator_rate": steps / sum(simulating), "settings": learner.settings.to_json()}


def act(agent: str, env: str) -> float:
    import gymnasium

    model = zoo.make(agent, env, device="cpu")
    observation, _ = gymnasium.make(env).reset(seed=0)
    return microseconds(lambda: model.act(observation))


if __name__ == "__main__":
    serve(rate, act)
