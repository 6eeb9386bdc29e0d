"""Workers that act for themselves give what lockstep gives, and stop as promptly."""

from contextlib import closing

import pytest
import torch

import zoo
from support import ON_POLICY, metrics_of, same_weights, small, trained
from zoo.collect.collector import Collector
from zoo.envs.backends.choose import open_batch
from zoo.envs.backends.workers import WorkerBatch
from zoo.onpolicy.noise import uniform_noise
from zoo.onpolicy.numpy_actor import NumpyActor


def actor_of(agent, horizon, rows):
    policy = agent.policy
    return NumpyActor(policy, uniform_noise(horizon, rows, policy.head.size, policy.device))


def rollouts(agent, workers):
    torch.manual_seed(0)
    with closing(open_batch(agent.task, agent.env_spec, 5, "gymnasium", workers)) as batch:
        collector = Collector(batch, agent.policy)
        collected = [collector.collect(actor_of(agent, 9, 5), 9) for _ in range(3)]
        assert batch.acts_in_workers == (workers > 1) and collector.steps == 135
    return collected


@pytest.mark.parametrize("continuous", [False, True])
def test_acting_in_workers_gives_the_rollouts_of_one_process(continuous):
    agent = small("epo", env_args={"continuous": continuous})
    for shared, alone in zip(rollouts(agent, 3), rollouts(agent, 1), strict=True):
        assert shared.episodes == alone.episodes and shared.terminated.sum() < shared.ended.sum()
        for part in ("inputs", "finals", "actions", "notes", "rewards", "terminated", "ended", "valid"):
            torch.testing.assert_close(getattr(shared, part), getattr(alone, part), rtol=0, atol=0)


@pytest.mark.parametrize("name", ON_POLICY)
def test_training_acts_in_workers_and_learns_the_same_weights(name, monkeypatch):
    changes = {"hidden": [128, 128], "num_envs": 24, "steps": 1500, "evaluations": 0, "score_episodes": 0}
    horizons = []
    roll_out = WorkerBatch.roll_out
    monkeypatch.setattr(WorkerBatch, "roll_out", lambda *arguments: horizons.append(1) or roll_out(*arguments))
    agent = small(name, workers=2, **changes)
    rows = metrics_of(agent)
    assert len(horizons) == len(rows) and all(row["inference_seconds"] > 0 < row["env_seconds"] for row in rows)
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
        if batch.buffers.flags.any():
            raise KeyboardInterrupt

    with closing(open_batch(agent.task, agent.env_spec, 2, "gymnasium", 2)) as batch:
        batch.await_start()
        (worker,) = batch.workers
        answer = worker.answer
        monkeypatch.setattr(worker, "answer", lambda: answers.append(answer()))
        with pytest.raises(KeyboardInterrupt):
            Collector(batch, agent.policy, check=check).collect(actor_of(agent, horizon, 2), horizon)
        assert not worker.unanswered
    assert answers[-1] is None  # It gave up its rollout.
