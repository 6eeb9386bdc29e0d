"""Evolutionary Policy Optimization."""

from pathlib import Path

from zoo.onpolicy.settings import SEARCH_SPACE
from zoo.registry import AgentSpec
from zoo_agents.epo.settings import EPOSettings

SPEC = AgentSpec(
    summary="Evolutionary Policy Optimization",
    description=(
        "Evolutionary Policy Optimization ([arXiv 2503.19037](https://arxiv.org/abs/2503.19037)) shares one actor "
        "and one critic among a population of latent genes. Policy gradients train the networks while a genetic "
        "algorithm selects the genes. The model acts with its fittest gene and keeps the others."
    ),
    settings=EPOSettings,
    agent="zoo_agents.epo.agent:EPO",
    presets=Path(__file__).with_name("presets.toml"),
    fallbacks=Path(__file__).with_name("fallbacks.toml"),
    delegates=True,
    search_space={**SEARCH_SPACE, "gene_spread": (0.0, 0.5, 1.0, 2.0)},
)
