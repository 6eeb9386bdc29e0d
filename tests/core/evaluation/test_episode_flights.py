"""Processes that play episodes for themselves give what lockstep gives, and stop as promptly."""

from contextlib import closing

import pytest

import zoo
from support import small, trained
from zoo.envs.backends import episode_flights
from zoo.envs.backends.batch import VALID
from zoo.envs.backends.choose import open_batch
from zoo.evaluation.scores import NothingEnded, fly_episodes, play


def batch_of(agent, size, workers):
    return closing(open_batch(agent.task, agent.survey, size, "gymnasium", workers))


def flown(agent, seeds, workers, size=6, check=lambda: None, patience=0):
    with batch_of(agent, size, workers) as batch:
        return fly_episodes(batch, agent.greedy_pilot(size), seeds, check, patience)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("episodes", [2, 17])
def test_a_flight_plays_the_episodes_of_an_evaluation(continuous, episodes, monkeypatch):
    agent = trained("epo", env_args={"continuous": continuous}, learning_rate=0.03, evaluations=0, score_episodes=0)
    seeds = range(40, 40 + episodes)
    usual = zoo.evaluate(agent, episodes=episodes, seed=seeds[0])
    shared = flown(agent, seeds, workers=3)
    assert shared.returns == pytest.approx(usual.returns, abs=1e-4) and len(set(usual.returns)) == episodes
    assert (shared.lengths, shared.info, shared.seed) == (usual.lengths, usual.info, usual.seed)

    monkeypatch.setattr(episode_flights, "LEG_SECONDS", 0)
    assert flown(agent, seeds, workers=1) == shared


@pytest.mark.parametrize("workers", [1, 2])
def test_patience_runs_out_only_if_nothing_has_ended_by_then(workers):
    agent = small("ppo", "CartPole-v1")
    seeds = range(6)
    whole = flown(agent, seeds, workers)
    shortest = min(whole.lengths)
    assert 1 < shortest < max(whole.lengths)
    assert flown(agent, seeds, workers, patience=shortest) == whole
    with pytest.raises(NothingEnded):
        flown(agent, seeds, workers, patience=shortest - 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "the motor fell off"),
        ("observation", "non-finite observation"),
        ("reward", "non-finite reward"),
        ("worker", "worker died"),
    ],
)
def test_a_fault_is_named(fault, message):
    with pytest.raises(zoo.ZooError, match=message):
        flown(small("ppo", "Faulty", {"fault": fault, "after": 40}), range(200), workers=2, size=2)


def test_a_fault_in_this_process_ends_the_workers_leg(monkeypatch):
    agent = small("ppo")
    monkeypatch.setattr(episode_flights.EpisodeFlight, "_step", lambda _: 1 / 0)  # Not in the worker.
    with batch_of(agent, 2, 2) as batch:
        with pytest.raises(ZeroDivisionError):
            fly_episodes(batch, agent.greedy_pilot(2), range(2000), lambda: None)
        (worker,) = batch.workers
        worker.answer()
        worker.ask("next_leg", 0)
        assert len(worker.answer().episodes) <= 1


def test_an_interruption_comes_through_and_leaves_the_batch_usable():
    agent = small("ppo")
    checks = []

    def check():
        checks.append(1)
        if len(checks) == 2:
            raise KeyboardInterrupt

    with batch_of(agent, 4, 2) as batch:
        with pytest.raises(KeyboardInterrupt):
            fly_episodes(batch, agent.greedy_pilot(4), range(200_000), check)
        assert play(agent, batch, range(9)).lengths == zoo.evaluate(agent, episodes=9, seed=0).lengths


def test_a_few_episodes_are_shared_between_the_processes():
    agent = small("ppo", "Steady", {"length": 3})
    with batch_of(agent, 12, 2) as batch:
        stepped_by_process = batch.buffers.flags[VALID].reshape(2, 6)
        play(agent, batch, range(4))
        assert stepped_by_process.sum(1).tolist() == [2, 2]
        fly_episodes(batch, agent.greedy_pilot(12), range(6), lambda: None)
        assert stepped_by_process.sum(1).tolist() == [3, 3]
