"""Finds a task's spec by probing a copy of it."""

import time
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from zoo.envs.backends.batch import GET_STATE, SET_STATE
from zoo.envs.identity import identity_of
from zoo.envs.names import with_known_names, with_names_of
from zoo.envs.objects import blaming_environment, has_time_limit, innermost, is_named, layers, own_wrappers
from zoo.envs.opened_files import OpenedFiles
from zoo.envs.probe import LONGEST_PROBE, PROBE_STEPS, Act, Probe, run_game_probe, run_probe
from zoo.envs.randomness import seed_forgotten_generators, seeded_globals
from zoo.envs.spec import EnvironmentSpec
from zoo.envs.task import Task
from zoo.envs.vectors import mask_getter, require_separate_copies, reset_vector, vector_spaces
from zoo.envs.wrappers.misleading import (
    recording_simulator,
    reward_warning,
    state_warning,
    statistics_warning,
)
from zoo.envs.wrappers.multiagent import ParallelGame, TwoPlayerGame
from zoo.errors import UsageError, tell
from zoo.settings import EncodingSettings, Settings
from zoo.spaces.arrays import as_rows
from zoo.spaces.leaves import assemble
from zoo.spaces.masks import bit_count, flat_mask
from zoo.spaces.readings import with_readings
from zoo.spaces.spaces import Spaces
from zoo.spaces.structure import Played, needs_long_probe, with_list_rows, with_structure


def infer_spec(task: Task, settings: Settings, act: Act | None = None, steps: int = PROBE_STEPS) -> EnvironmentSpec:
    """Play a few steps, since masks, the reward's shape and the range of values show only in play.

    Without `act` the actions are random. A real device must get none of those, so it may only be reset.
    """
    task = task.for_training()
    unplayed = task.contents()
    opened = OpenedFiles()
    with blaming_environment(), nullcontext() if task.is_trusted else opened.watching():
        try:
            env_spec = (
                _spec_of_vector(task, settings) if task.source.is_vector else _spec_of_copy(task, settings, act, steps)
            )
        except ValueError as error:
            if task.source.is_old_style is not False or "expected 5, got 4" not in str(error):
                raise
            task.source.is_old_style = True  # A wrapper met a `step` that was never ported.
            env_spec = _spec_of_copy(task, settings, act, steps)
    caches = task.contents().differences(unplayed) - env_spec.shared_variables
    return env_spec._replace(caches=caches, identity=identity_of(task, unplayed, env_spec.shared_variables, opened))


def infer_spec_without_steps(task: Task, settings: Settings, trained: Spaces | None = None) -> EnvironmentSpec:
    """It only resets. For what only steps could show, it takes the word of a model's `trained` spaces."""
    env_spec = infer_spec(task, settings, steps=0)
    if trained is None or task.source.is_vector:
        return env_spec
    spaces = replace(env_spec.spaces, reward_size=trained.reward_size, small_bytes=trained.small_bytes)
    return env_spec._replace(spaces=spaces)


def _spec_of_copy(task: Task, settings: Settings, act: Act | None, steps: int) -> EnvironmentSpec:
    started = time.perf_counter()
    with seeded_globals(0):
        env = task.make()
    making_seconds = time.perf_counter() - started
    if task.one_copy:
        task.source.hold().last_user = None
    with closing(env):
        env_spec = (_spec_of_game if isinstance(env, ParallelGame) else _spec_of_single)(
            env, task, settings, act, steps
        )
        parts = [env.env.unwrapped] if isinstance(env, ParallelGame) else [*layers(env), innermost(env)]
        return env_spec._replace(
            keeps_state=_keeps_state(parts),
            wrappers=_wrapper_names(env, task),
            start_seconds=making_seconds + env_spec.start_seconds,
        )


def _keeps_state(parts: list[Any]) -> bool:
    can_get, can_set = (any(hasattr(part, name) for part in parts) for name in (GET_STATE, SET_STATE))
    if can_get != can_set:
        tell(f"The environment has only one of {GET_STATE} and {SET_STATE}, so checkpoints do not keep its state.")
    return can_get and can_set


def _wrapper_names(env: Any, task: Task) -> tuple[str, ...]:
    """Only those that change what a policy sees or does matter to a saved model."""
    changing = [layer for layer in own_wrappers(env) if is_named(layer, "ObservationWrapper", "ActionWrapper")]
    return () if task.is_trusted else tuple(type(layer).__name__ for layer in changing)


def _reward_size(env: Any, reward: Any = 0.0) -> int:
    simulator = innermost(env)
    space = getattr(simulator, "single_reward_space", getattr(simulator, "reward_space", None))
    return int(np.prod(space.shape)) if space is not None else int(np.size(reward))


def _as_seen(spaces: Spaces, probe: Probe, task: Task, settings: Settings) -> Spaces:
    """The spaces with what a probe showed of masks and values."""
    spaces = with_list_rows(spaces, probe.observations, settings.max_rows)
    spaces.stack(probe.observations)  # Refuses an observation that does not fit.
    spaces = with_readings(spaces, probe.observations, trusts_space=task.is_trusted or task.pixels)
    return _with_structure(_with_masks(spaces, probe, settings), probe, settings)


def _with_structure(spaces: Spaces, probe: Probe, settings: Settings) -> Spaces:
    """As far as the agent's networks can use it. Stacked frames are in order, and pixels are a picture."""
    if not isinstance(settings, EncodingSettings) or settings.frame_stack > 1 or settings.pixels:
        return spaces
    played = Played(probe.observations, probe.masks if spaces.masked else [], probe.actions, probe.rewards)
    spaces = with_structure(spaces, played, settings.structure, settings.row_actions)
    if spaces.has_continuous_actions and not settings.has_outputs_for_rows:
        return replace(spaces, row_sets=tuple(one for one in spaces.row_sets if one != spaces.pointed_set))
    return spaces


