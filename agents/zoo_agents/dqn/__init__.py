"""Deep Q-learning: double, duelling and n-step."""

from pathlib import Path
from typing import Any

from zoo.offpolicy.settings import FALLBACKS, METHODS
from zoo.registry import AgentSpec, Between
from zoo_agents.dqn.settings import DQNSettings


def _rename_optimiser(run: dict[str, Any]) -> None:
    run["state"]["critic_optimiser"] = run["state"].pop("optimiser")


SPEC = AgentSpec(
    summary="Deep Q-learning, for discrete actions",
    description=(
        "Deep Q-learning estimates each action's return from a replay buffer and takes the best. This one has double "
        "targets ([arXiv 1509.06461](https://arxiv.org/abs/1509.06461)), a duelling network "
        "([arXiv 1511.06581](https://arxiv.org/abs/1511.06581)) and n-step returns."
    ),
    settings=DQNSettings,
    agent="zoo_agents.dqn.agent:DQN",
    presets=Path(__file__).with_name("presets.toml"),
    fallbacks=(FALLBACKS, Path(__file__).with_name("fallbacks.toml")),
    continues=("dqn", "qrdqn"),
    run_migrations={2: _rename_optimiser},
    methods=(METHODS, Path(__file__).with_name("methods.toml")),
    search_space={
        "learning_rate": Between(1e-4, 5e-3, log=True),
        "gamma": (0.95, 0.98, 0.99, 0.995),
        "n_step": (1, 3, 5, 10),
        "final_epsilon": Between(0.005, 0.2, log=True),
    },
)
