"""`zoo.learn`: a model from a log, and what the log says of it."""

import logging
import pkgutil
import time
from pathlib import Path
from typing import Any, NoReturn

from zoo.agent import AnyAgent
from zoo.base.files import CHECKSUM
from zoo.base.machine import hardware
from zoo.base.seeding import MAX_SEED, derive
from zoo.collect.demonstrations import as_rollout, field_of
from zoo.errors import UsageError, quoted
from zoo.evaluation.datasets import episodes_in
from zoo.evaluation.scores import running, seed_torch
from zoo.logs.behaviour import Behaviour
from zoo.logs.columns import Log, Names, read_log
from zoo.logs.estimate import FEWEST_EPISODES, Estimate, estimate_return
from zoo.logs.steps import Steps, in_pieces
from zoo.models.model import Setup
from zoo.models.origin import with_demonstrations
from zoo.models.tensors import fingerprint
from zoo.policy import Tensors
from zoo.registry import agent_names, agent_spec
from zoo.spaces.masks import mask_in
from zoo.spaces.spaces import Spaces
from zoo.training.cloning import observe_episodes

NO_ENVIRONMENT: dict[str, Any] = {
    "env": None,
    "env_args": {},
    "withheld_env_args": [],
    "wrappers": [],
    "imports": [],
    "is_standard": False,
}
FEWEST_STEPS = 100
N_STEPS = (1, 8)
"""Rewards in a target. The second is tried if the first shows no gain, as when an action's effect is delayed."""
NO_VARIETY = (
    "This log cannot support a better policy, nor an estimate: in like states it nearly always has the same action, "
    "so it does not show what another would do. The model only copies it. Log some random actions too."
)
TOO_FEW = f"This log cannot support an estimate, which takes {FEWEST_EPISODES} episodes or more."
NO_GAIN = "This log does not show that the model is better than the controller that made it."


def _no_task() -> NoReturn:
    raise UsageError("This model was learned from a log, so it has no environment. Pass env=... to play one.")


def _from_episodes(source: Any) -> Log:
    dataset = episodes_in(source)
    if not dataset.episodes:
        raise UsageError("There are no episodes to learn from.")
    observation, action = dataset.spaces
    if observation is None or action is None or field_of(dataset.episodes[0], "rewards") is None:
        raise UsageError(
            "Episodes need their rewards, an observation_space and an action_space. A table needs no spaces."
        )
    infos = field_of(dataset.episodes[0], "infos")
    spaces = Spaces(observation, action, masked=mask_in(infos[0] if isinstance(infos, list) else infos) is not None)
    if "images" in spaces.kinds():
        raise UsageError("A log of pictures cannot be learned from. `zoo train --demos` can clone it.")
    return Log(spaces, as_rollout(dataset.episodes, spaces), {})


def _read(source: Any, *columns: Names) -> Log:
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    if (path and path.is_file()) or hasattr(source, "columns") or hasattr(source, "to_pandas"):
        return read_log(path or source, *columns)
    if path and path.suffix and not path.exists():
        raise UsageError(f"There is no file {quoted(str(source))}.")
    if any(columns):
        raise UsageError("Only a table has columns to name. A dataset of episodes knows its own.")
    return _from_episodes(source)


def learn(
    log: Any,
    *,
    observation: Names = None,
    action: Names = None,
    reward: str | None = None,
    episode: str | None = None,
    choices: Names = None,
    seed: int = 0,
) -> AnyAgent:
    """Learn a policy from past decisions, with no simulator. `results["log"]` has its estimated return.

    Args:
        log: A CSV or Parquet file, a DataFrame, a Minari dataset or its name, or what `zoo.rollouts` returned.
        observation: The columns that the policy reads, in order. By default, all that have no other role.
        action: The column or columns of the action, if they have another name.
        reward: The reward's column, likewise.
        episode: The column that tells episodes apart, likewise.
        choices: If actions are words: their order. By default it is the alphabet's.
        seed: The same seed gives the same weights.
    """
    started = time.time()
    if not (isinstance(seed, int) and 0 <= seed <= MAX_SEED):
        raise UsageError(f"The seed must be a whole number from 0 to {MAX_SEED}, not {quoted(seed)}.")
    spaces, rollout, roles = _read(log, observation, action, reward, episode, choices)
    steps = Steps.of(rollout)
    if len(steps.usable) < FEWEST_STEPS:
        raise UsageError(f"A log needs at least {FEWEST_STEPS} steps, and this one has {len(steps.usable)}.")
    name, spec = next((name, spec) for name in agent_names() if (spec := agent_spec(name)).offline)
    settings = spec.settings.layered(spec.preset(None, ["log"]))
    agent = spec.agent_class()(Setup(name, settings, spaces, dict(NO_ENVIRONMENT), _no_task, seed, "cpu"))

    with running(agent):
        seed_torch(derive(seed, "log"), agent.policy.device)
        observe_episodes(agent, rollout)
        agent.update_reward_unit(rollout)
        estimate, caution = _learn(agent, pkgutil.resolve_name(str(spec.offline)), steps)

    returns = steps.sums(steps.rewards)
    facts = {"logged_return": float(returns.mean()), "episodes": len(returns), "rows": steps.count}
    facts |= dict(zip(("estimate", "low", "high"), estimate or (), strict=False))
    agent.origin = with_demonstrations(None, "a log")
    agent.results = {"log": facts, "seconds": round(time.time() - started, 2), "hardware": hardware(), "device": "cpu"}
    agent.results |= {"columns": roles, CHECKSUM: fingerprint(agent.weights())}
    if caution:
        agent.results["caution"] = caution
        logging.getLogger("zoo").warning(caution)
    return agent


def _learn(agent: AnyAgent, learn_offline: Any, steps: Steps) -> tuple[Estimate | None, str | None]:
    """Train the agent. It gives the estimate, and whatever the log cannot support."""
    policy, choices = agent.policy, agent.spaces.mask_size
    vector = policy.encoder.vector_key
    untrained = agent.weights()

    def rows_of(rows: slice) -> Tensors:
        return {key: values[rows] for key, values in steps.inputs.items()}

    features = in_pieces(lambda rows: policy.encoder.prepare(rows_of(rows))[vector], steps.count)
    behaviour = Behaviour(steps, features, choices)

    def train(n_step: int = 1, only_usual: bool = False) -> None:
        policy.load_state_dict(untrained)
        learn_offline(agent, steps, lambda prepared: behaviour.support(prepared[vector], only_usual), n_step)

    def estimated() -> Estimate:
        chosen = in_pieces(lambda rows: policy(rows_of(rows), {}).actions, steps.count)
        return estimate_return(steps, features, chosen, choices)

    if not behaviour.has_variety or int(steps.ended.sum()) < FEWEST_EPISODES:
        train(only_usual=not behaviour.has_variety)
        return None, TOO_FEW if behaviour.has_variety else NO_VARIETY
    logged = float(steps.sums(steps.rewards).mean())
    tried = []
    for n_step in N_STEPS:
        train(n_step)
        if (estimate := estimated()).low > logged:
            return estimate, None
        tried.append((estimate, agent.weights()))
    estimate, weights = max(tried, key=lambda one: one[0].value)
    if estimate.value > logged:
        policy.load_state_dict(weights)
        return estimate, NO_GAIN
    train(only_usual=True)
    return estimated(), f"{NO_GAIN} The model only copies its usual actions."
