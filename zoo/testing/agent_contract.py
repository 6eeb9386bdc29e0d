"""What every agent must do: train from a seed, save, resume, keep its budget and act."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from signal import SIGINT
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatten
from gymnasium.vector.utils import batch_space, iterate

from zoo.api import evaluate, load, make, resume
from zoo.errors import Interrupted, UsageError
from zoo.testing.learning_contract import LearningContract
from zoo.testing.policy_contract import PolicyContract
from zoo.testing.probes import probe_id
from zoo.testing.subject import same_weights, sample_observations
from zoo.training.callbacks import Cycle
from zoo.training.checkpoint import snapshot
from zoo.training.run_folder import read_metrics

_ACT_IN_A_NEW_PROCESS = """
import json, pickle, sys, gymnasium, zoo
agent = zoo.load(sys.argv[1])
actions = [agent.act(observation) for observation in pickle.load(sys.stdin.buffer)]
print(json.dumps([gymnasium.spaces.flatten(agent.spaces.action, action).tolist() for action in actions]))
"""


class AgentContract(PolicyContract, LearningContract):
    """The tests that every agent must pass. Pytest collects them from a subclass whose name starts with `Test`.

    ```python
    class TestReinforce(AgentContract):
        agent = "reinforce"
    ```
    """

    def test_the_seed_alone_decides_the_weights(self) -> None:
        first = self.trained(seed=3)
        torch.manual_seed(99)
        assert same_weights(first, self.trained(seed=3)), "The same seed gave other weights."
        assert not same_weights(first, self.trained(seed=4)), "Another seed gave the same weights."
        assert not same_weights(first, self.make(seed=3)), "Training changed nothing."

    def test_a_new_process_loads_a_model_and_acts_identically(self, tmp_path: Path) -> None:
        agent = self.trained()
        observations = sample_observations(agent, 40)
        output = subprocess.check_output(
            [sys.executable, "-c", _ACT_IN_A_NEW_PROCESS, agent.save(tmp_path / "model")],
            input=pickle.dumps(observations),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        space = agent.spaces.action
        actions = [agent.act(observation) for observation in observations]
        assert all(map(space.contains, actions)), "An action lies outside the action space."
        np.testing.assert_equal(json.loads(output.splitlines()[-1]), [flatten(space, action) for action in actions])

    def test_resuming_restores_everything_and_continues_one_curve(self, tmp_path: Path) -> None:
        def interrupt(cycle: Cycle) -> None:
            if cycle.metrics["step"] >= 500:
                raise Interrupted(SIGINT)

        run = tmp_path / "run"
        agent = self.make(steps=1024)
        with suppress(Interrupted):
            agent.train(out=run, callback=interrupt)
        assert 500 <= agent.history.steps < 1024, "The run must stop part of the way. Give it shorter cycles."

        resumed = resume(run)
        resumed_again = resume(run)
        np.testing.assert_equal(_as_arrays(snapshot(resumed)), _as_arrays(snapshot(agent)))
        assert 1024 <= resumed.train().steps < 1200, "The resumed run missed its total."
        rows = list(read_metrics(run))
        for key in ("step", "seconds"):
            assert (np.diff([row[key] for row in rows]) > 0).all(), f"`{key}` must keep rising."
        resumed_again.train(out=tmp_path / "elsewhere")
        assert same_weights(resumed, resumed_again), "Resuming twice from one checkpoint gave different weights."

    def test_the_saved_model_is_the_best_one_with_its_own_score(self, tmp_path: Path) -> None:
        agent = self.make(evaluations=4, final_margin=0, score_episodes=6)
        agent.train(out=tmp_path / "run")
        scores = [row["eval_return"] for row in read_metrics(tmp_path / "run") if "eval_return" in row]
        np.testing.assert_equal(agent.history.best_score, max(scores))
        loaded = load(tmp_path / "run")
        assert same_weights(agent, loaded), "The saved weights are not those that the agent acts with."
        np.testing.assert_allclose(evaluate(loaded, 6).mean_reward, loaded.results["mean_reward"], rtol=1e-6)

    def test_acting_in_a_batch_equals_acting_alone(self) -> None:
        agent = self.trained()
        space = agent.spaces.action
        steps = [sample_observations(agent, 5, seed) for seed in range(3)]
        batches = [list(iterate(batch_space(space, 5), agent.act_batch(step))) for step in steps]
        for row in range(5):
            agent.reset()
            alone = [flatten(space, agent.act(step[row])) for step in steps]
            together = [flatten(space, batch[row]) for batch in batches]
            np.testing.assert_allclose(np.array(alone), np.array(together), atol=1e-4)

    def test_sampled_actions_vary(self) -> None:
        agent = self.make()
        (observation,) = sample_observations(agent, 1)
        actions = set()
        for _ in range(200):
            agent.reset()  # Or changes in memory alone would vary the action.
            actions.add(repr(agent.act(observation, deterministic=False)))
        assert len(actions) > 1, "With deterministic=False, the policy must sample."

    def test_a_budget_that_is_tiny_or_uneven_is_kept(self) -> None:
        for steps in (1, 137):
            agent = self.make()
            taken = agent.train(steps).steps
            assert steps <= taken <= steps + 2 * agent.settings.num_envs, f"A budget of {steps} steps took {taken}."

    def test_an_unsupported_space_is_refused_by_name(self) -> None:
        with np.testing.assert_raises_regex(UsageError, "Text is not a supported observation space"):
            make(self.agent, probe_id("Wordy"))


def _as_arrays(state: Any) -> Any:
    if isinstance(state, Mapping):
        return {key: _as_arrays(part) for key, part in state.items()}
    return state.cpu().numpy() if isinstance(state, torch.Tensor) else state
