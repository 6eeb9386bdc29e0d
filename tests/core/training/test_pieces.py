"""Training in several calls, by the clock, or from another model."""

import copy
import gc
import os
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zoo
from moody_env import Moody
from own_envs import Cue, learner
from support import AGENTS, metrics_of, same_weights, small
from zoo.envs import infer_spec, probe
from zoo.training import loop, selection
from zoo.training.goal import schedule_progress
from zoo.training.state import History
from zoo_cards import write_card

UNSCORED = {"evaluations": 0, "score_episodes": 0}


@pytest.mark.parametrize("env", [lambda: Moody(length=100), Moody(length=100)], ids=["copies", "instance"])
def test_episodes_go_on_from_one_short_call_to_the_next(env):
    agent = small("ppo", env, num_envs=2, **UNSCORED)
    for _ in range(12):
        agent.train(32)
    assert agent.history.episodes >= 2 and set(agent.history.recent_returns) == {100}


def test_they_start_afresh_if_the_user_has_played_in_the_instance():
    env = Moody(length=100)
    agent = small("ppo", env, **UNSCORED)
    for _ in range(3):
        agent.train(32)
    env.reset()
    env.time = 90
    agent.train(112)
    assert agent.history.recent_returns == [100]


def test_environments_that_were_left_open_are_closed_with_the_agent():
    def closing_copies(end):
        closed = []
        kind = type("Closing", (Cue,), {"close": lambda self: closed.append(1)})
        agents = [learner(kind, num_envs=3, **UNSCORED)]
        agents[0].train(48)
        agents[0].train(48)
        copy.deepcopy(agents[0].open_environments)
        closed.clear()
        end(agents)
        gc.collect()
        return len(closed)

    assert closing_copies(lambda agents: agents[0].close()) == closing_copies(list.clear) == 3


def test_short_calls_follow_the_schedule_of_the_planned_run():
    def rates(*calls):
        agent = small("ppo", steps=1280, schedule="linear", normalise_observations=False, **UNSCORED)
        return [row["learning_rate"] for steps in calls for row in metrics_of(agent, steps=steps)]

    assert rates(*[128] * 10)[2:] == rates(1280)[2:]
    assert rates(1280, 128)[-1] == pytest.approx(rates(1280)[0] / 2)


@pytest.mark.parametrize("name", ["ppo", "epo", "wm-ppo"])
def test_calls_shorter_than_a_cycle_take_whole_cycles_on_credit(name):
    agent = small(name, steps=2000, num_envs=8, **UNSCORED)
    ends = [row["step"] for _ in range(40) for row in metrics_of(agent, steps=50)]
    assert min(later - earlier for earlier, later in pairwise(ends[4:-1])) >= 128
    assert 2000 <= agent.history.steps < 2016


@given(st.integers(0, 999), st.integers(1, 999), st.integers(1, 999), st.floats(0, 1, exclude_max=True))
def test_a_schedule_stays_in_range_and_moves_forward(first, more, planned, share):
    def progress(steps):
        return schedule_progress(History(steps=steps, total=first + more, first_step=first), planned)

    assert 0 <= progress(first) <= progress(first + int(share * more)) < 1


@pytest.mark.parametrize("name", AGENTS)
def test_a_changed_setting_is_obeyed_or_refused(name):
    agent = small(name, steps=256, **UNSCORED)
    agent.train()
    control = copy.deepcopy(agent)
    for change in ({"frame_stack": 2}, {"width": 12} if "width" in vars(agent.settings) else {"hidden": (5,)}):
        with pytest.raises(zoo.UsageError, match=next(iter(change))):
            agent.settings = replace(agent.settings, **change)
    agent.settings = replace(agent.settings, learning_rate=0.03)
    for one in (agent, control):
        one.train(out=f"runs/{id(one)}")
    assert not same_weights(agent, control) and zoo.load(agent.run).settings.learning_rate == 0.03


@pytest.mark.parametrize(
    ("name", "change"), [("ppo", {"optimiser": "soap"}), ("dqn", {"num_envs": 3}), ("dqn", {"buffer_size": 256})]
)
def test_a_setting_that_the_learning_state_depends_on_never_breaks_it(name, change):
    agent = small(name, optimiser="adam", **UNSCORED)
    agent.train()
    try:
        agent.settings = replace(agent.settings, **change)
    except zoo.UsageError as error:
        assert "cannot change" in str(error)
    agent.train(out="run")
    assert zoo.resume("run", steps=1200).train().steps >= 1200


