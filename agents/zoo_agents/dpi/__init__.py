"""Denoised Predictive Imagination."""

from pathlib import Path

from zoo.registry import AgentSpec, Between
from zoo_agents.dpi.settings import DPISettings

SPEC = AgentSpec(
    summary="Denoised Predictive Imagination, for pixels with distracting backgrounds",
    description=(
        "Denoised Predictive Imagination (after Dave and Rueckert) learns a latent state that keeps what predicts "
        "the future and drops the background, and a model of how that state moves. The policy never trains on real "
        "steps: it learns from futures imagined in the model."
    ),
    settings=DPISettings,
    agent="zoo_agents.dpi.agent:DPI",
    presets=Path(__file__).with_name("presets.toml"),
    fallbacks=Path(__file__).with_name("fallbacks.toml"),
    methods=(Path(__file__).with_name("methods.toml"),),
    search_space={
        "learning_rate": Between(2e-4, 3e-3, log=True),
        "actor_learning_rate": Between(5e-5, 2e-3, log=True),
        "gamma": (0.95, 0.98, 0.99),
        "consistency": Between(0.01, 1, log=True),
        "prediction": Between(0.001, 1, log=True),
    },
)
