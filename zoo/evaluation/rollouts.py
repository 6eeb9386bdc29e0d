"""Playing the episodes of an evaluation, and keeping every step of them."""

from contextlib import closing
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import torch

from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout, successors
from zoo.collect.trajectory import Trajectory, stacked
from zoo.envs.backends.choose import open_batch
from zoo.envs.privacy import AnyWords
from zoo.envs.trust import may_be_saved
from zoo.errors import UsageError
from zoo.evaluation.episodes import open_evaluation_batch, task_as_played
from zoo.evaluation.scores import acting_as, play, running, seed_range, seed_torch
from zoo.evaluation.tapes import Tape, TapedTask
from zoo.models.model import Model
from zoo.policy import JOB, Tensors
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.leaves import assemble
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces


def _savable_spec(model: Model[Any, Any], env: Any) -> Any:
    """None unless `gymnasium.make` could rebuild the environment from JSON that holds nothing private."""
    spec = getattr(env, "spec", None)
    if spec is None or any(wrapper.kwargs is None for wrapper in spec.additional_wrappers):
        return None
    arguments = [*spec.kwargs.items(), *(item for one in spec.additional_wrappers for item in one.kwargs.items())]
    words = AnyWords() if model.task.is_trusted else model.task.known_words()
    if not all(may_be_saved(key, value, words) for key, value in arguments):
        return None
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec


def _play_on_tape(model: Model[Any, Any], seeds: range, deterministic: bool) -> tuple[list[Tape], Any]:
    parts = {field.name: getattr(model.task, field.name) for field in fields(model.task)}
    task = TapedTask(**parts, is_masked=model.survey.spaces.masked)
    with closing(open_evaluation_batch(model, len(seeds), task, workers=1)) as batch:
        play(model, batch, seeds, deterministic)
        spec = _savable_spec(model, batch.drawn_env().env)
    # An episode that was long in ending may have been played again.
    latest = {
        (tape.seed, tape.infos[0]["agent"] if model.spaces.seats > 1 else None): tape
        for tape in task.tapes
        if tape.actions
    }
    return sorted(latest.values(), key=lambda tape: tape.seed), spec


def _see(tape: Tape, spaces: Spaces, inputs: Tensors, place: tuple[int, int], info: Any) -> None:
    parts = (
        inputs[leaf.key][place].cpu().numpy() + (0 if leaf.offset is None else leaf.offset)
        for leaf in spaces.observation_leaves
    )
    mask = inputs[MASK][place].cpu().numpy() if MASK in inputs else None
    tape.see(assemble(spaces.observation, parts), info, mask)


def _tapes_from(rollout: Rollout, spaces: Spaces, seeds: range) -> list[Tape]:
    decoder = ActionDecoder(spaces)
    following = {key: successors(rollout.inputs[key], rollout.finals[key], rollout.ended) for key in spaces.layout()}
    tapes = []
    for episode in sorted(rollout.episodes, key=lambda episode: episode.job):
        row = episode.row
        is_its_step = rollout.valid[:, row] & (rollout.inputs[JOB][:-1, row] == episode.job)
        steps = torch.nonzero(is_its_step)[: episode.length, 0].tolist()
        tape = Tape(seeds[episode.job])
        _see(tape, spaces, rollout.inputs, (steps[0], row), {})
        actions = decoder.each(rollout.actions[steps, row].cpu().numpy())
        for step, action in zip(steps, actions, strict=True):
            tape.step(action, rollout.rewards[step, row].cpu().numpy(), rollout.terminated[step, row])
            _see(tape, spaces, following, (step, row), episode.info if step == steps[-1] else {})
        tapes.append(tape)
    return tapes


def _play_vector(model: Model[Any, Any], seeds: range, deterministic: bool) -> list[Tape]:
    """A vector environment has many ways to reset, so its episodes are read from what the collector made of them."""
    spaces = model.survey.spaces
    if any(leaf.is_sentence for leaf in spaces.observation_leaves):
        raise UsageError("Episodes with text cannot be kept from a vector environment. Give a single one.")
    with closing(open_batch(task_as_played(model, seeds[0], deterministic), model.survey, 0, "vector")) as batch:
        seed_torch(seeds[0], model.policy.device)
        actor = partial(model.policy, deterministic=deterministic)
        rollout = Collector(batch, model.policy).collect_episodes(actor, seeds)
    return _tapes_from(rollout, spaces, seeds)


def _trajectory(tape: Tape, spaces: Spaces, env_spec: Any) -> Trajectory:
    steps = len(tape.actions)
    rewards = np.stack([np.ravel(reward) for reward in tape.rewards]).astype(np.float64)
    is_last = np.arange(steps) == steps - 1
    return Trajectory(
        observations=stacked(spaces.observation, tape.observations),
        actions=stacked(spaces.action, tape.actions),
        rewards=rewards[:, 0] if spaces.reward_size == 1 else rewards,
        terminations=is_last & tape.terminated,
        truncations=is_last & (not tape.terminated),
        infos=tape.infos,
        observation_space=spaces.observation,
        action_space=spaces.action,
        seed=tape.seed,
        env_spec=env_spec,
    )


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
    deterministic = model.is_greedy(deterministic)
    with running(model), acting_as(model, member):
        if model.task.source.is_vector:
            tapes, env_spec = _play_vector(model, seeds, deterministic), None
        else:
            tapes, env_spec = _play_on_tape(model, seeds, deterministic)
    return [_trajectory(tape, model.survey.spaces, env_spec) for tape in tapes]
