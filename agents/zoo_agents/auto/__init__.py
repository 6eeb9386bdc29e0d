"""Not an agent, but the choice of one: by the spaces, the cost of a step, the budget and short trials."""

from zoo.registry import Chooser

CHOOSER = Chooser(
    summary="Chooses an agent, a network and settings for your task and budget",
    agents=("ppo", "sac", "dqn", "xqc"),
    planner="zoo_agents.auto.planning:plan",
)
