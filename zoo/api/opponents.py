"""Who takes the other seat in a game, from what users give as `opponent`."""

from typing import Any

from zoo.accelerator import accelerated
from zoo.api.loading import load
from zoo.api.rules import stands_for_rule
from zoo.collect.selfplay import PolicyMover
from zoo.envs.wrappers.multiagent import RANDOM_PLAY, Opponent
from zoo.evaluation.rules import Rule
from zoo.models.model import Model
from zoo.spaces.compatibility import adapted


def as_opponent(given: Any, beside: Model[Any, Any], deterministic: bool = False) -> Opponent:
    """A model samples its moves by default. Two players that never vary would have only two games to play."""
    if isinstance(given, str) and given == "random":
        return Opponent(RANDOM_PLAY, lambda generator: None)
    if stands_for_rule(given):
        given = Rule.beside(given, beside)
    model = given if isinstance(given, Model) else load(given, device="cpu")
    if isinstance(model, Rule):
        return Opponent(model.name, lambda generator: model.policy.mover())
    adapted(model.spaces, beside.env_spec.spaces, beside.task.name)  # Refuses a model of another game.
    quick = accelerated(model.policy, model.settings.accelerate, 0)
    return Opponent(f"the {model.name} model", lambda generator: PolicyMover(model.policy, quick, deterministic))


def against(agent: Any, opponent: Any) -> Any:
    return agent if opponent is None else agent.facing(as_opponent(opponent, agent))
