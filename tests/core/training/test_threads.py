"""How many threads an update gets."""

import pytest
import torch

from support import small
from zoo.base import machine


@pytest.mark.parametrize(("variable", "expected"), [("1", 1), ("3,2", 3), ("64", 4), ("", 4), ("0", 4), ("many", 4)])
def test_omp_num_threads_limits_the_threads_of_a_large_network(variable, expected, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    used = []
    agent = small("ppo", "Spot", threads=0, steps=8, evaluations=0, score_episodes=0)
    agent.train(callback=lambda cycle: used.append(torch.get_num_threads()))
    assert set(used) == {expected}


@pytest.mark.parametrize(
    ("width", "minibatch", "cores", "expected"), [(256, 256, 4, 2), (256, 256, 1, 1), (256, 32, 4, 1), (64, 256, 4, 1)]
)
def test_a_heavy_update_from_replay_gets_a_second_thread(width, minibatch, cores, expected, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    used = []
    agent = small("sac", hidden=[width] * 2, minibatch=minibatch, threads=0, steps=8, evaluations=0, score_episodes=0)
    agent.train(callback=lambda cycle: used.append(torch.get_num_threads()))
    assert set(used) == {expected}
