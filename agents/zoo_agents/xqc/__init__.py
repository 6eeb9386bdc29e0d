"""XQC: soft actor-critic with a well-conditioned critic."""

from pathlib import Path

from zoo.offpolicy.settings import FALLBACKS, METHODS
from zoo.registry import AgentSpec, Between
from zoo_agents.xqc.settings import XQCSettings

SPEC = AgentSpec(
    summary="XQC, which learns from the fewest steps, for continuous or discrete actions",
    description=(
        "XQC ([arXiv 2509.25174](https://arxiv.org/abs/2509.25174)) is a soft actor-critic that learns from a replay "
        "buffer. Its critics predict a distribution of returns, and normalise their batches and their weights, which "
        "lets them learn quickly without becoming unstable."
    ),
    settings=XQCSettings,
    agent="zoo_agents.xqc.agent:XQC",
    presets=Path(__file__).with_name("presets.toml"),
    fallbacks=(FALLBACKS, Path(__file__).with_name("fallbacks.toml")),
    methods=(METHODS, Path(__file__).with_name("methods.toml")),
    offline="zoo_agents.xqc.offline:learn_offline",
    search_space={
        "learning_rate": Between(5e-4, 6e-3, log=True),
        "n_step": (1, 3, 5),
        "exploration": Between(0.05, 0.5, log=True),
        "pessimism": (0.0, 0.5, 1.0),
    },
)
