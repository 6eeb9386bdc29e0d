"""What every registered agent must do."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import zoo
from support import AGENTS, environment, metrics_of, same_weights, small, toy, trained
from zoo.training.checkpoint import snapshot
from zoo.training.run_folder import read_metrics

pytestmark = pytest.mark.parametrize("name", AGENTS)

ACT_ELSEWHERE = """
import json, numpy as np, zoo
agent = zoo.load("model")
print(json.dumps([np.asarray(agent.act(seen)).tolist() for seen in np.load("seen.npy")]))
"""


def flattened(state, prefix=""):
    if not isinstance(state, dict):
        return {prefix: state.tolist() if isinstance(state, torch.Tensor) else state}
    return {key: value for name, part in state.items() for key, value in flattened(part, f"{prefix}/{name}").items()}


def test_the_seed_alone_decides_the_weights(name):
    first = trained(name, seed=3)
    torch.manual_seed(99)
    assert same_weights(first, trained(name, seed=3))
    assert not same_weights(first, trained(name, seed=4))
    assert not same_weights(first, small(name, seed=3))


def test_a_new_process_loads_a_model_and_acts_identically(name):
    agent, seen = trained(name), 4 * np.random.default_rng(0).standard_normal((40, 2), np.float32)
    agent.save("model")
    np.save("seen.npy", seen)
    output = subprocess.run([sys.executable, "-c", ACT_ELSEWHERE], env=environment(), capture_output=True, check=True)
    actions = [agent.act(one) for one in seen]
    assert json.loads(output.stdout) == [np.asarray(action).tolist() for action in actions]
    assert all(map(agent.spaces.action.contains, actions))


def test_resuming_restores_everything_and_continues_one_curve(name):
    def interrupt(cycle):
        if cycle.metrics["step"] >= 500:
            raise zoo.Interrupted(2)

    agent = small(name, steps=1024)
    with pytest.raises(zoo.Interrupted):
        agent.train(out="run", callback=interrupt)
    resumed, again = zoo.resume("run"), zoo.resume("run")
    assert flattened(snapshot(resumed)) == flattened(snapshot(agent))
    assert 1024 <= resumed.train().steps < 1200
    rows = list(read_metrics(Path("run")))
    for key in ("step", "seconds"):
        assert (np.diff([row[key] for row in rows]) > 0).all()
    again.train(out="elsewhere")
    assert same_weights(resumed, again)


def test_the_saved_model_is_the_best_one_with_its_own_score(name):
    agent = small(name, evaluations=4, score_episodes=6)
    rows = metrics_of(agent, out="run")
    assert agent.history.best_score == max(row["eval_return"] for row in rows if "eval_return" in row)
    loaded = zoo.load("run")
    assert same_weights(agent, loaded)
    assert zoo.evaluate(loaded, 6).mean_reward == pytest.approx(loaded.results["mean_reward"])


def test_acting_in_a_batch_equals_acting_alone(name):
    agent, seen = trained(name), np.random.default_rng(0).standard_normal((3, 5, 2), np.float32)
    together = [agent.act_batch(step) for step in seen]
    for row in range(5):
        agent.reset()
        np.testing.assert_allclose([agent.act(step[row]) for step in seen], np.array(together)[:, row], atol=1e-4)


def test_sampled_actions_vary(name):
    agent = small(name)
    assert len({float(np.sum(agent.act(np.zeros(2), deterministic=False))) for _ in range(200)}) > 1


@pytest.mark.parametrize("steps", [1, 137])
def test_a_budget_smaller_than_a_cycle_or_uneven_is_kept(name, steps):
    assert steps <= small(name).train(steps).steps <= steps + 16


def test_an_unsupported_space_is_refused_by_name(name):
    with pytest.raises(zoo.UsageError, match="Text is not a supported observation space"):
        zoo.make(name, toy("Wordy"))
