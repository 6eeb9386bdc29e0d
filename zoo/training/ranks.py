"""What a run's other processes keep of it, and how they take it up again."""

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.base.files import remove_scratch
from zoo.base.machine import is_on_first_node
from zoo.training.checkpoint import load_shared, shared_snapshot
from zoo.training.run_folder import STATE

if TYPE_CHECKING:
    from zoo.agent import AnyAgent


def follow_rank_zero(agent: "AnyAgent") -> None:
    """A machine with a folder of its own may have saved at another moment than rank 0, whose state counts."""
    team = agent.team
    if any(team.gather(agent.run_state.lacks_rank_zero_state)):
        state = team.gather(shared_snapshot(agent) if team.is_rank_zero else None)[0]
        if not team.is_rank_zero:
            load_shared(agent, state)
        agent.run_state.lacks_rank_zero_state = False


def folder_to_save_in(agent: "AnyAgent", own: Path | None) -> Path | None:
    """Where this process saves its state, if rank 0's would not do for it. Call it once rank 0 has the lock."""
    team = agent.team
    rank_zeros = team.gather(own)[0]
    if team.size == 1 or rank_zeros is None:
        return rank_zeros
    folder = own or rank_zeros
    if not is_on_first_node():
        remove_scratch((folder / STATE).parent)
    team.gather(None)  # Nobody writes while another clears up.
    return folder if team.is_rank_zero or agent.own_parts() or not is_on_first_node() else None
