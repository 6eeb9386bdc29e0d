"""The EnvPool back end: C++ copies of Gymnasium's simulators, for training only."""

import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from zoo.base import phases
from zoo.envs.backends.batch import FRESH, TERMINATED, TRUNCATED, VALID, Arrays, EnvBatch, Step
from zoo.envs.backends.pool_import import import_envpool
from zoo.envs.task import Task
from zoo.errors import UsageError
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.spaces import Spaces

# The ids whose two simulators benchmarks/simulators.py compares.
COMPARED = (
    "Acrobot-v1",
    "CartPole-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "Pendulum-v1",
    "BipedalWalker-v3",
    "LunarLander-v3",
    "LunarLanderContinuous-v3",
)


def is_installed() -> bool:
    return find_spec("envpool") is not None


class PoolBatch(EnvBatch):
    backend = "envpool"
    restarts_singly = False

    def __init__(self, task: Task, spaces: Spaces, size: int, threads: int) -> None:
        self.env_id = env_id = str(task.id)
        self.spaces = spaces
        self.size = size
        self.threads = threads
        self.decoder = ActionDecoder(spaces)
        self.leaf = spaces.observation_leaves[0]
        self.pool: Any = None
        self.envpool = import_envpool(env_id in COMPARED)
        if env_id not in self.envpool.list_all_envs() or spaces.masked or self.leaf.path:
            raise UsageError(f"EnvPool cannot stand in for {env_id}. Use the gymnasium back end.")
        self.time_limit = task.limited(self.envpool.make_spec(env_id).config.max_episode_steps)

    def _inputs(self, observations: np.ndarray) -> Arrays:
        return {self.leaf.key: observations.astype(self.leaf.dtype)}

    @phases.ENVIRONMENT
    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        # EnvPool takes its seeds once, so new seeds mean a new pool.
        with warnings.catch_warnings(action="ignore"):
            self.pool = self.envpool.make_gymnasium(
                self.env_id,
                num_envs=self.size,
                num_threads=self.threads,
                seed=seeds[0],
                max_episode_steps=self.time_limit,
            )
            observations, _ = self.pool.reset()
        if observations.shape[1:] != self.leaf.space.shape:
            raise UsageError(f"EnvPool's {self.env_id} has other observations. Use the gymnasium back end.")
        return self._inputs(observations)

    def _results(self, actions: np.ndarray, active: np.ndarray | None) -> list[np.ndarray]:
        """Observations, rewards, terminations and truncations. Those of an environment that stood still are 0."""
        if active is None:
            return self.pool.step(actions)[:4]
        *results, info = self.pool.step(actions[active], active.nonzero()[0].astype(np.int32))
        padded = [np.zeros((self.size, *result.shape[1:]), result.dtype) for result in results]
        for whole, result in zip(padded, results, strict=True):
            whole[info["env_id"]] = result
        return padded

    @phases.ENVIRONMENT
    def step(self, actions: Any, active: Any = None) -> Step:
        decoded = self.decoder.batched(actions.cpu().numpy())
        observations, rewards, terminated, truncated = self._results(decoded, active)
        flags = np.empty((4, self.size), bool)
        flags[VALID] = True if active is None else active
        flags[TERMINATED] = terminated
        flags[TRUNCATED] = truncated
        flags[FRESH] = terminated | truncated
        inputs = self._inputs(observations)
        finals = {}
        if len(ended := flags[FRESH].nonzero()[0]):
            # Left alone, EnvPool would spend the next step on the reset and pass it off as a transition.
            finals = self._inputs(observations[ended])
            firsts, info = self.pool.reset(ended)
            inputs[self.leaf.key][info["env_id"]] = firsts
        return Step(inputs, rewards[:, None], flags, finals, [{}] * len(ended))

    def close(self) -> None:
        self.pool = None
