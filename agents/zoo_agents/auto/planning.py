"""What `auto` starts from, and what it tries instead. The README gives the evidence."""

import math
from typing import Any

from gymnasium.spaces import Discrete

from zoo.api.choosing import USUAL_COPIES, Alternative, Plan, Situation
from zoo.envs.backends.choose import useful_workers
from zoo.offpolicy.waiting import SLOW_STEP_SECONDS
from zoo.registry import agent_spec
from zoo.spaces.actions import is_bounded
from zoo.spaces.spaces import Spaces

FEW_STEPS = 40_000
"""With fewer, replaying each step many times is worth its cost."""
FEW_SLOW_STEPS = 500_000
"""The same where a step takes about as long as learning from it."""
CYCLES = 200
ROLLOUTS = (128, 4096)
HORIZONS = (16, 64)
FEWEST_COPIES = 4
MANY_INPUTS = 12

PPO = {
    "optimiser": "soap",
    "learning_rate": 3e-3,
    "gamma": "auto",
    "gae_lambda": 0.9,
    "entropy_schedule": "linear",
    "stagger": True,
    "exploration_help": "when_needed",
    "curiosity": 0.5,
    "curiosity_until": 0.4,
    "scouting": 0.1,
}
DISCRETE = {"entropy": 0.02, "entropy_floor": 0.75}
CONTINUOUS = {"entropy": 0.01, "bounds_loss": 0.001}
PICTURES = {"num_envs": 16, "horizon": 64, "epochs": 3, "minibatch": 128, "learning_rate": 1e-3, "hidden": (128,)}
SELECTION = {"evaluations": 4, "final_margin": 2.0}
OWN_CRITIC = {"critic_hidden", "critic_only", "slow_critic", "critic"}
"""Settings that rule out a shared trunk."""


def _hidden(spaces: Spaces) -> tuple[int, ...]:
    inputs = sum(math.prod(leaf.shape) for leaf in spaces.observation_leaves)
    if spaces.boards:
        return (128,)
    return (128, 128) if inputs > MANY_INPUTS and not spaces.row_sets else (64, 64)


def _network(spaces: Spaces) -> str:
    parts = {
        "reads rows as a set": spaces.row_sets,
        "points at one of them": spaces.pointed_set,
        "has convolutions for a board": spaces.boards,
        f"points at its {spaces.board_moves}": spaces.board_moves,
        "has convolutions for pictures": "images" in spaces.kinds(),
    }
    found = " and ".join(words for words, is_there in parts.items() if is_there)
    return f"a network that {found}" if found else "a plain network"


def _cycle(situation: Situation) -> dict[str, int]:
    """Few steps must still give enough updates, and each of them is worth more passes."""
    steps = situation.steps
    rollout = min(max(2 ** round(math.log2(max(1, steps / CYCLES))), ROLLOUTS[0]), ROLLOUTS[1])
    wanted = max(rollout // HORIZONS[1], FEWEST_COPIES, useful_workers(situation.env_spec, USUAL_COPIES))
    copies = situation.given.get("num_envs", wanted)
    return {
        "num_envs": copies,
        "horizon": max(HORIZONS[0], rollout // copies),
        "minibatch": min(max(64, rollout // 4), 512),
        "epochs": 2 if steps > 1_000_000 else 4 if steps > 100_000 else 6,
    }


def _ppo(situation: Situation) -> Plan:
    spaces = situation.env_spec.spaces
    has_pictures = "images" in spaces.kinds()
    settings: dict[str, Any] = PPO | SELECTION | _cycle(situation) | {"hidden": _hidden(spaces)}
    settings |= CONTINUOUS if spaces.has_continuous_actions else DISCRETE
    if has_pictures:
        settings |= PICTURES

    # Where the encoder is most of the cost, the critic shares it.
    can_share = not (spaces.state_leaves or OWN_CRITIC & situation.given.keys())
    shared = {"shared_trunk": True} if can_share and "shared_trunk" not in situation.given else {}
    if has_pictures or spaces.row_sets or spaces.boards:
        settings |= shared

    if situation.given.get("limits"):  # A trial is judged by its return, and would favour breaking them.
        return Plan("ppo", settings | {"evaluations": 8, "scouting": 0}, ["it has limits to hold", _network(spaces)])

    if situation.env_spec.has_opponent:  # The return says little where the opponents learn too, so no trials.
        settings |= {"curiosity": 0, "scouting": 0, "stagger": False}
        settings |= agent_spec("ppo").preset(None, ["turns"]) if spaces.masked else {}
        return Plan("ppo", settings, ["it is a game, to be learned by self-play", _network(spaces)])

    alternatives = [
        Alternative("memory", {"core": "gru"} | shared, if_stuck=True),
        Alternative("a nearer horizon", {"gamma": 0.95, "gae_lambda": 0.7}),
    ]
    reasons = [f"the budget allows about {situation.steps:,} steps", _network(spaces)]
    return Plan("ppo", settings, reasons, alternatives, Alternative("a longer view", {"gae_lambda": 0.95}))


def _replay(situation: Situation, agent: str, reason: str) -> Plan:
    spaces = situation.env_spec.spaces
    settings = SELECTION | {"hidden": _hidden(spaces), "minibatch": 128, "learning_rate": 2e-3, "updates_per_step": 0.5}
    if situation.steps < FEW_STEPS:
        settings |= {"num_envs": 4, "horizon": 4, "warmup": min(1000, situation.steps // 20), "updates_per_step": 1.0}
    return Plan(agent, settings, [reason, _network(spaces)])


def _xqc(situation: Situation, reason: str) -> Plan:
    """Its own defaults follow the budget."""
    copies = useful_workers(situation.env_spec, USUAL_COPIES)
    settings = SELECTION | {"num_envs": max(FEWEST_COPIES, copies), "warmup": min(300, situation.steps // 10)}
    return Plan("xqc", settings, [reason, _network(situation.env_spec.spaces)])


def _replay_agent(spaces: Spaces) -> str:
    """The one that takes these actions. Empty if neither does."""
    if isinstance(spaces.action, Discrete):
        return "dqn"
    return "sac" if all(is_bounded(leaf.space) for leaf in spaces.action_leaves) else ""


def plan(situation: Situation) -> Plan:
    spaces = situation.env_spec.spaces
    replay_agent = _replay_agent(spaces)
    is_slow = situation.env_spec.step_seconds >= SLOW_STEP_SECONDS
    has_few_steps = situation.steps < (FEW_SLOW_STEPS if is_slow else FEW_STEPS)
    suits_xqc = "xqc" in situation.agents and replay_agent and not (replay_agent == "sac" and spaces.pointed_set)
    if suits_xqc and has_few_steps:
        return _xqc(situation, f"the budget allows only about {situation.steps:,} steps")
    if replay_agent in situation.agents and spaces.goal_leaves:
        return _replay(situation, replay_agent, "the task has goals, so replay can learn from hindsight")
    if "ppo" not in situation.agents:
        agent = "xqc" if suits_xqc else replay_agent if replay_agent in situation.agents else situation.agents[0]
        reason = "your settings are its"
        return _xqc(situation, reason) if agent == "xqc" else _replay(situation, agent, reason)
    return _ppo(situation)
