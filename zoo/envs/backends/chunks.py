"""A rollout in a worker: each process steps its own environments for a whole horizon, with a snapshot of the policy.

In lockstep, every step lasts as long as the slowest process takes over it, and all but one are idle while it acts.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np

from zoo.envs.backends.batch import (
    ACTIONS,
    Arrays,
    Chunk,
    Outcomes,
    PolicySnapshot,
    checked,
    has_ended,
    outcomes_of,
)
from zoo.envs.backends.shard import Shard
from zoo.spaces.checks import ValueCheck


def roll_out(
    shard: Shard, snapshot: PolicySnapshot, horizon: int, check: Callable[[], None] = lambda: None
) -> Chunk | None:
    """One shard's rows of the rollout. None if another process failed or was interrupted first."""
    buffers = shard.buffers
    own = buffers.of_rows(shard.rows)
    check_values = ValueCheck(buffers.leaves, checks_boxes=False)  # Or the next action could be NaN.
    outputs = []
    steps = []
    acting_seconds = 0.0
    try:
        for index in range(horizon):
            check()
            if buffers.is_cancelled:
                return None
            started = time.perf_counter()
            # For all rows, since the rounding of a product may depend on its size, and so on the number of workers.
            outputs.append({key: array[shard.rows] for key, array in snapshot(buffers.inputs, index).items()})
            acting_seconds += time.perf_counter() - started
            own.begin_step(outputs[-1][ACTIONS])
            steps.append(checked(own.outcome(shard.step(auto_reset=True)), check_values))
    except BaseException:
        buffers.is_cancelled[:] = True
        raise
    inputs = _by_key(np.stack, [step.inputs for step in steps])
    return Chunk(inputs, _by_key(np.stack, outputs), outcomes_of(steps), acting_seconds)


def _by_key(join: Callable[[list[np.ndarray]], np.ndarray], parts: list[Arrays]) -> Arrays:
    return {key: join([part[key] for part in parts]) for key in parts[0]} if parts else {}


def joined(chunks: Sequence[Chunk]) -> Chunk:
    """From those of all shards, in the order of their rows."""
    parts = [chunk.outcomes for chunk in chunks]
    by_time = np.concatenate([has_ended(part.flags).nonzero()[0] for part in parts]).argsort(kind="stable")
    finals = _by_key(np.concatenate, [part.finals for part in parts if part.finals])
    infos = [info for part in parts for info in part.infos]
    outcomes = Outcomes(
        rewards=np.hstack([part.rewards for part in parts]),
        flags=np.concatenate([part.flags for part in parts], -1),
        finals={key: array[by_time] for key, array in finals.items()},
        infos=[infos[place] for place in by_time],
    )
    inputs = _by_key(np.hstack, [chunk.inputs for chunk in chunks])
    outputs = _by_key(np.hstack, [chunk.outputs for chunk in chunks])
    return Chunk(inputs, outputs, outcomes, chunks[0].acting_seconds)
