import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import zoo
from own_envs import Cue, learner
from support import AGENTS, cli, flags, metrics_of, same_weights, small, trained, wander
from toy_envs import Steady
from zoo.base import files
from zoo.base.seeding import SCORE_SEED, SELECTION_SEED, training_seed
from zoo.evaluation.scores import Evaluation
from zoo.training import loop as training
from zoo.training import run_folder
from zoo.training.run_folder import read_metrics
from zoo.training.selection import Evaluator


def test_a_callback_sees_each_cycle_and_can_stop_the_run():
    outcome = small("ppo", steps=5000).train(callback=lambda cycle: cycle.metrics["step"] > 300 and cycle.stop())
    assert 300 < outcome.steps < 500 and outcome.mean_reward is not None


@pytest.mark.parametrize("workers", [1, 2])
def test_a_callback_can_call_into_every_environment(workers):
    answers = []

    def curriculum(cycle):
        answers.append((cycle.call("set_prize", 0.0), cycle.metrics["episode_return"]))

    small("ppo", "Match", workers=workers).train(callback=curriculum)
    assert answers[0][0] == [0.0] * 8 and answers[0][1] > 0 == answers[-1][1]


def test_settings_of_the_loop_itself():
    agent = small("ppo", "Match", evaluations=2, eval_episodes=3, score_episodes=7, keep_every=256, threads=2)
    threads = []
    agent.train(out="run", callback=lambda cycle: threads.append(torch.get_num_threads()))
    scores = [row["eval_return"] for row in read_metrics(Path("run")) if "eval_return" in row]
    assert len(scores) == 2 and all(round(3 * score, 6).is_integer() for score in scores)
    assert agent.results["episodes"] == 7 and set(threads) == {2} and torch.get_num_threads() == 1
    kept = [zoo.load(folder) for folder in Path("run/checkpoints").iterdir()]
    assert sorted(one.results["steps"] for one in kept) == [320, 512] and not same_weights(*kept)


def script_evaluations(monkeypatch, means):
    """Each evaluation has the next of these means, with a standard error of 1."""
    evaluations = (Evaluation([mean - 1, mean + 1], [1, 1], {}, 0) for mean in means)
    monkeypatch.setattr(Evaluator, "compare", lambda evaluator: next(evaluations))


@pytest.mark.parametrize(
    ("margin", "means", "step"),
    [(0, [10, 5, 9], 192), (2, [10, 5, 9], 576), (2, [10, 5, 7], 192), (2, [10, 9, 7.5], 192)],
)
def test_only_the_final_weights_get_the_benefit_of_the_doubt(margin, means, step, monkeypatch):
    agent = small("ppo", "Match", steps=576, evaluations=3, keep_every=192, final_margin=margin)
    script_evaluations(monkeypatch, means)
    agent.train(out="run")
    assert same_weights(zoo.load("run"), zoo.load(f"run/checkpoints/step-{step}"))


def test_fine_tuning_has_to_beat_its_start_outright(monkeypatch):
    trained("ppo", "CartPole-v1").save("start")
    agent = small("ppo", "CartPole-v1", start_from="start", evaluations=1, final_margin=2)
    script_evaluations(monkeypatch, [10, 9])
    agent.train()
    assert same_weights(agent, zoo.load("start"))


def test_numbers_in_info_are_logged_and_evaluated():
    agent = small("ppo", "Match", log_info="is_success")
    assert 0 < metrics_of(agent)[0]["info/is_success"] < 1
    evaluation = zoo.evaluate(agent, 20)
    assert evaluation.info == {"is_success": evaluation.mean_reward}


def test_shaping_never_reaches_reported_returns():
    assert metrics_of(small("ppo", "Steady", reward_shift=-9, reward_scale=3))[-1]["episode_return"] == 2


def test_the_kl_stop_cuts_epochs_short():
    assert {row["epochs"] for row in metrics_of(small("ppo", epochs=30, stop_kl=1e-4, schedule="constant"))} < {
        *range(30)
    }


def test_resuming_does_not_restart_the_schedule():
    trained("ppo").train(512, out="run")
    zoo.resume("run", steps=2048).train()
    rates = {row["step"]: row["learning_rate"] for row in read_metrics(Path("run"))}
    assert max(rate for step, rate in rates.items() if step > 1024) <= small("ppo").settings.learning_rate / 2


def test_scores_use_seeds_that_neither_training_nor_selection_does():
    assert SCORE_SEED + 100_000 < SELECTION_SEED < min(training_seed(seed) for seed in range(200)) - (1 << 28)


def test_fine_tuning_starts_from_the_model():
    origin = trained("ppo", "CartPole-v1")  # On a user's task, the statistics of returns would start afresh.
    origin.save("model")
    assert same_weights(origin, small("ppo", "CartPole-v1", start_from="model", seed=9))
    with pytest.raises(zoo.UsageError, match="does not fit"):
        small("ppo", "Match", start_from="model")


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 1, "RuntimeError: the motor fell off"), ("raise", 2, "the motor fell off"),
        ("worker", 2, "worker died"), ("observation", 1, "non-finite observation"), ("reward", 1, "non-finite reward"),
    ],
)  # fmt: skip
def test_a_failing_environment_is_named_and_the_run_is_saved(fault, workers, message):
    with pytest.raises(zoo.ZooError, match=message):
        small("ppo", "Faulty", {"fault": fault}, workers=workers, steps=5000).train(out="run")
    assert zoo.resume("run").history.steps > 300 and zoo.load("run").act([0, 0]) in (0, 1, 2)


