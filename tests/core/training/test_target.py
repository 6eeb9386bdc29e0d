"""`stop_at`: when the target is tested, and what it takes to confirm it."""

from contextlib import closing
from itertools import pairwise

import pytest

import zoo
from moody_env import Moody
from support import same_weights, small
from toy_envs import Steady
from zoo.evaluation.scores import Evaluation
from zoo.training.selection import Evaluator
from zoo.training.state import History


def evaluator_of(agent, history):
    agent.run_state.history = history
    return closing(Evaluator(agent, lambda: None, 0))


def test_stop_at_ends_the_run_only_once_the_score_is_confirmed():
    reached = small("ppo", "Match", steps=20_000).train(stop_at=0.9)
    assert reached.reached and reached.steps < 10_000 and reached.mean_reward >= 0.9
    missed = small("ppo", "Match", steps=1000).train(stop_at=1.5)
    assert missed.reached is False and missed.steps == 1000


@pytest.mark.parametrize(
    ("training_return", "last_test_steps", "is_confirmed"),
    [(0.5, 0, False), (0.6, 0, True), (0.6, 900, False), (0.8, 900, True)],
)
def test_the_target_is_tested_early_while_tests_are_cheap(training_return, last_test_steps, is_confirmed):
    agent = small("ppo", "Match", steps=10_000)
    agent.train()
    history = History(steps=1000, total=10_000, stop_at=0.9, lowest_return=0, recent_returns=[training_return])
    with evaluator_of(agent, history) as evaluator:
        evaluator.test_steps = last_test_steps
        assert bool(evaluator.confirm(None)) == is_confirmed


def test_tests_of_the_target_start_close_together_and_spread_out(monkeypatch):
    history = History(total=120_000, stop_at=0.9, lowest_return=0, recent_returns=[0.9])
    tested = []
    monkeypatch.setattr(Evaluator, "_test", lambda *_, greedy: tested.append(history.steps))
    with evaluator_of(small("ppo", "Match"), history) as evaluator:
        for steps in range(100, history.total + 1, 100):
            history.steps = steps
            evaluator.confirm(None)
    gaps = [later - earlier for earlier, later in pairwise(tested)]
    assert gaps == sorted(gaps) and (gaps[0], gaps[-1]) == (600, 2000) and len(tested) < 75


class Scripted(Steady):
    """Episodes of one step, which pay the given returns in the order in which they start."""

    returns = iter(())

    def begin(self):
        self.prize = next(Scripted.returns, 0.0)

    def judge(self, action):
        return self.prize, True, False


@pytest.mark.parametrize(
    ("returns", "known", "played", "is_confirmed"),
    [
        ([11] * 100, None, 100, True),
        ([9] * 8 + [99] * 92, None, 8, False),
        ([1, 21] * 50, None, 8, False),  # The mean is above the target, but by too little for such a spread.
        ([11] * 8 + [9] * 16 + [99] * 76, None, 24, False),
        ([11] * 24 + [9.7] * 76, None, 100, False),
        ([9] * 8 + [11] * 92, 10, 100, True),
        ([11] * 100, 9, 0, False),
    ],
)
def test_a_test_of_the_target_gives_up_early_or_counts_every_episode(returns, known, played, is_confirmed):
    agent = small("ppo", Scripted, workers=1)
    history = History(steps=1000, total=10_000, stop_at=10, lowest_return=0, recent_returns=[10])
    with evaluator_of(agent, history) as evaluator:
        Scripted.returns = iter(returns)
        evaluation = evaluator.confirm(known and Evaluation([known], [1], {}, 0))
    assert 100 - len(list(Scripted.returns)) == played
    assert (evaluation and sorted(evaluation.returns)) == (sorted(returns) if is_confirmed else None)


def test_the_confirmation_is_the_score_on_its_seeds_with_any_number_of_workers():
    agents = [small("ppo", "Match", steps=20_000, workers=workers) for workers in (1, 2)]
    outcomes = [agent.train(stop_at=0.7) for agent in agents]
    results = agents[0].results
    again = zoo.evaluate(agents[0], episodes=results["episodes"], seed=results["eval_seed"])
    assert outcomes[0].reached and again.episodes == 100 and same_weights(*agents)
    assert again.mean_reward == outcomes[0].mean_reward == outcomes[1].mean_reward


def test_testing_a_target_on_endless_episodes_stays_within_the_budget():
    agent = small("ppo", lambda: Moody(length=-1), episode_limit=5000)
    history = History(steps=1000, total=10_000, stop_at=100, lowest_return=0, recent_returns=[100])
    with evaluator_of(agent, history) as evaluator:
        Moody.steps = 0
        evaluation = evaluator.confirm(None)
    assert evaluation.mean_reward == 5000 and Moody.steps < 20_000  # In full, they would take 500,000.
