"""The suite's tasks, references and bar are sound. No agent is trained here."""

import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from suite import admission, connect_four, references, report, runs
from suite.task import episode_return, rule_returns
from suite.tasks import OUTSIDE, OWN, SPARSE, TASKS


def result(name, returns=None, label="ours", agent="auto"):
    outcome = {"error": "crashed"} if returns is None else {"returns": list(returns)}
    return {"label": label, "task": name, "recipe": {"agent": agent}} | outcome


def target(name):
    return np.array(references.read()[name]["returns"])


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized|not having a spec|unconventional shape)")
@pytest.mark.parametrize("name", OWN)
def test_own_task_passes_the_checker_and_stays_in_its_space(name):
    env = OWN[name].make()
    check_env(env, skip_render_check=True)

    def any_action(observation, _):
        assert observation in env.observation_space
        return env.action_space.sample()

    for seed in range(3):
        episode_return(env, seed, any_action)


@pytest.mark.parametrize("name", OWN)
def test_kept_reference_is_what_the_rule_scores(name):
    task = OWN[name]
    assert rule_returns(task.make(), task.rule, task.seeds[:3]) == pytest.approx(target(name)[:3], rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("name", TASKS)
def test_reference_meets_the_bar_and_chance_does_not(name):
    task, returns = TASKS[name], target(name)
    assert len(returns) == task.episodes
    assert report.meets_bar(task, returns + report.ROUNDING, returns)
    assert not report.meets_bar(task, np.full(task.episodes, references.read()[name]["chance"]), returns)


@pytest.mark.parametrize("group", [OWN, OUTSIDE, SPARSE])
def test_a_third_is_held_aside(group):
    assert 3 * sum(task.held_aside for task in group.values()) == len(group)


def test_exact_optimum_agrees_with_playing_its_policy():
    returns = target("admission")
    assert returns.mean() == pytest.approx(admission.solve()[1], abs=3 * returns.std() / len(returns) ** 0.5)


@pytest.mark.parametrize("way", [(0, 1), (1, 0), (1, 1), (-1, 1)])
def test_connect_four_sees_each_gap_in_a_line(way):
    line = [connect_four.bit((3 if way[0] < 0 else 0) + way[0] * i, way[1] * i) for i in range(4)]
    assert all(connect_four.winning_cells(sum(line) - gap) & gap for gap in line)


def test_a_rule_is_matched_within_the_noise_of_the_paired_difference():
    returns = target("stock")
    assert report.meets_bar(TASKS["stock"], returns - 1 + np.resize([20, -20], len(returns)), returns)
    assert not report.meets_bar(TASKS["stock"], returns - 1, returns)


def test_an_optimum_is_met_within_a_twentieth():
    task, returns = TASKS["repeat-previous"], target("repeat-previous")
    assert report.meets_bar(task, 0.96 * returns, returns)
    assert not report.meets_bar(task, 0.94 * returns, returns)


def test_table_takes_the_median_seed_and_counts_a_failure_as_chance():
    stock = [result("stock", target("stock") + shift) for shift in (-500, 0, 900)]
    baseline = result("jobs", target("jobs"), "theirs", runs.BASELINE)
    text = report.markdown([*stock, result("jobs"), baseline])
    for words in ("(1.00) ✓, worst of 3", "| failed |", "1 of 2 (50%)", "jobs (0.00)", "| jobs | none |"):
        assert words in text


@pytest.mark.skipif(sys.platform == "win32", reason="The benchmarks time processes with wait4.")
def test_a_crash_is_recorded_and_the_rest_go_on(monkeypatch, tmp_path):
    monkeypatch.setattr(runs, "WORK", tmp_path)
    monkeypatch.setattr(runs, "ZOO", [sys.executable, "-c", "raise SystemExit('broken')"])
    results = list(runs.run_all(runs.Recipe("auto", 1, {}, 1), [("stock", 1), ("jobs", 1)]))
    assert [each["error"].split()[-1] for each in results] == ["broken", "broken"]