@pytest.mark.parametrize("name", AGENTS)
def test_a_non_finite_loss_stops_the_run_and_spares_the_model(name):
    def poison(cycle):
        if cycle.metrics["step"] > 500 and not good:
            good.append(zoo.load("run").weights())
            for parameter in cycle.agent.policy.parameters():
                parameter.data.mul_(1e30)

    good = []
    with pytest.raises(zoo.ZooError, match=r"diverged|finite"):
        small(name, env_args=wander(name), steps=5000).train(out="run", callback=poison)
    assert same_weights(good[0], zoo.load("run"))


def test_a_failure_at_any_write_leaves_a_run_that_resumes(monkeypatch):
    replace, left = os.replace, 0

    def failing(*paths):
        nonlocal left
        if (left := left - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*paths)

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    for writes in range(8, 24):
        left = writes
        with monkeypatch.context() as patch, pytest.raises(zoo.ZooError, match="No space left"):
            patch.setattr(files.os, "replace", failing)
            small("ppo").train(out=f"run{writes}")
        zoo.load(f"run{writes}")
        assert zoo.resume(f"run{writes}").train().steps == 512


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file sizes")
def test_a_disk_that_fills_within_the_tensors_is_named_and_leaves_only_the_last_checkpoint():
    import resource

    small("dqn").train(out="run")
    before, limits = sorted(Path("run").rglob("*")), resource.getrlimit(resource.RLIMIT_FSIZE)
    agent = zoo.resume("run", steps=1000)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(zoo.ZooError, match=r"Cannot write .*state\.safetensors.*too large"):
            agent.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(Path("run").rglob("*")) == before and zoo.resume("run").history.steps == 512


def test_whoever_may_read_a_models_config_may_read_its_weights():
    folder = small("ppo").save("model")
    assert (folder / "model.safetensors").stat().st_mode == (folder / "config.json").stat().st_mode


@pytest.mark.parametrize("doomed", ["config.json", "results.json", "state.json"])
def test_a_failure_in_the_last_save_is_mended_by_resuming(monkeypatch, doomed):
    agent, replace = small("ppo"), os.replace

    def failing(source, target):
        if agent.history.finished and target.name == doomed:
            raise OSError(errno.EACCES, "Permission denied")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(zoo.ZooError, match="Permission denied"):
        patch.setattr(files.os, "replace", failing)
        agent.train(out="run")
    assert cli("resume", "run", "--import", "toy_envs", "--json").json["mean_reward"] == agent.results["mean_reward"]


def test_a_divergence_with_finite_weights_saves_nothing():
    agent = small("ppo", evaluations=0)
    cycle = agent.cycle
    agent.cycle = lambda collector, budget: cycle(collector, budget) | {"loss": np.inf if budget.spent else 0.0}
    with pytest.raises(zoo.ZooError, match="diverged"):
        agent.train(out="run")
    assert same_weights(zoo.load("run"), small("ppo"))


def test_a_stale_agent_cannot_undo_a_run():
    small("ppo").train(out="run")
    stale = zoo.resume("run", steps=600)
    zoo.resume("run", steps=900).train()
    with pytest.raises(zoo.UsageError, match="gone further"):
        stale.train()


def test_runs_that_start_together_get_different_folders():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(run_folder.claim_new, ["ppo"] * 64, ["a:b/C-v0"] * 64))) == 64


def test_a_vector_environment_with_no_time_limit_is_still_scored():
    endless = SyncVectorEnv([lambda: Steady(length=-1)] * 3)
    assert small("ppo", endless, episode_limit=7).train().mean_reward == 7


def test_an_observation_of_the_wrong_shape_is_refused():
    with pytest.raises(zoo.UsageError, match="does not fit the space"):
        small("ppo", lambda: TransformObservation(Steady(), lambda seen: seen, Box(-1, 1, (4,))))


def test_a_cycle_too_large_for_memory_is_refused():
    with pytest.raises(zoo.UsageError, match="GiB"):
        small("ppo", "Spot", {"shape": (84, 84, 4)}, num_envs=4096, horizon=4096).train()


@pytest.mark.parametrize(("horizon", "sizes"), [(43, [65, 64]), (53, [80, 79]), (1, [3])])
def test_training_leaves_no_minibatch_with_a_few_samples(horizon, sizes):
    agent = small("ppo", num_envs=3, horizon=horizon, minibatch=64, epochs=2, normalise_observations=False)
    seen = {"actor": [], "critic": []}
    for name, rows in seen.items():
        getattr(agent.policy, name).register_forward_hook(
            lambda module, inputs, output, rows=rows: rows.append(len(output)) if output.requires_grad else None
        )
    agent.train(3 * horizon)
    assert seen == {"actor": 2 * sizes, "critic": 2 * sizes}


