"""The EnvPool back end: C++ copies of Gymnasium's simulators, for training only."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from zoo.envs.backends.batch import FRESH, TERMINATED, TRUNCATED, Arrays, Batch, Step
from zoo.errors import UsageError, missing_extra
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.spaces import Spaces

# The ids whose two simulators benchmarks/simulators.py compares, with the EnvPool package that holds each.
COMPARED = {
    "Acrobot-v1": "classic_control",
    "CartPole-v1": "classic_control",
    "MountainCar-v0": "classic_control",
    "MountainCarContinuous-v0": "classic_control",
    "Pendulum-v1": "classic_control",
    "BipedalWalker-v3": "box2d",
    "LunarLander-v3": "box2d",
    "LunarLanderContinuous-v3": "box2d",
}


def is_installed() -> bool:
    return "envpool" in sys.modules or find_spec("envpool") is not None


@contextmanager
def _envpool(env_id: str) -> Iterator[ModuleType]:
    """EnvPool with just one family registered: `import envpool` spends over a second on the other sixteen."""
    if not is_installed():
        raise missing_extra("The envpool back end", "fast")
    if "envpool" in sys.modules or env_id not in COMPARED:
        yield import_module("envpool")
        return
    sys.modules["envpool.entry"] = ModuleType("envpool.entry")
    try:
        import_module(f"envpool.{COMPARED[env_id]}.registration")
        yield import_module("envpool")
    finally:  # A later `import envpool` then registers everything, as its caller expects.
        del sys.modules["envpool.entry"]
        sys.modules.pop("envpool", None)


class PoolBatch(Batch):
    backend = "envpool"
    restarts_singly = False

    def __init__(self, env_id: str, spaces: Spaces, size: int, threads: int) -> None:
        self.env_id, self.spaces, self.size, self.threads = env_id, spaces, size, threads
        self.decoder = ActionDecoder(spaces)
        self.leaf = spaces.observation_leaves[0]
        self.pool: Any = None
        with _envpool(env_id) as envpool:
            if env_id not in envpool.list_all_envs() or spaces.masked or self.leaf.path:
                raise UsageError(f"EnvPool cannot stand in for {env_id}. Use the gymnasium back end.")

    def _inputs(self, observations: np.ndarray) -> Arrays:
        return {self.leaf.key: observations.astype(self.leaf.dtype)}

    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        # EnvPool takes its seeds once, so new seeds mean a new pool.
        with _envpool(self.env_id) as envpool, warnings.catch_warnings(action="ignore"):
            self.pool = envpool.make_gymnasium(self.env_id, num_envs=self.size, num_threads=self.threads, seed=seeds[0])
            observations, _ = self.pool.reset()
        if observations.shape[1:] != self.leaf.space.shape:
            raise UsageError(f"EnvPool's {self.env_id} has other observations. Use the gymnasium back end.")
        return self._inputs(observations)

    def send(self, actions: Any, active: Any = None) -> None:
        self.pool.send(self.decoder.batched(actions.cpu().numpy()))

    def receive(self) -> Step:
        observations, rewards, terminated, truncated, _ = self.pool.recv()
        flags = np.ones((4, self.size), bool)
        flags[TERMINATED], flags[TRUNCATED], flags[FRESH] = terminated, truncated, terminated | truncated
        inputs, finals = self._inputs(observations), None
        if len(ended := flags[FRESH].nonzero()[0]):
            # Left alone, EnvPool would spend the next step on the reset and pass it off as a transition.
            finals = self._inputs(observations[ended])
            firsts, info = self.pool.reset(ended)
            inputs[self.leaf.key][info["env_id"]] = firsts
        return Step(inputs, rewards[:, None], flags, finals, {})

    def close(self) -> None:
        self.pool = None
