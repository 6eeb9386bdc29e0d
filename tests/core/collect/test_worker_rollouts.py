"""Workers that act for themselves give what lockstep gives, and stop as promptly."""

from contextlib import closing

import pytest
import torch

import zoo
from support import ON_POLICY, metrics_of, same_weights, small, trained
from zoo.accelerator import accelerated, step
from zoo.collect.collector import Collector
from zoo.envs.backends.choose import open_batch
from zoo.envs.backends.workers import WorkerBatch
from zoo.onpolicy.noise import WithNoise, uniform_noise


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch):
    monkeypatch.setattr(step, "WARM_UP", 0)


@pytest.fixture
def horizons(monkeypatch):
    """It gets an entry for each rollout in workers."""
    taken = []
    roll_out = WorkerBatch.roll_out
    monkeypatch.setattr(WorkerBatch, "roll_out", lambda *arguments: taken.append(1) or roll_out(*arguments))
    return taken


def collect(collector, explore, horizon):
    head = collector.policy.head
    noise = uniform_noise(horizon, collector.rows, head.size, collector.device)
    return collector.collect(WithNoise(explore, map(head.noise, noise)), horizon)


def rollouts(agent, workers):
    torch.manual_seed(0)
    with closing(open_batch(agent.task, agent.env_spec, 5, "gymnasium", workers)) as batch:
        collector = Collector(batch, agent.policy)
        explore = accelerated(agent.policy.explore)
        collected = [collect(collector, explore, 9) for _ in range(3)]
        assert batch.acts_in_workers == (workers > 1) and collector.steps == 135
    return collected


@pytest.mark.parametrize("changes", [{}, {"env_args": {"continuous": True}}, {"conditioning": "film"}])
def test_acting_in_workers_gives_the_rollouts_of_one_process(changes, horizons):
    agent = small("epo", **changes)
    for shared, alone in zip(rollouts(agent, 3), rollouts(agent, 1), strict=True):
        assert shared.episodes == alone.episodes and shared.terminated.sum() < shared.ended.sum()
        for part in ("inputs", "finals", "actions", "notes", "rewards", "terminated", "ended", "valid"):
            torch.testing.assert_close(getattr(shared, part), getattr(alone, part), rtol=0, atol=0)
    assert len(horizons) == 2  # The first rollout records the policy.


@pytest.mark.parametrize("name", ON_POLICY)
def test_training_acts_in_workers_and_learns_the_same_weights(name, horizons, monkeypatch):
    monkeypatch.setattr(step, "CHECK_EVERY", 20)
    changes = {"hidden": [128, 128], "num_envs": 24, "steps": 1500, "evaluations": 0, "score_episodes": 0}
    agent = small(name, workers=2, **changes)
    rows = metrics_of(agent)
    assert 0 < len(horizons) < len(rows) - 1 and all(row["inference_seconds"] > 0 < row["env_seconds"] for row in rows)
    assert same_weights(agent, trained(name, workers=1, **changes))


@pytest.mark.parametrize(
    ("fault", "message"),
    [("raise", "the motor fell off"), ("observation", "non-finite observation"), ("reward", "non-finite reward")],
)
def test_a_fault_during_a_rollout_in_workers_is_named(fault, message):
    with pytest.raises(zoo.ZooError, match=message):
        trained("ppo", "Faulty", {"fault": fault, "after": 40}, workers=2, steps=2000, evaluations=0)


def test_an_interruption_stops_the_workers_within_a_step_and_leaves_them_idle(monkeypatch):
    agent = small("ppo")
    horizon = 1_000_000
    answers = []

    def check():
        if batch.workers and worker.unanswered:
            raise KeyboardInterrupt

    with closing(open_batch(agent.task, agent.env_spec, 2, "gymnasium", 2)) as batch:
        batch.await_start()
        (worker,) = batch.workers
        collector, explore = Collector(batch, agent.policy), accelerated(agent.policy.explore)
        collect(collector, explore, 5)
        collector.check = check
        answer = worker.answer
        monkeypatch.setattr(worker, "answer", lambda: answers.append(answer()))
        with pytest.raises(KeyboardInterrupt):
            collect(collector, explore, horizon)
        assert not worker.unanswered
    assert answers[-1] is None  # It gave up its rollout.
