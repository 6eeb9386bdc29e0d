"""Help with exploring, for `ppo` and `epo`. Each kind is an `Aid` (zoo/onpolicy/aid.py) that one setting turns on."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from zoo.exploration.correlated_noise import CorrelatedNoise
from zoo.exploration.curiosity import Curiosity
from zoo.exploration.entropy_floor import EntropyFloor
from zoo.exploration.go_explore.aid import GoExplore, suits
from zoo.exploration.need import Need
from zoo.exploration.stagger import Stagger
from zoo.onpolicy.agent import ActorCriticAgent
from zoo.onpolicy.aid import Aid


def exploration_aids(
    agent: ActorCriticAgent[Any, Any], curiosity_of: Callable[[Tensor], Tensor] | None = None
) -> dict[str, Aid]:
    """Those that the settings ask for and the task allows, by the names under which a run saves them.

    `curiosity_of` gives each job's multiple of the `curiosity` setting.
    """
    settings = agent.settings
    aids: dict[str, Aid] = {}
    if settings.exploration_help == "when_needed":
        aids["need"] = Need(agent)
    if settings.noise_hold > 1:
        aids["noise_hold"] = CorrelatedNoise(agent)
    if settings.stagger and settings.collection == "horizon":
        aids["stagger"] = Stagger(agent)
    if settings.curiosity and agent.policy.actor.encoder.vector_size:
        aids["exploration"] = Curiosity(agent, curiosity_of)
    if settings.entropy_floor and not agent.spaces.has_continuous_actions:
        aids["entropy_floor"] = EntropyFloor(agent)
    if settings.scouting and suits(agent):
        aids["scouting"] = GoExplore(agent)
    return aids
