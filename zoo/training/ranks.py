"""What a run's other processes keep of it, and how they take it up again."""

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.base.files import remove_scratch
from zoo.base.machine import is_on_leading_machine
from zoo.training.checkpoint import load_shared, shared_snapshot
from zoo.training.run_folder import STATE

if TYPE_CHECKING:
    from zoo.agent import AnyAgent


def follow_leader(agent: "AnyAgent") -> None:
    """A machine with a folder of its own may have saved at another moment than rank 0, whose state counts."""
    team = agent.team
    if any(team.gather(agent.run_state.lacks_leaders_state)):
        state = team.gather(shared_snapshot(agent) if team.leads else None)[0]
        if not team.leads:
            load_shared(agent, state)
        agent.run_state.lacks_leaders_state = False


def folder_to_save_in(agent: "AnyAgent", own: Path | None) -> Path | None:
    """Where this process saves its state, if rank 0's would not do for it. Call it once rank 0 has the lock."""
    team = agent.team
    leaders = team.gather(own)[0]
    if team.size == 1 or leaders is None:
        return leaders
    folder = own or leaders
    if not is_on_leading_machine():
        remove_scratch((folder / STATE).parent)
    team.gather(None)  # Nobody writes while another clears up.
    return folder if team.leads or agent.own_parts() or not is_on_leading_machine() else None
