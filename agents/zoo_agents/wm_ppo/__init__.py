"""PPO on a transformer world model, with evolution strategies."""

from pathlib import Path
from typing import Any

from zoo.onpolicy.settings import UPDATE_METHODS
from zoo.registry import AgentSpec, Between
from zoo_agents.wm_ppo.settings import WorldModelSettings


def _add_update_state(run: dict[str, Any]) -> None:
    """Format 1 had neither an adaptive learning rate nor moving advantage statistics to save."""
    run["state"]["learner"] = {"adaptive_rate": 0.0, "advantage_moments": []}


def _move_optimiser(run: dict[str, Any]) -> None:
    """Format 2 kept it apart from the rest of the update's state."""
    run["state"]["learner"]["actor_optimiser"] = run["state"].pop("optimiser")


def _context_for(longest_episode: int) -> dict[str, int]:
    """A whole episode, as far as that is affordable. Within it, the heads learn which distances matter."""
    return {"context": min(max(longest_episode, 16), 128)}


SPEC = AgentSpec(
    summary="PPO on a transformer world model, with evolution strategies",
    description=(
        "A causal transformer reads the latest states, actions and rewards, and is trained to predict the next ones. "
        "An actor and a critic read its features and learn by PPO "
        "([arXiv 1707.06347](https://arxiv.org/abs/1707.06347))."
    ),
    settings=WorldModelSettings,
    agent="zoo_agents.wm_ppo.agent:WorldModelPPO",
    presets=Path(__file__).with_name("presets.toml"),
    fallbacks=Path(__file__).with_name("fallbacks.toml"),
    run_migrations={1: _add_update_state, 2: _move_optimiser},
    methods=(UPDATE_METHODS, Path(__file__).with_name("methods.toml")),
    by_episode=_context_for,
    search_space={
        "learning_rate": Between(2e-4, 5e-3, log=True),
        "gamma": (0.95, 0.98, 0.99, 0.995),
        "entropy": Between(1e-4, 0.05, log=True),
        "world_loss": Between(0.01, 1, log=True),
        "context": (4, 32, 128),
    },
)
