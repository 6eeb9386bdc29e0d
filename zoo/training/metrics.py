"""A cycle's line in metrics.jsonl, and a run's facts in results.json."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from zoo.base.machine import hardware
from zoo.collect.rollout import Episode
from zoo.evaluation.scores import mean_info
from zoo.training.state import Figure, History, RunState

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

RECENT_EPISODES = 40
MOST_RECENT_EPISODES = 1000


def record_episodes(state: RunState, episodes: Sequence[Episode]) -> None:
    """Add a cycle's finished episodes to the training return and the learning curve."""
    history = state.history
    history.episodes += len(episodes)
    kept = max(RECENT_EPISODES, min(len(episodes), MOST_RECENT_EPISODES))
    history.recent_returns = (history.recent_returns + [episode.reward for episode in episodes])[-kept:]
    if (recent := history.episode_return) is not None:
        history.lowest_return = recent if history.lowest_return is None else min(recent, history.lowest_return)
        state.curve.add([history.steps, history.seconds, recent])


def episode_metrics(history: History, episodes: Sequence[Episode], info_keys: Sequence[str]) -> dict[str, Any]:
    info = mean_info(episodes) if info_keys else {}
    return {
        "step": history.steps,
        "seconds": round(history.seconds, 3),
        "episode_return": history.episode_return,
        "episode_length": sum(episode.length for episode in episodes) / len(episodes) if episodes else None,
        "episodes": history.episodes,
        **{f"info/{key}": info[key] for key in info_keys if key in info},
    }


def speed_metrics(steps: int, seconds: float, collecting: Mapping[str, float]) -> dict[str, float]:
    """`collecting` is the collector's share of the cycle's `seconds`."""
    return {
        "steps_per_second": round(steps / seconds, 1),
        "env_seconds": round(collecting["env"], 5),
        "inference_seconds": round(collecting["inference"], 5),
        "update_seconds": round(seconds - sum(collecting.values()), 5),
    }


def run_facts(agent: "AnyAgent", backend: str) -> dict[str, Any]:
    history = agent.run_state.history
    figures = agent.figures()
    if points := agent.run_state.ratings.points:
        figures = [*figures, Figure("Rating in self-play", "steps", "Elo above random play", ["rating"], points)]
    return {
        "steps": history.steps,
        "best_step": history.steps if history.best_step is None else history.best_step,
        "seconds": round(history.seconds, 2),
        "total_steps": history.total,
        "stretches": history.stretches,
        "minutes": history.minutes,
        "stop_at": history.stop_at,
        "origin": agent.origin,
        "choice": history.choice,
        "backend": backend,
        "device": agent.team.device.type,
        "processes": agent.team.size,
        "hardware": hardware(),
        "curve": agent.run_state.curve.points,
        "figures": [figure._asdict() for figure in figures],
    }
