"""A search for high returns, after Go-Explore (arXiv 1901.10995).

Every episode starts from the same seed. It repeats an earlier one's actions up to a rarely seen place, and plays at
random from there. No network is involved, so a cost of moving or a nearby small reward cannot hold it back.
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.collect.collector import Collector
from zoo.collect.rollout import Episode, Rollout
from zoo.exploration.go_explore.archive import Archive, Places, cells_of, without_loops
from zoo.nn.heads import ActionHead
from zoo.policy import JOB, Actor, Decision, Tensors
from zoo.spaces.leaves import choice_counts, image_layout
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces

EPISODES_AT_ONCE = 8
FEWEST_EPISODES = 100
"""Episodes are cut short if the search could not otherwise afford this many."""
PATIENCE = 0.4
"""The search ends once this share of its steps has brought no news."""
LONGEST_HOLD = 30
"""Each episode keeps its random actions for between 1 and this many steps on average."""
LOOP_GRID = 64
SHORTCUT_SHARE = 0.75
"""One cell may hide different states, so not every episode leaves out the loops of the way that it follows."""
KEPT_EPISODES = 8
LARGEST_OBSERVATION = 512
MOST_FREE_ELEMENTS = 4


class Trajectory(NamedTuple):
    """The steps of one episode."""

    plan: np.ndarray
    cells: np.ndarray


class Find(NamedTuple):
    """A finished episode, on the CPU."""

    reward: float
    seed: int
    plan: Tensor
    inputs: Tensors
    """With `actions`, the steps that are worth imitating."""
    actions: Tensor


def has_small_observations(spaces: Spaces) -> bool:
    leaves = spaces.observation_leaves
    is_small = sum(math.prod(leaf.shape) for leaf in leaves) <= LARGEST_OBSERVATION
    return spaces.seats == 1 and is_small and not any(image_layout(leaf.space) for leaf in leaves)


def is_mappable(rollout: Rollout, spaces: Spaces) -> bool:
    """Whether few enough elements vary freely for a grid to cover them. Copies of an element count once."""
    columns = next_observations(rollout, spaces)[rollout.valid.cpu().numpy()].T
    free = {column.tobytes() for column in columns if len(np.unique(column)) > len(column) / 4}
    return len(free) <= MOST_FREE_ELEMENTS


def next_observations(rollout: Rollout, spaces: Spaces) -> np.ndarray:
    """[T, N, elements]"""
    parts = [rollout.inputs[leaf.key][1:].reshape(*rollout.valid.shape, -1) for leaf in spaces.observation_leaves]
    return np.concatenate([part.cpu().numpy() for part in parts], -1, dtype=np.float32)


def following(plans: Tensor, head: ActionHead) -> Actor:
    """A plan stands for the actor's outputs at each step, so masks apply to it as usual. [plans, steps, outputs]"""
    steps = count()

    def act(inputs: Tensors, memory: Tensors) -> Decision:
        outputs = plans[inputs[JOB] % len(plans), next(steps)]
        return Decision(head.choose(head.restrict(outputs, inputs.get(MASK)), greedy=True), memory, {})

    return act


def play_once(collector: Collector, actor: Actor, seeds: Sequence[int], longest: int) -> Rollout:
    """Up to `longest` steps of one episode a row, for as many seeds as fit. The run does not report them."""
    with collector.fork(keep_episodes=False) as other:
        return other.collect_episodes(actor, seeds[: other.batch.size], horizon=longest)