def test_folders_are_never_shared_or_overwritten():
    small("ppo").train(out="run")
    with pytest.raises(zoo.UsageError, match="already holds a run"):
        small("ppo").train(out="run")
    with run_folder.locked(Path("run")), pytest.raises(zoo.UsageError, match="Another process"):
        zoo.resume("run", steps=9999).train()
    Path("file").touch()
    with pytest.raises(zoo.UsageError, match="Cannot write"):
        small("ppo").train(out="file/run")


def test_a_users_hidden_files_beside_a_run_are_left_alone():
    Path("run").mkdir()
    (draft := Path("run/.thesis.part2.tex")).touch()
    small("ppo").train(out="run")
    (scratch := Path("run/model/.config.77.part.json")).touch()
    zoo.resume("run", steps=600).train()
    assert draft.exists() and not scratch.exists()


def test_an_interrupt_during_the_last_evaluation_loses_nothing(monkeypatch):
    def interrupt(evaluator):
        raise zoo.Interrupted(2)

    with monkeypatch.context() as patch, pytest.raises(zoo.Interrupted):
        patch.setattr(training.Evaluator, "compare", interrupt)
        small("ppo").train(out="run", callback=lambda cycle: cycle.metrics.update(own=np.float32(1)))
    resumed = zoo.resume("run")
    resumed.train()
    assert resumed.history.best_step == 512 == [*read_metrics(Path("run"))][-1]["step"]


def test_extending_a_run_keeps_its_score_until_the_model_changes():
    def interrupt(cycle):
        raise zoo.Interrupted(2)

    score = small("ppo").train(out="run").mean_reward
    with pytest.raises(zoo.Interrupted):
        zoo.resume("run", steps=9999).train(callback=interrupt)
    assert zoo.load("run").results["mean_reward"] == score


def test_what_cannot_change_is_refused():
    small("ppo", "Match").train(out="run")
    with pytest.raises(zoo.UsageError, match="keeps its environment's arguments"):
        zoo.resume("run", env_args={"scale": 3})
    with pytest.raises(zoo.UsageError, match="must stay as it was trained"):
        small("ppo", "Match", start_from="run", hidden=3)


def test_a_run_can_last_for_a_time_with_schedules_that_follow_the_clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(training.time, "time", lambda: now[0])
    rows = []

    def a_second_passes(cycle):
        rows.append(cycle.metrics)
        now[0] += 1
        if len(rows) == 10:
            raise zoo.Interrupted(2)

    agent = small("ppo", steps=300, evaluations=3)
    original = agent.cycle
    agent.cycle = lambda *arguments: (now.__setitem__(0, now[0] + 1), original(*arguments))[1]
    with pytest.raises(zoo.Interrupted):
        agent.train(minutes=1, callback=a_second_passes)
    now[0] += 5000  # A pause does not count.
    assert agent.train(callback=a_second_passes).seconds == pytest.approx(60, abs=3)
    assert rows[15]["learning_rate"] == pytest.approx(agent.settings.learning_rate / 2, rel=0.1)
    assert sum("eval_return" in row for row in rows) == 3 and "eval_return" in rows[-1]


def test_minutes_on_the_command_line():
    words = ["train", "ppo", "CartPole-v1", *flags("ppo", steps=10**9), "--backend", "gymnasium", "--minutes", 0.005]
    assert cli(*words, "--json").json["steps"] < 10**6
    assert cli("train", "ppo", "CartPole-v1", "--steps", 5, "--minutes", 1).refused("not both")


def test_a_loop_of_short_calls_is_judged_only_once_its_planned_steps_are_taken(caplog):
    with closing(small("ppo", "Match", {"blind": True}, steps=4000, seed=1)) as agent:
        for _ in range(15):
            agent.train(200)
        assert "no gain" not in caplog.text
        agent.train(1000)
    assert "no gain" in caplog.text


def test_a_run_that_learns_nothing_says_so(caplog):
    def said(**how):
        caplog.clear()
        small("ppo", "Match", how.pop("env_args", None), steps=2000, **how).train()
        return caplog.text

    assert said(learning_rate=0.01) == ""
    for seed in (1, 3, 4):  # Each scores above its start by luck.
        assert "no gain" in said(env_args={"blind": True}, seed=seed)
    caplog.clear()
    learner(Cue, env_args={"prize": 0}).train()
    assert "saw no reward" in caplog.text


def test_weights_that_the_user_loads_after_a_run_are_where_learning_goes_on_from():
    agent, own = (
        small("ppo", learning_rate=0, normalise_observations=False),
        small("ppo", seed=5, normalise_observations=False),
    )
    agent.train()
    agent.run_state.latest_weights = agent.weights()  # As when the best weights were not the last.
    agent.policy.load_state_dict(own.weights())
    agent.begin_learning()
    assert torch.equal(agent.policy.actor.output.weight, own.policy.actor.output.weight)