def after_an_early_best(name):
    """It holds its best weights, and learning left off at later ones."""
    agent = small(name, steps=256, **UNSCORED)
    agent.train()
    best = agent.weights()
    agent.train()
    agent.run_state.best_weights, agent.run_state.latest_weights = best, agent.weights()
    agent.policy.load_state_dict(best)
    agent.history.best_score, agent.history.best_step = 1e9, 256
    return agent


@pytest.mark.parametrize("is_overwritten", [False, True])
def test_a_weight_that_is_frozen_between_calls_keeps_the_value_that_the_user_saw(is_overwritten):
    agent = after_an_early_best("dqn")
    weight = next(agent.policy.network.parameters()).requires_grad_(False)
    weight += is_overwritten
    seen = weight.clone()
    agent.settings = replace(agent.settings, evaluations=1)
    unchanged = []
    agent.train(callback=lambda cycle: unchanged.append(torch.equal(weight, seen)))
    assert all(unchanged) and torch.equal(weight, seen)


def test_otherwise_learning_goes_on_from_the_latest_weights():
    agent = after_an_early_best("dqn")
    latest = agent.latest_weights
    agent.begin_learning()
    assert same_weights(agent.weights(), latest)


@pytest.mark.parametrize(
    ("name", "original", "target"),
    [("dqn", "network", "slow_network"), ("sac", "critics", "slow_critics"), ("dpi", "value", "slow_value")],
)
def test_a_layer_without_weights_that_is_put_in_between_calls_reaches_the_target(name, original, target):
    agent = after_an_early_best(name)
    network = getattr(agent.policy, original)
    if name == "sac":
        network.activation = torch.nn.Softsign()
    else:
        network.body.layers.insert(1, torch.nn.Softsign())
    agent.train(out="run")
    assert torch.nn.Softsign in map(type, getattr(agent.policy, target).modules())


class Stages(Cue):
    is_hard = False

    def pay(self, action):
        """The hard stage wants the other answer, and pays less for it."""
        return 0.5 * (action != self.bit) if self.is_hard else float(action == self.bit)


@pytest.mark.parametrize("when", ["between calls", "in a callback"])
def test_the_best_score_of_an_earlier_task_does_not_keep_its_weights(when):
    def harden(cycle):
        env.is_hard |= cycle.metrics["step"] >= 512

    env = Stages()
    agent = learner(env, evaluations=6, entropy=0.3, num_envs=1, horizon=64)
    if when == "between calls":
        agent.train(512)
        env.is_hard = True
    assert agent.train(3072, callback=harden if when == "in a callback" else ()).mean_reward == 2


def test_a_run_is_never_written_over_another():
    first = small("ppo", **UNSCORED)
    first.train(64, out="run")
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    small("dqn", **UNSCORED).train(64, out="run")
    assert first.train(64).run == Path.cwd().parent / "run" and zoo.load("run").name == "dqn"
    Path("../run").rename("../kept")
    Path("run").rename("../run")
    for write in (lambda: first.train(64), lambda: zoo.load("../kept").save("../run/model")):
        with pytest.raises(zoo.UsageError, match="run"):
            write()
    assert zoo.load("../run").name == "dqn"


def test_the_card_of_a_resumed_run_says_that_its_recipe_gives_other_weights():
    def card():
        write_card("run/model")
        return Path("run/model/README.md").read_text("utf-8")

    small("ppo", steps=64).train(out="run")
    assert "other weights" not in card()
    zoo.resume("run", steps=128).train()
    assert "resumed" in card()


