"""`auto`: what it chooses, what its trials decide, and that it leaves an ordinary model."""

import re
import shlex
import time

import pytest

import zoo
from structured_envs import Cheapest
from support import cli, metrics_of, same_weights, toy
from zoo.api import choosing
from zoo.api.choosing import Situation, Trial, affordable_steps, trial_of
from zoo.envs.backends.choose import useful_workers
from zoo.models.folder import ModelFolder
from zoo.testing import probes
from zoo_agents.auto.planning import plan
from zoo_cards import card

BRIEF = {"evaluations": 0, "score_episodes": 50, "workers": 1}
AGENTS = ("ppo", "sac", "dqn", "xqc")


class Waiting(probes.Match):
    def judge(self, action):
        time.sleep(0.005)
        return super().judge(action)


def plan_of(env, steps, agents=AGENTS, **args):
    return plan(Situation(zoo.make("ppo", env, env_args=args).env_spec, agents, steps))


@pytest.mark.parametrize(
    ("env", "args", "steps", "agent"),
    [
        (probes.Aim, {}, 10**6, "ppo"),
        (probes.Aim, {}, 5000, "xqc"),
        (probes.Match, {}, 5000, "xqc"),
        (probes.Match, {}, 100_000, "ppo"),
        (Waiting, {}, 100_000, "xqc"),
        (probes.Aim, {"high": float("inf")}, 5000, "ppo"),
        (probes.Match, {}, 10**6, "ppo"),
        (probes.Bits, {}, 10**6, "dqn"),
        (probes.Bits, {"continuous": True}, 10**6, "sac"),
    ],
)
def test_the_agent_follows_the_spaces_and_the_budget(env, args, steps, agent):
    assert plan_of(env, steps, **args).agent == agent


def test_a_larger_budget_gets_larger_rollouts_and_fewer_passes():
    few, many = (plan_of(probes.Match, steps).settings for steps in (50_000, 5_000_000))
    assert few["num_envs"] * few["horizon"] < many["num_envs"] * many["horizon"] and few["epochs"] > many["epochs"]


def test_a_setting_of_ones_own_is_kept_and_narrows_the_agents():
    agent = zoo.make("auto", probes.Match, duelling=False, learning_rate=0.004, **BRIEF)
    assert agent.train(300).agent == "dqn" and agent.settings.learning_rate == 0.004
    with pytest.raises(zoo.UsageError, match="learning_rate"):
        zoo.make("auto", probes.Match, lerning_rate=1)


@pytest.mark.parametrize(("env", "core"), [(probes.Recall, "gru"), (probes.Match, "none")])
@pytest.mark.slow
def test_trials_find_out_whether_it_needs_memory_and_are_paid_from_the_budget(env, core, monkeypatch):
    monkeypatch.setattr(choosing, "TRIAL_SHARE", 0.2)
    monkeypatch.setattr(choosing, "FEWEST_TRIAL_STEPS", 1000)
    agent = zoo.make("auto", env, seed=1, **BRIEF)
    outcome = agent.train(60_000)
    assert agent.settings.core == core and outcome.mean_reward > 0.95
    spent = int(re.search(r"trials of ([\d,]+) steps", agent.history.choice)[1].replace(",", ""))
    assert spent + outcome.steps == pytest.approx(60_000, rel=0.02) and len(agent.history.choice.splitlines()) == 2


def test_a_lead_within_the_noise_wins_no_trial():
    leader = Trial(first=0, last=10, error=1)
    assert [Trial(0, last, 1).beats(leader) for last in (9, 12, 20)] == [False, False, True]


def test_only_a_long_trial_with_rewards_to_learn_from_can_be_stuck(monkeypatch):
    def is_stuck(env, **args):
        agent = zoo.make("ppo", env, env_args=args, exploration_help="when_needed", **BRIEF)
        return trial_of(agent, metrics_of(agent, steps=10_000)[-1]).is_stuck

    assert not is_stuck(probes.Match, blind=True)
    monkeypatch.setattr(choosing, "STEPS_TO_LEARN", 10_000)
    assert is_stuck(probes.Match, blind=True) and not is_stuck(probes.Match) and not is_stuck(toy("Jackpot"))


@pytest.mark.slow
def test_it_learns_to_pick_a_row():
    agent = zoo.make("auto", Cheapest, seed=1, **BRIEF)
    assert agent.train(40_000).mean_reward > 0.9 and "rows" in agent.history.choice


def test_a_simulator_that_waits_gets_more_workers_than_cores(monkeypatch):
    monkeypatch.setattr("zoo.envs.backends.choose.cores", lambda: 2)
    waiting = zoo.make("ppo", Waiting).env_spec
    busy = waiting._replace(busy_share=1.0)
    assert useful_workers(busy, 32) == 2 < useful_workers(waiting, 32)
    assert affordable_steps(waiting, 1, one_copy=False) > affordable_steps(busy, 1, one_copy=False)


def test_the_command_says_why_and_its_card_repeats_the_run():
    ran = cli("train", "auto", "CartPole-v1", "--steps", 800, "--set", "score_episodes=4", "--json")
    agent = ran.json["agent"]
    assert f"auto chose {agent}" in ran.err
    assert cli("info", "auto", "CartPole-v1", "--json").json["agent"] == agent
    (command,) = re.findall(r"^zoo (train .*?)\n```", card.render(ModelFolder(ran.json["model"]), "m"), re.M | re.S)
    assert cli(*shlex.split(command.replace("\\\n", "")), "--out", "again").status == 0
    assert same_weights(zoo.load("again").weights(), zoo.load(ran.json["model"]).weights())


def test_check_says_what_it_would_choose():
    assert "would choose dqn" in cli("check", toy("Bits"), "--seconds", 0.1, "--json").json["choices"]["auto"]