class Search:
    def __init__(self, collector: Collector, head: ActionHead, seed: int, bar: float, allowance: int) -> None:
        """It looks for returns above `bar`, and plays about `allowance` steps at most."""
        self.policy = collector.policy
        self.head = head
        self.seed = seed
        self.bar = bar
        self.allowance = allowance
        self.length = max(1, allowance // collector.repeat // FEWEST_EPISODES)
        """Of the longest episode that it plays."""
        self.steps = 0
        self._last_news = 0
        self.rng = np.random.default_rng(seed)
        leaves = collector.policy.spaces.observation_leaves
        is_category = [bool(choice_counts(leaf.space)) for leaf in leaves for _ in range(math.prod(leaf.shape))]
        self.archive = Archive(np.array(is_category))
        self.trajectories: list[Trajectory] = []
        self.finds: list[Find] = []
        """The best so far, and the shorter of equals, first."""
        self._seen: list[Tensors] = []

    @property
    def is_over(self) -> bool:
        is_lost = self.archive.has_overflowed and not self.finds
        return is_lost or self.steps >= min(self.allowance, self._last_news + PATIENCE * self.allowance)

    def run(self, collector: Collector, steps: int) -> None:
        """Go on until it is over, or for about that many steps."""
        last_step = self.steps + steps
        while not self.is_over and self.steps < last_step:
            before = collector.steps
            has_news = self._play_round(collector)
            self.steps += collector.steps - before
            if has_news:
                self._last_news = self.steps

    def observed(self) -> Tensors:
        """The inputs of every step that it took."""
        return {key: torch.cat([inputs[key] for inputs in self._seen]) for key in self._seen[0]}

    def _play_round(self, collector: Collector) -> bool:
        """Whether it brought news: a better find or, while there is none, a new place."""
        plans = np.stack([self._plan(self.length) for _ in range(EPISODES_AT_ONCE)])
        actor = following(torch.from_numpy(plans).to(collector.device), self.head)
        rollout = play_once(collector, actor, [self.seed] * EPISODES_AT_ONCE, self.length)
        self._seen.append(rollout.observed())
        record = self.finds[0].reward if self.finds else self.bar
        first = len(self.trajectories)
        has_new_place = self._map(rollout, plans)
        self._keep_best(rollout, self.trajectories[first:])
        return self.finds[0].reward > record if self.finds else has_new_place

    def _map(self, rollout: Rollout, plans: np.ndarray) -> bool:
        """Add the round's trajectories, and the places on them. Tells whether any place was new."""
        first = len(self.trajectories)
        observations = next_observations(rollout, self.policy.spaces)
        for row, taken in enumerate(rollout.valid.sum(0)[:EPISODES_AT_ONCE].tolist()):
            cells = cells_of(observations[:taken, row], self.archive.is_category, LOOP_GRID)
            self.trajectories.append(Trajectory(plans[row, :taken].copy(), cells))
        steps, rows = (rollout.valid & ~rollout.ended).cpu().numpy().nonzero()
        return self.archive.add(Places(observations[steps, rows], first + rows, steps + 1, np.ones_like(steps)))

    def _keep_best(self, rollout: Rollout, trajectories: list[Trajectory]) -> None:
        for episode in rollout.episodes:
            if episode.reward > self.bar:
                self.finds.append(self._as_find(episode, trajectories[episode.row], rollout))
        self.finds = sorted(self.finds, key=lambda find: (-find.reward, len(find.plan)))[:KEPT_EPISODES]

    def _plan(self, length: int) -> np.ndarray:
        """Random outputs, most of them near the bounds of a Box, after the way to some known place."""
        hold = LONGEST_HOLD ** self.rng.random()
        draws = np.tanh(2 * self.rng.standard_normal((length + 1, self.head.size), np.float32))
        plan = draws[(self.rng.random(length) < 1 / hold).cumsum()]
        if len(self.archive.places.visits):
            episode, steps = self.archive.choose(self.rng)
            trajectory = self.trajectories[episode]
            way = trajectory.plan[:steps]
            if self.rng.random() < SHORTCUT_SHARE:
                way = way[without_loops(trajectory.cells[:steps])]
            plan[: len(way)] = way
        return plan

    def _as_find(self, episode: Episode, trajectory: Trajectory, rollout: Rollout) -> Find:
        """A policy without memory would take a loop again and again, so it is not shown one."""
        has_memory = bool(self.policy.initial_memory(1))
        steps = list(range(len(trajectory.plan)))
        if len(steps) > 1 and not has_memory:
            # The step that ends the episode is never a loop, whatever is seen after it.
            steps[:-1] = without_loops(trajectory.cells[:-1])
        inputs = {key: values[steps, episode.row].cpu() for key, values in rollout.inputs.items()}
        actions = rollout.actions[steps, episode.row].cpu()
        return Find(episode.reward, self.seed, torch.from_numpy(trajectory.plan), inputs, actions)
