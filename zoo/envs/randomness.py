"""Seeding environments that draw from `random` or `np.random` instead of their own generator."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from zoo.envs.objects import innermost


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _global_state() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


@contextmanager
def seeded_globals(seed: int) -> Iterator[Callable[[], bool]]:
    """Seed both for a block, then give the user's own state back. Yields a test of whether either was used."""
    python_state, numpy_state = _global_state()
    seed_globals(seed)
    seeded = _global_state()
    try:
        yield lambda: not data_equivalence(_global_state(), seeded, exact=True)
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_forgotten_generators(env: Any, seed: int) -> None:
    """Those that `reset(seed=...)` leaves alone in a hasty environment. One that seeds them overrides this."""
    simulator = innermost(env)
    if isinstance(simulator, gymnasium.Env):
        simulator.np_random = np.random.default_rng(seed)
        for space in (simulator.observation_space, simulator.action_space):
            space.seed(seed)
