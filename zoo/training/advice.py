"""What to say of a run that has learned nothing, or has not logged what it was asked to."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from zoo.base.text import number
from zoo.errors import quoted, tell
from zoo.training.callbacks import Cycle
from zoo.training.goal import is_piece

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

FEWEST_POINTS = 10
"""With a shorter learning curve, it is too early to say."""


def _has_gained(returns: Sequence[float], recent: Sequence[float], results: Mapping[str, Any]) -> bool:
    """Whether the end of the curve, or the greedy score, is three standard errors above the curve's start."""
    fifth = len(returns) // 5
    start = min(returns[0], statistics.fmean(returns[:fifth]))
    end = statistics.fmean(returns[-fifth:])
    error = statistics.pstdev(recent) / math.sqrt(len(recent))
    if end > start + 3 * error:
        return True
    if "mean_reward" not in results:
        return False
    score_error = results["std_reward"] / math.sqrt(results["episodes"])
    return results["mean_reward"] > start + 3 * math.hypot(error, score_error)


def _broken_limits(costs: Mapping[str, Mapping[str, float]], is_unconfirmed: bool) -> str:
    """Weights that met a limit on many episodes may pass it on the score's fewer ones by chance."""
    return "; ".join(
        f"{name} is {number(cost['mean'] - cost['limit'])} over its limit of {cost['limit']:g}"
        for name, cost in costs.items()
        if cost["mean"] - cost["limit"]
        > (0 if is_unconfirmed else 2 * cost["standard_error"]) + 1e-9 * abs(cost["limit"])
    )


def advice_on(agent: "AnyAgent") -> str | None:
    history = agent.run_state.history
    returns = [point[2] for point in agent.run_state.curve.points]
    score = agent.results.get("mean_reward")
    explore = "" if history.choice else "the agent auto, "
    if agent.settings.score_episodes and score is None:
        return "No episode could be scored in the time. `zoo eval` scores the model."
    if broken := _broken_limits(agent.results.get("costs", {}), is_unconfirmed=history.best_excess > 0):
        return (
            f"No weights of this run met the limits. The nearest are kept: {broken}. Try more steps, or see with a "
            "rule whether the limits can be met at all."
        )
    if is_piece(history) and history.steps < agent.settings.steps:  # A loop of calls is not over yet.
        return None
    if agent.spaces.seats > 1 and any(history.recent_returns) and not any(returns):
        return "The players' rewards cancel out, so their mean says nothing. For two players, set self_play=true."
    if not returns and history.cycles >= FEWEST_POINTS:
        return "No training episode ended. Try more steps, fewer num_envs, or a lower episode_limit."
    if returns and not any(returns) and not score:
        return (
            f"This run saw no reward in {history.episodes:,} episodes, so it had nothing to learn from. Try {explore}"
            "more steps, or a reward for getting closer to the goal. `zoo check ENV` shows what random play earns."
        )
    if (
        agent.origin
        or agent.task.limits
        or agent.opponents.get("promotions")  # They have grown stronger with it.
        or len(returns) < FEWEST_POINTS
        or _has_gained(returns, history.recent_returns, agent.results)
    ):
        return None
    return (
        f"This run shows no gain: its return went from {number(returns[0])} to {number(returns[-1])}. Try more steps, "
        f"{explore}frame_stack if one observation does not tell all, or `zoo tune`. `zoo check ENV` looks for faults."
    )


class InfoWatch:
    """A callback that reports the `log_info` keys that no episode gave. It waits for the end, as some are rare."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.missing = list(keys)
        self.has_seen_episodes = False

    def __enter__(self) -> Self:
        return self

    def __call__(self, cycle: Cycle) -> None:
        self.missing = [key for key in self.missing if f"info/{key}" not in cycle.metrics]
        self.has_seen_episodes |= cycle.metrics["episode_length"] is not None

    def __exit__(self, *exception: object) -> None:
        if self.missing and self.has_seen_episodes:
            tell(
                f"log_info: {', '.join(map(quoted, self.missing))} never appeared as a number in an episode's last "
                "info, so nothing was logged. `zoo eval` shows the keys that do."
            )
