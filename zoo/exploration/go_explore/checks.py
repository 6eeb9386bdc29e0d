"""Whether Go-Explore can work in an environment, and whether what it found is more than one seed's luck."""

from itertools import count

import numpy as np
from torch import Tensor

from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.exploration.go_explore.search import EPISODES_AT_ONCE, following, next_observations, play_once
from zoo.onpolicy.policy import ActorCritic
from zoo.policy import Actor, Decision, Tensors

MOST_EPISODES = 128


def is_repeatable(collector: Collector, policy: ActorCritic, seed: int, longest: int) -> bool:
    """Whether a seed and the same actions give the same episode, in the same copy again and in another one.

    The actions are the policy's own, since an environment that fails this test may be a real device.
    """
    first = play_once(collector, policy.explore, [seed], longest)
    actions = iter(first.actions[:, :1])

    def replay(inputs: Tensors, memory: Tensors) -> Decision:
        return Decision(next(actions).expand(first.valid.shape[1], -1), memory, {})

    again = play_once(collector, replay, [seed] * 2, len(first.actions))
    copies = int(again.valid[0].sum())
    expected = _course(first, 0, policy)
    return all(np.array_equal(_course(again, row, policy), expected) for row in range(copies))


def _course(rollout: Rollout, row: int, policy: ActorCritic) -> np.ndarray:
    """A row's rewards and observations. The observation after an episode's last step is left out."""
    valid, ended = rollout.valid[:, row].cpu().numpy(), rollout.ended[:, row].cpu().numpy()
    observations = next_observations(rollout, policy.spaces)[valid & ~ended, row]
    return np.append(observations, rollout.rewards[:, row].cpu().numpy()[valid])


def _planned(plan: Tensor, policy: ActorCritic) -> Actor:
    """Follows the plan while it lasts, and then the greedy policy."""
    follow = following(plan[None].to(policy.device), policy.head)
    steps = count()

    def act(inputs: Tensors, memory: Tensors) -> Decision:
        decision = policy(inputs, memory)
        return decision._replace(actions=follow(inputs, memory).actions) if next(steps) < len(plan) else decision

    return act


def returns_elsewhere(
    collector: Collector, plan: Tensor, policy: ActorCritic, seed: int, longest: int, steps: int
) -> list[float]:
    """What a plan and then a policy earn within `longest` steps, on the seeds after `seed`, for about so many steps."""
    returns: list[float] = []
    last_step = collector.steps + steps
    while not returns or (collector.steps < last_step and len(returns) < MOST_EPISODES):
        first_seed = seed + 1 + len(returns)
        rollout = play_once(
            collector, _planned(plan, policy), range(first_seed, first_seed + EPISODES_AT_ONCE), longest
        )
        totals = (rollout.rewards[..., 0] * rollout.valid).sum(0)
        returns += totals[rollout.valid[0]].tolist()
    return returns
