"""The search for better episodes than a stalled policy plays, and learning from them."""

import secrets
from contextlib import closing
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import zoo
from support import ON_POLICY, metrics_of, same_weights, small
from toy_envs import CostlyLock
from zoo.base.team import ALONE
from zoo.collect.collector import Collector
from zoo.envs.backends.choose import open_batch
from zoo.exploration.go_explore import aid, self_imitation
from zoo.exploration.go_explore.aid import has_stalled
from zoo.exploration.go_explore.archive import MOST_CELLS, Archive, Places, without_loops
from zoo.exploration.go_explore.search import Search


class Drift(gymnasium.Env):
    """A random walk in so many dimensions, with nothing to gain."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, free, copies=1):
        self.free, self.copies = free, copies
        self.observation_space = Box(-np.inf, np.inf, (free * copies,))

    def _observe(self):
        return np.tile(self.np_random.normal(size=self.free), self.copies).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        return self._observe(), 0.0, self.time == 5, False, {}


class Wager(gymnasium.Env):
    """Six rounds in which to bet or pass. The seed decides which bets win, and nothing that is seen tells it."""

    observation_space, action_space = Discrete(7), Discrete(2)

    def __init__(self, odds):
        self.odds = odds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        has_won = self.np_random.random() < self.odds
        return self.time, action * (1.0 if has_won else -1.0), self.time == 6, False, {}


class Unseeded(Drift):
    """No seed repeats it."""

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._observe(), {}

    def _observe(self):
        return np.float32([secrets.randbelow(1000)])


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(aid, "FEWEST_STEPS", 100)
    monkeypatch.setattr(self_imitation, "PRETRAINING_UPDATES", 500)


def on_lock(name, env_args=None, **changes):
    settings = {"steps": 9000, "scouting": 0.3, "curiosity": 0, "learning_rate": 0.005, "horizon": 64, "evaluations": 0}
    return small(name, CostlyLock, env_args, seed=1, **settings | changes)


@pytest.mark.parametrize("name", ON_POLICY)
@pytest.mark.parametrize(("share", "score"), [(0.3, 1), (0, 0)])
def test_it_leads_a_stalled_policy_to_a_reward_behind_a_cost(name, share, score):
    assert on_lock(name, scouting=share).train().mean_reward == pytest.approx(score)


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    [{"env_args": {"masked": True}}, {"core": "gru"}, {"collection": "episodes", "episodes": 16}],
    ids=str,
)
def test_it_does_so_with_other_options(how):
    assert on_lock("ppo", **how).train().mean_reward == pytest.approx(1)


def test_the_search_is_paid_for_from_the_budget_and_reported():
    agent = on_lock("ppo")
    rows = metrics_of(agent)
    first = next(index for index, row in enumerate(rows) if "scouted_return" in row)
    cycle_steps = agent.settings.horizon * agent.settings.num_envs
    assert rows[first]["scouted_return"] == pytest.approx(1)
    assert cycle_steps < rows[first]["step"] - rows[first - 1]["step"] < 0.3 * 9000 + 2 * cycle_steps
    assert 9000 <= agent.history.steps < 9000 + cycle_steps


def test_an_episode_of_the_backward_curriculum_counts_towards_neither_the_return_nor_a_genes_fitness(monkeypatch):
    monkeypatch.setattr(self_imitation.SelfImitation, "_clone", lambda *arguments: None)
    played, judged, led = [], [], []

    def fitness(episode):
        judged.append(episode)
        return episode.reward

    def watched(*arguments, **keywords):
        rollout = collect(*arguments, **keywords)
        for episode in rollout.episodes:
            (led if episode.row in arguments[0].unreported else played).append(episode)
        return rollout

    agent = on_lock("epo", learning_rate=0, normalise_observations=False, fitness=fitness)
    collect, agent.collect_rollout = agent.collect_rollout, watched
    agent.train()
    assert max(episode.length for episode in led) >= 8
    assert agent.history.episodes == len(played)
    assert judged and not {*map(id, judged)} & {*map(id, led)}


def test_what_its_copy_plays_next_is_not_reported_either_until_it_gets_a_seed_of_its_own():
    agent = small("ppo", Drift, {"free": 1}, num_envs=2)
    with closing(open_batch(agent.task, agent.env_spec, 2, "gymnasium", 1)) as batch:
        collector = Collector(batch, agent.policy)

        def reported_rows():
            collector.finished = []
            collector.collect(agent.policy.explore, 20)
            return {episode.row for episode in collector.finished}

        reported_rows()
        plan = torch.zeros(3, agent.policy.head.size)
        self_imitation.SelfImitation(0, 0, 7, plan, {}, plan).start_backward_curriculum(collector, agent.policy)
        assert reported_rows() == {1}
        self_imitation.end_backward_curriculum(collector)
        assert reported_rows() == {0, 1}


def test_finds_are_cloned_without_losing_the_noise_that_other_worlds_need():
    agent = on_lock("ppo")
    agent.train(callback=lambda cycle: "scouted_return" in cycle.metrics and cycle.stop())
    taught = agent.aids["scouting"].imitation
    candidate = on_lock("ppo")
    taught.pretrain(candidate.policy, candidate.settings, ALONE)
    for _ in range(30):
        taught.imitate(candidate.policy, candidate.settings, ALONE)
    assert zoo.evaluate(candidate, 1).mean_reward == pytest.approx(1)
    assert zoo.evaluate(candidate, 200, deterministic=False).mean_reward < 0.5


def test_a_run_that_is_resumed_keeps_its_finds():
    agent = on_lock("ppo")
    agent.train(out="run", callback=lambda cycle: "scouted_return" in cycle.metrics and cycle.stop())
    agent.run_state.history.recent_returns = [0.0]
    resumed = zoo.resume("run", steps=9000)
    resumed.run_state.history.recent_returns = [0.0]
    rows = metrics_of(resumed, out="again")
    agent.train(9000 - agent.history.steps)
    assert rows[0]["scouted_return"] == pytest.approx(1)
    assert same_weights(agent, resumed)


@pytest.mark.parametrize(("free", "copies", "is_searched"), [(4, 1, True), (2, 3, True), (5, 1, False)])
def test_a_space_too_large_for_a_grid_costs_no_steps(free, copies, is_searched):
    agents = [small("ppo", Drift, {"free": free, "copies": copies}, steps=3000, scouting=share) for share in (0, 0.3)]
    for agent in agents:
        agent.train()
    assert same_weights(*agents) != is_searched


@pytest.mark.parametrize(("env", "changes"), [(Unseeded, {}), (Drift, {"one_copy": True, "horizon": 128})])
def test_there_is_no_search_where_seeds_repeat_nothing_or_there_is_one_copy(env, changes, monkeypatch):
    monkeypatch.setattr(Search, "_play_round", lambda *_: pytest.fail("It searched."))
    agent = small("ppo", env, {"free": 1}, steps=1500, scouting=0.3, **changes)
    agent.train()
    assert "scouting" not in agent.aids or agent.aids["scouting"].stage == "done"


def test_a_find_that_was_one_seeds_luck_is_not_cloned():
    agent = small("ppo", Wager, {"odds": 0.3}, num_envs=8, scouting=0.1)
    agent.begin_learning()
    with closing(open_batch(agent.task, agent.env_spec, 8, "gymnasium", 1)) as batch:
        collector = Collector(batch, agent.policy)
        for seed in range(50):  # Until one in which most bets win.
            search = Search(collector, agent.policy.head, seed, bar=3.5, allowance=8000)
            search.run(collector, 500)
            if search.finds:
                break
        before = agent.weights()
        agent.aids["scouting"]._imitate_if_general(
            self_imitation.SelfImitation.of(search.finds, search.bar), search, collector, recent=[0.0] * 20
        )
    assert agent.aids["scouting"].imitation is None and same_weights(agent, before)


def test_a_search_goes_on_from_one_short_budget_to_the_next():
    agent = on_lock("ppo")
    agent.begin_learning()
    agent.aids["scouting"].stage = "due"
    agent.run_state.history.recent_returns = [0.0]
    costs = []
    with closing(open_batch(agent.task, agent.env_spec, 8, "gymnasium", 1)) as batch:
        while agent.aids["scouting"].stage == "due":
            collector = Collector(batch, agent.policy)
            agent.aids["scouting"].before_rollout(collector, SimpleNamespace(spent=6000, progress=0.3, remaining=100))
            costs.append(collector.steps)
    assert len(costs) > 5 and max(costs[:-1]) < 300 and agent.aids["scouting"].imitation.reward == pytest.approx(1)


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([1, 2, 3, 4, 5, 6, 7, 8], False),
        ([1, 5, 9, 10, 10, 10, 10, 10.5], True),
        ([0] * 8, True),
        ([-8, -7, -6, -5, -4, -3, -2, -1], True),
        ([0, 0], False),
    ],
)
def test_a_stall_is_a_flat_curve_or_one_that_has_earned_nothing(returns, expected):
    assert has_stalled(returns) == expected


@given(st.lists(st.integers(0, 6), min_size=1, max_size=40))
def test_a_way_without_loops_is_unbroken_and_ends_in_the_same_cell(cells):
    kept = without_loops(np.array(cells))
    visited = [cells[step] for step in kept]
    assert len(set(visited)) == len(visited) and visited[-1] == cells[-1]
    assert [cells[step - 1] for step in kept[1:]] == visited[:-1]


def places(observations, episode, steps):
    count = len(observations)
    return Places(np.float32(observations), np.full(count, episode), np.array(steps), np.ones(count, int))


def test_the_archive_keeps_the_shortest_way_and_favours_the_rare_place():
    archive = Archive(np.array([False]))
    assert archive.add(places([[0]] * 50 + [[1]], 0, [1] * 50 + [9]))
    assert not archive.add(places([[0.999]], 1, [4]))
    assert archive.choose(np.random.default_rng(0)) == (1, 4)


def test_the_grid_coarsens_as_it_fills_but_categories_stay_apart():
    points = np.random.default_rng(0).random((20_000, 3))
    ordered, categories = Archive(np.zeros(3, bool)), Archive(np.ones(1, bool))
    ordered.add(places(points, 0, np.ones(len(points), int)))
    categories.add(places(np.arange(2 * MOST_CELLS)[:, None], 0, np.ones(2 * MOST_CELLS, int)))
    assert not ordered.has_overflowed and ordered.places.visits.sum() == len(points)
    assert len(categories.places.visits) == 2 * MOST_CELLS and categories.has_overflowed


@pytest.mark.slow
def test_workers_make_no_difference():
    agents = [on_lock("ppo", workers=workers, steps=6000) for workers in (1, 2)]
    assert all("scouted_return" in metrics_of(agent)[-1] for agent in agents)
    assert same_weights(*agents)
