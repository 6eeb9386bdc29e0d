"""Reinforcement-learning agents for any Gymnasium environment behind one train/act/save interface."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from zoo.base.version import __version__ as __version__
from zoo.errors import Interrupted, UsageError, ZooError

if TYPE_CHECKING:
    from zoo.agent import Agent
    from zoo.api import evaluate, load, make, record, resume, rollouts
    from zoo.api.learning import learn
    from zoo.browser.page import enjoy
    from zoo.collect.inspection import Inspection
    from zoo.collect.trajectory import Trajectory
    from zoo.evaluation.datasets import save_dataset
    from zoo.evaluation.scores import Evaluation
    from zoo.models.export import export
    from zoo.models.hub.search import search
    from zoo.models.hub.transfer import pull
    from zoo.policy import Policy
    from zoo.study.compare import Comparison, compare
    from zoo.study.explain import explain
    from zoo.study.plot import plot
    from zoo.training.callbacks import Cycle

# Read when torch loads. By default its idle threads spin for so long that, beside any other busy program, training
# on pictures slows fifty times.
os.environ.setdefault("GOMP_SPINCOUNT", "5000")

__all__ = [
    "Agent", "Comparison", "Cycle", "Evaluation", "Inspection", "Interrupted", "Policy", "Trajectory",
    "UsageError", "ZooError",
    "compare", "enjoy", "evaluate", "explain", "export", "learn", "load", "make", "plot", "pull", "record",
    "resume", "rollouts", "save_dataset", "search",
]  # fmt: skip

# Looked up on first use, so that `import zoo` does not pay seconds for torch.
_HOMES = {
    "Agent": "agent",
    "Comparison": "study.compare",
    "Cycle": "training.callbacks",
    "Evaluation": "evaluation.scores",
    "Inspection": "collect.inspection",
    "Policy": "policy",
    "Trajectory": "collect.trajectory",
    "compare": "study.compare",
    "enjoy": "browser.page",
    "evaluate": "api",
    "explain": "study.explain",
    "export": "models.export",
    "learn": "api.learning",
    "load": "api",
    "make": "api",
    "plot": "study.plot",
    "pull": "models.hub.transfer",
    "record": "api",
    "resume": "api",
    "rollouts": "api",
    "save_dataset": "evaluation.datasets",
    "search": "models.hub.search",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
    return getattr(import_module(f"zoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
