"""`Agent.imitate`: from a user's demonstrations to an agent that can train on from its clone."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import torch

from zoo.base.parsing import names_a_rule
from zoo.base.seeding import derive, past_seeds, training_seed
from zoo.collect.demonstrations import as_rollout, field_of
from zoo.collect.rollout import Rollout
from zoo.collect.trajectory import Trajectory
from zoo.errors import UsageError, quoted
from zoo.evaluation.datasets import Dataset, episodes_in
from zoo.evaluation.rollouts import rollouts
from zoo.evaluation.rules import Rule, is_rule
from zoo.evaluation.scores import running, seed_torch
from zoo.models.origin import IN_MEMORY, with_demonstrations
from zoo.policy import Policy
from zoo.training.imitation import Demonstrations, Imitation, clone, demonstrated_returns, update_count

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

FEWEST_TAUGHT_EPISODES = 5
MOST_TAUGHT_EPISODES = 2000
TAUGHT_STEPS = 20_000
CLONING_RATE = 5e-3
LARGE_CLONING_RATE = 1e-3
NUMBERS_OBSERVED_AT_ONCE = 2**20
"""A normaliser works on several copies in double precision, which for pictures is many times their own size."""


def imitate(agent: "AnyAgent", demonstrations: Any, epochs: int | None, learning_rate: float | None) -> Imitation:
    if epochs is not None and not (isinstance(epochs, Integral) and epochs >= 1):
        raise UsageError(f"The epochs must be a whole number from 1, not {quoted(epochs)}.")
    rate = (LARGE_CLONING_RATE if agent.is_large else CLONING_RATE) if learning_rate is None else learning_rate
    if not (isinstance(rate, Real) and 0 < rate <= 1):
        raise UsageError(f"The learning rate must be above 0 and at most 1, not {quoted(rate)}.")
    rollout, dataset = read_demonstrations(agent, demonstrations)
    has_rewards = all(field_of(episode, "rewards") is not None for episode in dataset.episodes)

    _forget_best(agent)
    agent.begin_learning()
    with running(agent):
        seed_torch(derive(agent.seed, "imitation", agent.team.rank), agent.team.device)
        steps = _take_in(agent, rollout, has_rewards)
        updates = update_count(len(steps), epochs)
        loss = clone(agent.policy, steps, updates, float(rate), has_rewards, agent.team, agent.settings.accelerate)
    agent.keep_demonstrations(rollout, steps, has_rewards)
    agent.origin = with_demonstrations(agent.origin, dataset.name, epochs=epochs, learning_rate=learning_rate)
    agent.history.dataset = derive(agent.history.dataset, dataset.name)
    agent.score_seed = past_seeds(agent.score_seed, [field_of(episode, "seed") for episode in dataset.episodes])
    agent.results = {"origin": agent.origin}
    agent.reset()
    return Imitation(int(rollout.ended.sum()), len(steps), updates, loss)


def read_demonstrations(agent: "AnyAgent", demonstrations: Any) -> tuple[Rollout, Dataset]:
    """Check what `imitate` takes, and give it as a rollout too."""
    if type(agent.policy).inspect is Policy.inspect:
        raise UsageError(f"{agent.name} cannot imitate, because its policy has no `inspect` method.")
    is_teacher = is_rule(demonstrations) or (names_a_rule(demonstrations) and not os.path.exists(demonstrations))
    dataset = Dataset(_taught_by(demonstrations, agent), IN_MEMORY) if is_teacher else episodes_in(demonstrations)
    return as_rollout(dataset.episodes, agent.env_spec.spaces, agent.settings.frame_stack), dataset


def _taught_by(rule: Any, agent: "AnyAgent") -> list[Trajectory]:
    """The rule's episodes in the agent's own task, on seeds that no score uses. It sees one frame at a time."""
    agent.close_training_environments()
    teacher = Rule.beside(rule, agent, frame_stack=1)
    seed = training_seed(agent.seed, 0, 0)
    episodes = rollouts(teacher, FEWEST_TAUGHT_EPISODES, seed=seed)
    more = min(TAUGHT_STEPS * len(episodes) // sum(map(len, episodes)), MOST_TAUGHT_EPISODES) - len(episodes)
    episodes += rollouts(teacher, more, seed=seed + FEWEST_TAUGHT_EPISODES) if more > 0 else []
    return [replace(episode, seed=None) for episode in episodes]


def _forget_best(agent: "AnyAgent") -> None:
    """Learning goes on from the weights that act now, and earlier scores no longer describe them."""
    agent.run_state.forget_best()
    agent.results = {}


def _shares(episodes: Rollout) -> Iterator[Rollout]:
    """The same rollout several times, with every step valid in one of them. Each samples all the episodes."""
    numbers = sum(values.numel() for values in episodes.inputs.values())
    count = min(math.ceil(numbers / NUMBERS_OBSERVED_AT_ONCE), len(episodes.valid))
    for first in range(count):
        valid = torch.zeros_like(episodes.valid)
        valid[first::count] = True
        yield replace(episodes, valid=valid)


def observe_episodes(agent: "AnyAgent", episodes: Rollout) -> None:
    for share in _shares(episodes):
        agent.observe(share)


def _take_in(agent: "AnyAgent", episodes: Rollout, has_rewards: bool) -> Demonstrations:
    """Let the normalisers see the episodes, and give their steps with the returns that followed."""
    observe_episodes(agent, episodes)
    returns = demonstrated_returns(episodes, agent.shaped_rewards(episodes), min(agent.settings.gamma_range))
    if has_rewards:
        agent.policy.expect_returns(returns)
    return Demonstrations(episodes.observed(), episodes.actions[:, 0], returns)
