"""Proximal Policy Optimization."""

from pathlib import Path

from zoo.onpolicy.settings import FALLBACKS, METHODS, SEARCH_SPACE, from_format_2
from zoo.registry import AgentSpec
from zoo_agents.ppo.settings import PPOSettings

SPEC = AgentSpec(
    summary="Proximal Policy Optimization",
    description=(
        "Proximal Policy Optimization ([arXiv 1707.06347](https://arxiv.org/abs/1707.06347)) alternates between "
        "playing and improving its policy by small, clipped steps, guided by a critic that predicts returns."
    ),
    settings=PPOSettings,
    agent="zoo_agents.ppo.agent:PPO",
    presets=Path(__file__).with_name("presets.toml"),
    fallbacks=FALLBACKS,
    continues=("ppo", "a2c", "trpo"),
    migrations={2: from_format_2},
    methods=(*METHODS, Path(__file__).with_name("methods.toml")),
    search_space=SEARCH_SPACE,
)
