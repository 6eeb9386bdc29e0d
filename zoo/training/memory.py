"""Memory: refusing a run that cannot fit, and naming the settings that asked for too much."""

import math
from typing import TYPE_CHECKING

import numpy as np

from zoo.base.machine import memory
from zoo.base.text import size_in_bytes
from zoo.errors import UsageError

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

MAX_CYCLE_GB = 32
COPIES_OF_WEIGHTS = 5
"""The weights, their gradient, and Adam's three vectors."""


def _refuse_beyond_memory(needs: dict[tuple[str, str], int]) -> None:
    """`needs` gives the bytes of each thing, by its name and the settings that size it. Each is a lower bound."""
    total = sum(needs.values())
    if total > (available := memory()):
        (what, settings), most = max(needs.items(), key=lambda need: need[1])
        raise UsageError(
            f"This run needs at least {size_in_bytes(total)} of memory, and may use {size_in_bytes(available)} here. "
            f"{what} would take {size_in_bytes(most)}. Lower {settings}."
        )


def _fixed_needs(agent: "AnyAgent", steps: int) -> dict[tuple[str, str], int]:
    settings = agent.settings
    row = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in agent.spaces.layout().values())
    observation = row * agent.spaces.seats
    if (gigabytes := observation * settings.cycle_steps >> 30) >= MAX_CYCLE_GB:
        raise UsageError(
            f"A cycle's observations would take {gigabytes:,} GiB, and the limit is {MAX_CYCLE_GB}. "
            "Lower num_envs or horizon."
        )
    # Each step's observation is held alone and then stacked, beside the buffers that environments write in.
    held = 2 * min(settings.cycle_steps, steps) + 2 * settings.environments
    needs = {("A cycle's observations", "num_envs or horizon"): observation * held}
    if agent.policy.device.type == "cpu":
        weights = sum(parameter.nbytes for parameter in agent.policy.parameters() if parameter.requires_grad)
        sizes = " or ".join(name for name in ("hidden", "width") if name in vars(settings)) or "the network's size"
        needs["The network and its optimiser", sizes] = COPIES_OF_WEIGHTS * weights
    return needs


def require_room_to_prepare(agent: "AnyAgent", steps: int) -> None:
    """Before the optimisers are made, for a run of that many more steps."""
    _refuse_beyond_memory(_fixed_needs(agent, steps))


def require_room_to_finish(agent: "AnyAgent") -> None:
    """The same once they are made, counting what fills up as the run goes on."""
    history = agent.run_state.history
    needs = _fixed_needs(agent, (history.total - history.steps) // agent.team.size)
    transitions = history.total * agent.spaces.seats // (agent.team.size * agent.settings.action_repeat)
    for part in agent.learning_state().values():
        if hasattr(part, "bytes_after"):
            needs["The replay buffer", "buffer_size or buffer_mb"] = part.bytes_after(transitions)
    _refuse_beyond_memory(needs)
