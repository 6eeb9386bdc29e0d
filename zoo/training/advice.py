"""What to say of a run that has learned nothing."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from zoo.base.text import number
from zoo.training.trainable import Trainable

FEWEST_POINTS = 10
"""With a shorter learning curve, it is too early to say."""


def _has_gained(returns: Sequence[float], recent: Sequence[float], score: float | None) -> bool:
    """Whether the end of the curve, or the greedy score, is clearly above the curve's start."""
    fifth = len(returns) // 5
    start = min(returns[0], statistics.fmean(returns[:fifth]))
    end = statistics.fmean(returns[-fifth:])
    noise = 3 * statistics.pstdev(recent) / math.sqrt(len(recent))
    return max(end, end if score is None else score) > start + noise


def advice_on(agent: Trainable[Any, Any]) -> str | None:
    history = agent.run_state.history
    returns = [point[2] for point in agent.run_state.curve.points]
    score = agent.results.get("mean_reward")
    explore = "a higher curiosity, " if "curiosity" in vars(agent.settings) else ""
    if not returns and history.cycles >= FEWEST_POINTS:
        return "No training episode ended. Try more steps, fewer num_envs, or a lower episode_limit."
    if returns and not any(returns) and not score:
        return (
            f"This run saw no reward in {history.episodes:,} episodes, so it had nothing to learn from. Try {explore}"
            "more steps, or a reward for getting closer to the goal. `zoo check ENV` shows what random play earns."
        )
    if agent.origin or len(returns) < FEWEST_POINTS or _has_gained(returns, history.recent_returns, score):
        return None
    return (
        f"This run shows no gain: its return went from {number(returns[0])} to {number(returns[-1])}. Try more steps, "
        f"{explore}frame_stack if one observation does not tell all, or `zoo tune`. `zoo check ENV` looks for faults."
    )
