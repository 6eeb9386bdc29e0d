"""Playing the episodes of an evaluation, and keeping every step of them."""

from collections.abc import Container
from contextlib import closing
from dataclasses import replace
from typing import Any

from zoo.collect.trajectory import Trajectory
from zoo.envs.privacy import AnyWords
from zoo.envs.trust import may_be_saved
from zoo.evaluation.episodes import open_evaluation_batch
from zoo.evaluation.recorder import EpisodeRecorder
from zoo.evaluation.scores import acting_as, play, running, seed_range
from zoo.models.model import Model


def _savable_spec(env: Any, known_words: Container[str]) -> Any:
    """None unless `gymnasium.make` could rebuild the environment from JSON that holds nothing private."""
    spec = getattr(env, "spec", None)
    if spec is None or any(wrapper.kwargs is None for wrapper in spec.additional_wrappers):
        return None
    arguments = [*spec.kwargs.items(), *(item for one in spec.additional_wrappers for item in one.kwargs.items())]
    if not all(may_be_saved(key, value, known_words) for key, value in arguments):
        return None
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec


def rollouts(
    model: Model[Any, Any],
    episodes: int,
    *,
    seed: int | None = None,
    deterministic: bool | None = None,
    member: int | None = None,
) -> list[Trajectory]:
    """The very episodes that `evaluate` plays with these arguments. Each of several agents has its own."""
    seeds = seed_range(episodes, model.score_seed if seed is None else seed)
    words = AnyWords() if model.task.is_trusted else model.task.known_words()
    with running(model), acting_as(model, member), closing(open_evaluation_batch(model, episodes, workers=1)) as batch:
        env_spec = None if model.task.source.is_vector else _savable_spec(batch.first_env(), words)
        recorder = EpisodeRecorder(batch, model.env_spec.spaces, env_spec)
        play(model, batch, seeds, model.is_greedy(deterministic), [recorder])
    return [replace(episode, known_words=words) for episode in recorder.trajectories()]