@pytest.mark.parametrize(("length", "least_episodes"), [(10, 20), (200, 1), (-1, 0)])
def test_minutes_cover_the_evaluations_of_a_slow_simulator(length, least_episodes, monkeypatch):
    class Slow(Moody):
        def step(self, action):
            clock.now += 0.025
            return super().step(action)

    clock = SimpleNamespace(now=0.0, time=lambda: clock.now, monotonic=time.monotonic, perf_counter=time.perf_counter)
    for module in (loop, selection):
        monkeypatch.setattr(module, "time", clock)
    agent = zoo.make("ppo", lambda: Slow(length=length), workers=1)
    agent.env_spec = agent.env_spec._replace(step_seconds=0.025)
    clock.now = 103.0
    agent.train(minutes=1, started=100.0)
    assert 145 < clock.now < 161 and agent.results.get("episodes", 0) >= least_episodes and agent.history.steps > 1000


@pytest.mark.parametrize("name", ["ppo", "epo", "dqn"])
@pytest.mark.parametrize("slow", ["__init__", "reset"])
def test_minutes_cover_a_simulator_that_is_slow_to_start(name, slow, monkeypatch):
    def slowly(method, seconds):
        def call(*args, **kwargs):
            clock.now += seconds
            return method(*args, **kwargs)

        return call

    clock = SimpleNamespace(now=1.0, time=lambda: clock.now, perf_counter=lambda: clock.now, monotonic=time.monotonic)
    clock.process_time = clock.time
    for module in (loop, selection, probe, infer_spec):
        monkeypatch.setattr(module, "time", clock)
    kind = type("Slow", (Cue,), {slow: slowly(getattr(Cue, slow), 2), "step": slowly(Cue.step, 0.05)})
    zoo.make(name, kind, workers=1).train(minutes=1, started=1.0)
    assert 40 < clock.now < 64


class Mirror(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return -observation


def test_fine_tuning_keeps_the_task_and_the_learner_but_not_the_run():
    run = {"steps": 10**9, "keep_every": 1, "workers": 64, "evaluations": 0, "score_episodes": 0}
    task = {"env_args": {"g": 2.0}, "wrappers": [f"{__name__}:Mirror"]}
    theirs = zoo.make("ppo", "Pendulum-v1", hidden=(7,), reward_scale=0.1, **task, **run)
    ours = zoo.make("ppo", "Pendulum-v1", start_from=theirs.save("model"))
    assert ours.setup.environment == theirs.setup.environment
    assert (ours.settings.hidden, ours.settings.reward_scale) == ((7,), 0.1)
    assert not run.items() & vars(ours.settings).items()
    other = zoo.make("ppo", "Pendulum-v1", start_from="model", env_args={"g": 3.0}, wrappers=[])
    assert (other.task.args, other.task.wrappers, other.settings.reward_scale) == ({"g": 3.0}, (), 1)


@pytest.mark.filterwarnings("ignore:The observation does not fit")
@pytest.mark.parametrize("env", [Cue, lambda prize=1.0: Cue(prize)], ids=["class", "function"])
def test_the_saved_arguments_and_wrappers_go_to_an_environment_that_is_given_again(env):
    learner(env, env_args={"prize": 3.0}, wrappers=[Mirror], steps=32).train(out="run")
    for agent in (zoo.load("run", env=env), zoo.resume("run", env=env), learner(env, start_from="run")):
        assert agent.task.args == {"prize": 3.0} and len(agent.task.wrappers) == 1
    made = zoo.load("run", env=Mirror(Cue()))
    assert not made.task.wrappers and not zoo.load("run", env=lambda: Cue(2.0)).task.args


class Reversed(Cue):
    def pay(self, action):
        return self.prize * float(action != self.bit)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_fine_tuning_learns_rewards_of_another_scale(name):
    first = learner(Cue, name, env_args={"prize": 1e6}, steps=256)
    first.train(out="run")
    second = learner(Reversed, name, env_args={"prize": 1.0}, start_from="run", steps=3000)
    assert second.train().mean_reward == 4 and (first.reward_unit, second.reward_unit) == (1e6, 1)


def test_a_tilde_is_the_home_folder(monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path("home").absolute()))
    agent = small("ppo", steps=64)
    agent.train(out="~/run")
    zoo.export(zoo.load(agent.save("~/model")), "~/policy.onnx")
    zoo.resume("~/run", steps=128).train()
    zoo.compare("~/run").save("~/table.md")
    assert set(os.listdir("home")) == {"run", "model", "policy.onnx", "table.md"} and not Path("~").exists()
