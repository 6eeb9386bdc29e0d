"""Classes, functions and closures in worker processes."""

import itertools
import os
import threading
from types import SimpleNamespace

import gymnasium
import pytest

import toy_envs
from support import same_weights, small
from zoo.envs import probe
from zoo.envs.backends import choose

BRIEF = {"steps": 256, "evaluations": 0, "score_episodes": 0}


def located(prizes):
    """A class that no other process could import, and that reads a variable of the program's."""

    class Located(toy_envs.Match):
        def judge(self, action):
            reward, *ends = super().judge(action)
            return reward * prizes[0], *ends

        def process(self):
            return os.getpid()

    return Located


def processes_in_each_cycle(agent, then=lambda: None):
    counts = []
    agent.train(callback=lambda cycle: counts.append(len(set(cycle.call("process")))) or then())
    return counts


def as_id(kind):
    gymnasium.register("pickled/Located-v0", kind)
    return "pickled/Located-v0"


@pytest.mark.parametrize("form", [lambda kind: lambda: kind(), as_id], ids=["function", "id"])
def test_it_runs_in_workers_with_the_same_result(form):
    env = form(located([3.0]))
    alone, shared = (small("ppo", env, workers=workers, **BRIEF) for workers in (1, 2))
    assert [processes_in_each_cycle(agent)[-1] for agent in (alone, shared)] == [1, 2]
    assert same_weights(alone, shared)


@pytest.mark.parametrize(("seconds", "processes"), [(1e-5, 1), (0.002, 2)])
def test_the_cost_of_a_step_chooses_the_workers(seconds, processes, monkeypatch):
    monkeypatch.setattr(choose, "cores", lambda: 2)
    clock = itertools.count(step=seconds)  # A real one would measure how busy the machine is.
    monkeypatch.setattr(probe, "time", SimpleNamespace(perf_counter=clock.__next__, process_time=clock.__next__))
    agent = small("ppo", located([1.0]), workers=0, num_envs=4, **BRIEF)
    assert processes_in_each_cycle(agent)[-1] == processes


def test_what_a_script_has_set_in_its_own_module_reaches_the_workers(monkeypatch):
    monkeypatch.setattr(toy_envs.Match, "level", 9, raising=False)
    levels = []
    agent = small("ppo", located([1.0]), workers=2, **BRIEF)
    agent.train(callback=lambda cycle: levels.append((set(cycle.call("level")), len(set(cycle.call("process"))))))
    assert levels[-1] == ({9}, 2)


def test_a_variable_that_a_callback_changes_brings_the_copies_home():
    prizes = [1.0]
    agent = small("ppo", located(prizes), workers=2, **BRIEF | {"steps": 600})
    counts = processes_in_each_cycle(agent, then=lambda: prizes.insert(0, 0.0))
    assert (counts[0], counts[-1], agent.history.episode_return) == (2, 1, 0)


def test_the_environments_own_variables_do_not():
    cache = {}

    class Caching(located([1.0])):
        def judge(self, action):
            cache.setdefault("first", 1)
            return super().judge(action)

    agent = small("ppo", Caching, workers=2, **BRIEF)
    assert set(processes_in_each_cycle(agent, then=cache.clear)) == {2}


def test_an_environment_that_writes_to_the_programs_variables_or_cannot_travel_stays_here():
    made, lock, kind = [], threading.Lock(), located([1.0])
    for make in (lambda: made.append(1) or kind(), lambda: lock and kind()):
        assert set(processes_in_each_cycle(small("ppo", make, workers=2, **BRIEF))) == {1}


def test_spaces_that_a_class_shares_are_no_shared_variables():
    kind = type("Plain", (located([1.0]),), {"action_space": gymnasium.spaces.Discrete(2)})
    assert set(processes_in_each_cycle(small("ppo", lambda: kind(), workers=2, **BRIEF))) == {2}