def _with_masks(spaces: Spaces, probe: Probe, settings: Settings) -> Spaces:
    if not (probe.masks and settings.masks):
        return spaces
    masks_bits = len(spaces.read_mask(probe.masks[0])) > spaces.mask_size
    flat = [flat_mask(mask, spaces.action) for mask in probe.masks]
    has_one_entry_a_bit = masks_bits and len(flat[0]) == spaces.mask_size + bit_count(spaces.action_leaves)
    if has_one_entry_a_bit and flat[0].dtype != bool and not any((mask == 2).any() for mask in flat):
        raise UsageError(
            "A mask of 0s and 1s on MultiBinary actions is ambiguous. Give booleans that say which bits may be set, "
            "or follow Gymnasium, where 0 and 1 force a bit and 2 leaves it free."
        )
    return replace(spaces, masked=True, masks_bits=masks_bits)


class _Played(NamedTuple):
    shown: Probe
    beneath: Probe
    """What the simulator gave beneath the user's wrappers."""
    uses_global_random: bool


def _play(env: Any, task: Task, act: Act | None, steps: int, whole_episode: bool = False) -> _Played:
    with seeded_globals(0) as were_globals_used, recording_simulator(env) as beneath:
        if not task.is_trusted:
            seed_forgotten_generators(env, 0)
        return _Played(run_probe(env, act, steps, whole_episode), beneath, were_globals_used())


def _spec_of_single(env: Any, task: Task, settings: Settings, act: Act | None, steps: int) -> EnvironmentSpec:
    spaces = Spaces(env.observation_space, env.action_space)  # Refuses an unsupported space before playing.
    first_steps = LONGEST_PROBE if steps and needs_long_probe(spaces) else steps
    # A wrapper may change only an episode's last reward.
    first = _play(env, task, act, first_steps, whole_episode=not task.is_trusted and bool(own_wrappers(env)))
    probe = first.shown
    spaces = replace(spaces, reward_size=_reward_size(env, *probe.rewards[:1]))
    spaces = with_known_names(with_names_of(env, spaces), task.id if task.is_trusted else None)
    env_spec = EnvironmentSpec(
        _as_seen(spaces, probe, task, settings),
        step_seconds=probe.step_seconds,
        start_seconds=probe.reset_seconds[0],
        busy_share=probe.busy_share,
        has_opponent=isinstance(env.unwrapped, TwoPlayerGame),
        uses_global_random=first.uses_global_random,
        has_time_limit=has_time_limit(env),
        longest_episode=probe.longest_episode,
    )
    if task.is_trusted:
        return env_spec
    notes = [statistics_warning(env), reward_warning(env, probe.rewards, first.beneath.rewards)]
    if steps:
        played_once = task.contents()
        second = _play(env, task, act, steps)
        notes.append(state_warning(env, [probe, second.shown], [first.beneath, second.beneath]))
        env_spec = env_spec._replace(is_repeatable=second.shown.is_like(probe))
        if not task.one_copy:
            with seeded_globals(0):
                task.make().close()
            env_spec = env_spec._replace(shared_variables=task.contents().differences(played_once))
    return env_spec._replace(warnings=tuple(filter(None, notes)))


def _state_space(game: Any) -> Any:
    """A PettingZoo environment may declare a state space and still not implement `state`."""
    space = getattr(game, "state_space", None)
    try:
        if space is not None:
            game.state()
    except NotImplementedError:
        return None
    return space


def _spec_of_game(env: ParallelGame, task: Task, settings: Settings, act: Act | None, steps: int) -> EnvironmentSpec:
    with seeded_globals(0) as were_globals_used:
        probe = run_game_probe(env, act, LONGEST_PROBE if steps else 0)
        uses_global_random = were_globals_used()
    size = int(np.size(probe.rewards[0][0])) if probe.rewards else 1
    state = _state_space(env.env)
    spaces = Spaces(env.observation_space, env.action_space, state=state, reward_size=size, seats=len(env.names))
    paid = [rewards for rewards in probe.rewards if np.any(rewards)]
    return EnvironmentSpec(
        _as_seen(spaces, probe, task, settings),
        step_seconds=probe.step_seconds,
        start_seconds=probe.reset_seconds[0],
        uses_global_random=uses_global_random,
        is_zero_sum=len(env.names) == 2 and bool(paid) and not any(np.sum(rewards) for rewards in paid),
    )


def _spec_of_vector(task: Task, settings: Settings) -> EnvironmentSpec:
    env, give_back = task.make_vector()
    try:
        task.source.hold().last_user = None
        require_separate_copies(env)
        spaces = Spaces(*vector_spaces(env), reward_size=_reward_size(env))
        with seeded_globals(0):
            observations, info = reset_vector(env, 0)
        get_masks = mask_getter(env, observations, info)
        masks = get_masks(observations, info) if get_masks else None
        probe = Probe()
        columns = [leaf.column(observations) for leaf in spaces.observation_leaves]
        for row in range(min(PROBE_STEPS, innermost(env).num_envs)):
            observation = assemble(spaces.observation, (column[row] for column in columns))
            probe.see(observation, None if masks is None else as_rows(masks)[row])
        notes = (statistics_warning(env), reward_warning(env))
        env_spec = EnvironmentSpec(_as_seen(spaces, probe, task, settings), warnings=tuple(filter(None, notes)))
        return env_spec._replace(keeps_state=_keeps_state([innermost(env)]), has_time_limit=has_time_limit(env))
    finally:
        give_back()
