"""The `q-learning.pkl` of Hugging Face's course. A table is a linear layer on a one-hot state."""

from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Discrete

from zoo.base.untrusted import as_damage, read_file
from zoo.errors import UsageError
from zoo_agents.imported.original import Layer, Original, Stack
from zoo_agents.imported.pickles import as_array, read_pickle
from zoo_agents.imported.sources import MAX_PICKLE_BYTES

LIBRARY = "q-learning"


def _as_float32(table: np.ndarray) -> np.ndarray:
    """Where rounding would tie the best action with an earlier one, the best is raised by the least step."""
    rounded = table.astype(np.float32)
    best = table.argmax(1)
    states = np.flatnonzero(rounded.argmax(1) != best)
    rounded[states, best[states]] = np.nextafter(rounded[states, best[states]], np.float32(np.inf))
    return rounded


def read_q_table(path: Path) -> Original:
    with as_damage(path, "a Q-table"):
        saved = read_pickle(read_file(path, MAX_PICKLE_BYTES))
        if not isinstance(saved, dict) or "qtable" not in saved:
            raise UsageError(f"{path} is a pickled model of an unknown kind: it is not a dict with a `qtable`.")
        table = as_array(saved["qtable"])
        states, actions = table.shape
        with np.errstate(over="raise"):
            layer = Layer(torch.from_numpy(_as_float32(table).T), torch.zeros(actions))
        original = Original(LIBRARY, Discrete(states), Discrete(actions), Stack({}, [layer]), {"algorithm": LIBRARY})
        if isinstance(saved.get("env_id"), str):
            original.env = saved["env_id"]
        if isinstance(saved.get("map_name"), str):
            original.env_args["map_name"] = saved["map_name"]
        for key in ("slippery", "is_slippery"):
            if isinstance(saved.get(key), bool):
                original.env_args["is_slippery"] = saved[key]
        return original
