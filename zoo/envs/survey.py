"""A first look at a task: its spaces as a policy will read them, what a step costs, and what the user should know."""

import time
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from zoo.envs.backends.batch import GET_STATE, SET_STATE
from zoo.envs.objects import blaming_environment, innermost, is_named, layers, own_wrappers
from zoo.envs.randomness import seed_forgotten_generators, seeded_globals
from zoo.envs.task import Task
from zoo.envs.trial import TRIAL_STEPS, Trial, play_trial
from zoo.envs.vectors import mask_getter, require_separate_copies, reset_vector, vector_spaces
from zoo.envs.wrappers.misleading import recording_simulator, reward_warning, state_warning, statistics_warning
from zoo.envs.wrappers.multiagent import ParallelGame, TwoPlayerGame
from zoo.errors import UsageError, quoted, tell
from zoo.settings import Settings
from zoo.spaces.actions import legal_action
from zoo.spaces.leaves import assemble
from zoo.spaces.masks import bit_count, flat_mask, without_mask
from zoo.spaces.readings import with_readings
from zoo.spaces.spaces import Spaces


class Survey(NamedTuple):
    spaces: Spaces
    step_seconds: float = 0.0
    has_opponent: bool = False
    """Whether it is a two-player game, seen by one player."""
    uses_global_random: bool = False
    warnings: tuple[str, ...] = ()
    wrappers: tuple[str, ...] = ()
    """The classes of the user's wrappers, however they were put on."""
    keeps_state: bool = False
    """Whether it has state of its own for checkpoints to keep."""


def survey(task: Task, settings: Settings) -> Survey:
    """Play a few steps, since masks, the reward's shape and the range of values show only in play."""
    task = task.for_training()
    with blaming_environment():
        if task.source.is_vector:
            return _survey_vector(task, settings)
        with seeded_globals(0):
            env = task.make()
        if task.one_copy:
            task.source.hold().last_user = None
        with closing(env), seeded_globals(0) as were_globals_used:
            found = (_survey_game if isinstance(env, ParallelGame) else _survey_single)(env, task, settings)
            parts = [env.env.unwrapped] if isinstance(env, ParallelGame) else [*layers(env), innermost(env)]
            found = found._replace(keeps_state=_keeps_state(parts))
            return found._replace(uses_global_random=were_globals_used(), wrappers=_wrapper_names(env, task))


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


def _as_seen(spaces: Spaces, trial: Trial, task: Task, settings: Settings) -> Spaces:
    """The spaces with what a trial showed of masks and values."""
    spaces.stack(trial.observations)  # Refuses an observation that does not fit.
    spaces = with_readings(spaces, trial.observations, trusts_space=task.is_trusted or task.pixels)
    if not (trial.masks and settings.masks):
        return spaces
    masks_bits = len(spaces.read_mask(trial.masks[0])) > spaces.mask_size
    flat = [flat_mask(mask, spaces.action) for mask in trial.masks]
    has_one_entry_a_bit = masks_bits and len(flat[0]) == spaces.mask_size + bit_count(spaces.action_leaves)
    if has_one_entry_a_bit and flat[0].dtype != bool and not any((mask == 2).any() for mask in flat):
        raise UsageError(
            "A mask of 0s and 1s on MultiBinary actions is ambiguous. Give booleans that say which bits may be set, "
            "or follow Gymnasium, where 0 and 1 force a bit and 2 leaves it free."
        )
    return replace(spaces, masked=True, masks_bits=masks_bits)


def _survey_single(env: Any, task: Task, settings: Settings) -> Survey:
    spaces = Spaces(env.observation_space, env.action_space)  # Refuses an unsupported space before playing.
    if not task.is_trusted:
        seed_forgotten_generators(env, 0)
    with recording_simulator(env) as beneath:
        # A wrapper may change only an episode's last reward.
        trial = play_trial(env, whole_episode=not task.is_trusted and bool(own_wrappers(env)))
    for reward in trial.rewards:
        if np.asarray(reward).dtype.kind not in "biuf":
            raise UsageError(f"The environment's step gave the reward {quoted(reward)}, which is not a number.")
    spaces = replace(spaces, reward_size=_reward_size(env, trial.rewards[0]))
    notes = []
    if not task.is_trusted:
        notes = [
            statistics_warning(env),
            reward_warning(env, trial.rewards, beneath.rewards),
            state_warning(env, trial, beneath),
        ]
    return Survey(
        _as_seen(spaces, trial, task, settings),
        step_seconds=float(np.median(trial.seconds)),
        has_opponent=isinstance(env.unwrapped, TwoPlayerGame),
        warnings=tuple(filter(None, notes)),
    )


def _state_space(game: Any) -> Any:
    """A PettingZoo environment may declare a state space and still not implement `state`."""
    space = getattr(game, "state_space", None)
    try:
        if space is not None:
            game.state()
    except NotImplementedError:
        return None
    return space


def _survey_game(env: ParallelGame, task: Task, settings: Settings) -> Survey:
    trial = Trial()
    moves = {}
    rng = np.random.default_rng(0)
    observations, infos = env.env.reset(seed=0)
    for name, given in observations.items():
        observation, mask = without_mask(given, infos.get(name, {}))
        trial.see(observation, mask)
        moves[name] = legal_action(env.action_space, mask, rng)
    state = _state_space(env.env)
    started = time.perf_counter()
    rewards = env.env.step(moves)[1]
    seconds = time.perf_counter() - started
    reward_size = int(np.size(next(iter(rewards.values()))))
    spaces = Spaces(env.observation_space, env.action_space, state=state, reward_size=reward_size, seats=len(env.names))
    return Survey(_as_seen(spaces, trial, task, settings), seconds)


def _on_host(value: Any) -> Any:
    if not hasattr(value, "cpu"):
        return value
    is_16_bit_float = value.is_floating_point() and value.element_size() == 2  # NumPy has no bfloat16.
    return (value.float() if is_16_bit_float else value).detach().cpu().numpy()


def _survey_vector(task: Task, settings: Settings) -> Survey:
    env, give_back = task.make_vector()
    try:
        task.source.hold().last_user = None
        require_separate_copies(env)
        spaces = Spaces(*vector_spaces(env), reward_size=_reward_size(env))
        with seeded_globals(0):
            observations, info = reset_vector(env, 0)
        get_masks = mask_getter(env, observations, info)
        masks = get_masks(observations, info) if get_masks else None
        trial = Trial()
        columns = [_on_host(leaf.pick(observations)) for leaf in spaces.observation_leaves]
        for row in range(min(TRIAL_STEPS, innermost(env).num_envs)):
            observation = assemble(spaces.observation, (column[row] for column in columns))
            trial.see(observation, None if masks is None else _on_host(masks[row]))
        notes = (statistics_warning(env), reward_warning(env))
        found = Survey(_as_seen(spaces, trial, task, settings), warnings=tuple(filter(None, notes)))
        return found._replace(keeps_state=_keeps_state([innermost(env)]))
    finally:
        give_back()
