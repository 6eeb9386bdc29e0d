"""For authors of agents: the contract that every agent keeps, and probe tasks that each test one part of learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zoo.testing.probes import probe_id

if TYPE_CHECKING:
    from zoo.testing.agent_contract import AgentContract
    from zoo.testing.policy_contract import PolicyContract

__all__ = ["AgentContract", "PolicyContract", "probe_id"]
# Looked up on first use, so that a worker process that steps a probe does not import torch.
_HOMES = {"AgentContract": "agent_contract", "PolicyContract": "policy_contract"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
