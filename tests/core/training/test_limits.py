"""Silence, endless episodes, memory and sizes: a run says what is wrong, early."""

import signal
import threading
from pathlib import Path

import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

import zoo
from moody_env import Moody
from support import cli, metrics_of, small
from zoo.base import silence
from zoo.training import memory, watchdog


def test_a_long_silence_is_reported_with_its_stack(monkeypatch, caplog):
    monkeypatch.setattr(silence, "SILENCE_SECONDS", 0.3)
    small("ppo", Moody, {"mood": "doze"}, num_envs=2, steps=128).train()
    assert "has not answered" in caplog.text and "in doze" in caplog.text and "time.sleep(1)" in caplog.text


def test_no_watching_thread_outlives_training():
    before = threading.enumerate()
    with silence.reporting_silence():
        small("ppo", steps=64).train()
    assert set(threading.enumerate()) <= set(before)


def test_a_signal_breaks_into_a_stuck_callback(monkeypatch):
    def stuck(cycle):
        signal.raise_signal(signal.SIGTERM)
        threading.Event().wait(30)
        pytest.fail("nothing broke in")

    monkeypatch.setattr(watchdog, "BREAK_IN_SECONDS", 0)
    monkeypatch.setattr(watchdog, "STUCK_SECONDS", 0.1)
    monkeypatch.setattr(watchdog, "LEAVE_SECONDS", 600)
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with pytest.raises(zoo.Interrupted) as stop:
        small("ppo").train(out="run", callback=stuck)
    assert stop.value.signal_number == signal.SIGTERM and zoo.resume("run").history.steps > 0
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    assert signal.set_wakeup_fd(-1) == -1


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs SIGHUP")
def test_a_run_under_nohup_goes_on():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert small("ppo").train(callback=lambda cycle: signal.raise_signal(signal.SIGHUP)).steps == 512
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_module_that_exits_as_it_is_imported_has_failed():
    Path("parses_arguments.py").write_text("import sys; sys.exit(0)")
    assert cli("check", "parses_arguments.py:Env").refused("called sys.exit(0)", status=1)


def test_a_callback_that_exits_keeps_its_status_and_the_run():
    def leave(cycle):
        raise SystemExit(3)

    with pytest.raises(SystemExit, match="3"):
        small("ppo").train(out="run", callback=leave)
    assert zoo.resume("run").history.steps > 0


MANY_EPISODES = {"evaluations": 8, "eval_episodes": 40, "score_episodes": 100, "episode_limit": 1000}
ENDLESS = {
    "no limit": lambda: Moody(length=-1),
    "a limit out of reach": lambda: TimeLimit(Moody(length=-1), 10**9),
}


@pytest.mark.parametrize("env", ENDLESS.values(), ids=ENDLESS)
def test_endless_episodes_are_evaluated_within_the_budget(env):
    agent = small("ppo", env, steps=1000, **MANY_EPISODES)
    Moody.steps = 0
    outcome = agent.train()
    assert Moody.steps < 10_000  # In full, they would take 420,000.
    assert (outcome.mean_reward, agent.results["episodes"], agent.results["cut_at"]) == (1000, 1, 1000)


def test_a_larger_budget_affords_more_endless_episodes():
    endless = SyncVectorEnv([ENDLESS["no limit"]] * 4)
    agent = small("ppo", endless, steps=2000, horizon=256, evaluations=0, score_episodes=100, episode_limit=400)
    assert agent.train().mean_reward == 400 and agent.results["episodes"] == 2


def test_long_episodes_that_do_end_are_all_played():
    agent = small("ppo", Moody, {"length": 150}, steps=64, **MANY_EPISODES | {"score_episodes": 35})
    assert metrics_of(agent)[-1]["eval_return"] == 150 and agent.results["episodes"] == 35
    assert "cut_at" not in agent.results


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("ppo", {"horizon": 4096, "num_envs": 512}, "observations.*Lower num_envs or horizon"),
        ("ppo", {"hidden": (800, 800)}, "network.*Lower hidden"),
        ("dqn", {"buffer_size": 10**7}, "replay buffer.*Lower buffer_size or buffer_mb"),
    ],
)
def test_a_run_that_cannot_fit_in_memory_is_refused_beforehand(name, settings, words, monkeypatch):
    monkeypatch.setattr(memory, "memory", lambda: 10 << 20)
    with pytest.raises(zoo.UsageError, match=words):
        small(name, steps=10**7, **settings).train(out="run")
    assert not Path("run").exists()


def test_a_large_replay_buffer_that_a_short_run_leaves_empty_is_allowed(monkeypatch):
    monkeypatch.setattr(memory, "memory", lambda: 10 << 20)
    assert small("dqn", buffer_size=10**7).train().steps == 512


def test_running_out_of_memory_while_learning_names_settings_and_saves():
    def gorge(module, inputs, output):
        if output.requires_grad and agent.history.steps:
            torch.empty(1 << 55)

    agent = small("ppo")
    agent.policy.actor.register_forward_hook(gorge)
    with pytest.raises(zoo.ZooError, match=r"Memory ran out while learning.*Lower minibatch"):
        agent.train(out="run")
    assert zoo.resume("run").history.steps > 0


def test_running_out_of_memory_while_acting_tells_a_rollout_from_an_evaluation():
    agent = small("dqn", warmup=0)
    agent.policy.network.register_forward_hook(lambda *_: torch.empty(1 << 55))
    with pytest.raises(zoo.ZooError, match=r"while evaluating.*Lower eval_episodes"):
        zoo.evaluate(agent, 1)
    with pytest.raises(zoo.ZooError, match=r"while collecting a rollout.*Lower num_envs"):
        agent.train()


def test_a_box_with_many_distinct_bounds_is_saved_exactly():
    agent = small("ppo", Moody, {"size": 110_000}, steps=16, num_envs=2, hidden=(2,), evaluations=0, score_episodes=0)
    agent.train(out="run")
    for again in (zoo.load("run"), zoo.resume("run")):
        assert (again.spaces.observation.low == agent.spaces.observation.low).all()
        assert (again.spaces.observation.high == agent.spaces.observation.high).all()


def test_what_loading_would_refuse_is_refused_before_training():
    agent = small("ppo", Moody, {"size": 600_000}, num_envs=2, hidden=(1,))
    Moody.steps = 0
    for write in (lambda: agent.train(out="run"), lambda: agent.save("run")):
        with pytest.raises(zoo.UsageError, match=r"limit is 3\.5 MiB.*'spaces'"):
            write()
    assert not Moody.steps and not Path("run").exists()
