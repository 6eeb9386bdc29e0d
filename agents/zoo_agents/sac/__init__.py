"""Soft Actor-Critic."""

from pathlib import Path

from zoo.offpolicy.settings import FALLBACKS, METHODS
from zoo.registry import AgentSpec, Between
from zoo_agents.sac.settings import SACSettings

SPEC = AgentSpec(
    summary="Soft Actor-Critic, for continuous actions",
    description=(
        "Soft Actor-Critic ([arXiv 1812.05905](https://arxiv.org/abs/1812.05905)) learns two critics from a replay "
        "buffer, and a policy that does well by the more cautious of them while staying as random as it can."
    ),
    settings=SACSettings,
    agent="zoo_agents.sac.agent:SAC",
    presets=Path(__file__).with_name("presets.toml"),
    fallbacks=(FALLBACKS, Path(__file__).with_name("fallbacks.toml")),
    continues=("sac", "tqc"),
    methods=(METHODS, Path(__file__).with_name("methods.toml")),
    search_space={
        "learning_rate": Between(2e-4, 5e-3, log=True),
        "gamma": (0.95, 0.98, 0.99, 0.995),
        "n_step": (1, 3, 5),
        "target_decay": (0.98, 0.99, 0.995),
    },
)
