from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from scipy.stats import chisquare
from torch import distributions, nn, tensor

import zoo
from support import metrics_of, probe, small, toy, trained
from toy_envs import Counting
from zoo.collect.collector import Collector
from zoo.envs.backends.choose import open_batch
from zoo.nn.heads import squashed_gaussian
from zoo.offpolicy.replay import REAL, REWARD, TERMINATED, Replay
from zoo.returns import n_step
from zoo_agents.sac.critics import NORM_EPSILON, NORM_MOMENTUM, NormalisedCritics


def test_n_step_returns_stop_where_the_data_does():
    rewards, real = tensor([[1.0, 2, 4]]).expand(3, -1), tensor([[1, 1, 1], [1, 1, 0], [1, 0, 0]]).bool()
    terminated = tensor([[0, 0, 0], [0, 1, 0], [0, 0, 1]]).bool()
    assert [part.tolist() for part in n_step(rewards, terminated, real, 0.5)] == [[3, 2, 1], [0.125, 0, 0.5]]


def test_the_squashed_gaussian_agrees_with_torch_and_stays_finite():
    outputs = torch.rand(50, 4, dtype=torch.float64) - 0.5  # The reference loses precision where tanh nears 1.
    actions, log_probs = squashed_gaussian(outputs)
    plain = distributions.Normal(outputs[:, :2], outputs[:, 2:].exp())
    reference = distributions.TransformedDistribution(plain, distributions.TanhTransform())
    torch.testing.assert_close(log_probs, reference.log_prob(actions).sum(-1))
    assert squashed_gaussian(tensor([[300.0, -300, 0, 0]]))[1].isfinite()


@pytest.mark.parametrize(("stacked", "vector"), [(1, False), (3, False), (1, True)])
def test_sequences_stay_inside_episodes_through_wrapping_and_restarts(stacked, vector):
    env = SyncVectorEnv([Counting] * 3, autoreset_mode=AutoresetMode.NEXT_STEP) if vector else toy("Counting")
    agent = zoo.make("ppo", env, frame_stack=stacked)
    replay = Replay(agent.spaces, 1, 3 * 70, 1, stacked)
    with closing(open_batch(agent.task, agent.env_spec, 3, "gymnasium", 1)) as batch:
        collector = Collector(batch, agent.policy)
        for cycle in range(40):
            if cycle % 7 == 0:
                collector.abandon_episodes()
            replay.add(collector.collect(agent.policy.explore, 5))
            starts = replay.starts(300)
            steps = replay.steps(starts, 4)
            now, following = (
                replay.observations(places)["observation"].reshape(300, stacked, 2)
                for places in (starts, replay.later(starts, steps[REAL].sum(1)))
            )
            assert torch.equal(following[:, -1, 0] - now[:, -1, 0], steps[REAL].sum(1).float())
            assert torch.equal(following[:, :, 1], now[:, :, 1]) and torch.equal(steps[REWARD][:, 0], now[:, -1, 0] + 1)
            assert torch.equal(now[:, :, 0], (now[:, -1:, 0] + torch.arange(1 - stacked, 1)).clamp(min=0))
            ends_for_good = (following[:, -1, 0] == following[:, -1, 1]) & (now[:, -1, 1] % 2 == 1)
            assert torch.equal((steps[TERMINATED] & steps[REAL]).any(1), ends_for_good)
    assert replay.heads.min() > 2 * replay.slots and replay.columns["observation"].shape == (70, 3, 2)


def test_every_stored_step_is_equally_likely_to_be_replayed():
    replay = trained("dqn", "Counting").replay
    counts = replay.starts(200_000).bincount()
    is_real = replay.take(REAL, torch.arange(len(counts)))
    assert not counts[~is_real].any() and is_real.sum() > 400
    assert chisquare(counts[is_real].numpy()).pvalue > 1e-3


def test_the_buffer_keeps_frames_as_bytes_within_its_memory_cap():
    replay = trained("dqn", "Spot", buffer_mb=1, frame_stack=4, threads=1).replay
    assert 0.9 < sum(column.nbytes for column in replay.columns.values()) / 2**20 <= 1
    assert replay.columns["observation"].shape[2:] == (12, 14, 3) and replay.columns["observation"].dtype == torch.uint8


def test_dqn_probes():
    assert probe("dqn", "Match", {"scale": 1e-5, "start": 3}) > 0.95 > 0.7 > probe("dqn", "Match", {"blind": True})
    assert (probe("dqn", "Patience", n_step=1), probe("dqn", "Patience", gamma=0.3)) == (1, 0.5)
    assert probe("dqn", "Masked", n_step=1) > 0.9 > 0.7 > probe("dqn", "Masked", learning_rate=0, steps=300)


def test_dqn_counts_a_large_reward_as_one_and_leaves_a_small_one():
    def unit(prize):
        paying = [lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward * prize)]
        return trained("dqn", "Steady", wrappers=paying).reward_unit

    assert (unit(40), unit(0.1)) == (40, 1)


def test_sac_probes():
    assert probe("sac", "Aim") > 0.8 > 0.1 > probe("sac", "Aim", learning_rate=0, steps=300)
    assert probe("sac", "Aim", crossq=True) > 0.8


def test_crossqs_twins_are_two_ordinary_normalised_networks():
    critics = NormalisedCritics(5, [7], "relu")
    inputs = torch.randn(32, 5) * 3 + 1
    by_batch = critics(inputs[:, :3], inputs[:, 3:], by_batch=True)
    by_running_statistics = critics(inputs[:, :3], inputs[:, 3:])
    for twin in range(2):
        norm = nn.BatchNorm1d(7, NORM_EPSILON, NORM_MOMENTUM)
        network = nn.Sequential(nn.Linear(5, 7, bias=False), nn.ReLU(), norm, nn.Linear(7, 1, bias=False))
        network[0].weight.data, network[3].weight.data = (weights[twin] for weights in critics.weights)
        torch.testing.assert_close(by_batch[twin], network(inputs)[:, 0])
        torch.testing.assert_close(by_running_statistics[twin], network.eval()(inputs)[:, 0])


@pytest.mark.parametrize(("terminates", "low", "high"), [(False, 4.5, 5.5), (True, 1, 2)])
def test_a_time_limit_is_not_a_termination(terminates, low, high):
    settings = {"gamma": 0.8, "steps": 3000, "learning_rate": 0.1, "target_decay": 0.8, "minibatch": 64}
    assert low < metrics_of(small("dqn", "Steady", {"terminates": terminates}, **settings))[-1]["value"] < high


@pytest.mark.parametrize("crossq", [False, True])
@pytest.mark.parametrize(("terminates", "low", "high"), [(False, 4.5, 5.5), (True, 0.8, 1.2)])
def test_sac_bootstraps_at_a_time_limit_and_not_at_a_termination(terminates, low, high, crossq):
    """Reward 1 for ever is worth 5 at γ = 0.8. If one step ends it, the value is 1."""
    settings = {"gamma": 0.8, "steps": 1500, "learning_rate": 0.05, "target_decay": 0.7, "minibatch": 64}
    no_entropy_bonus = {"initial_temperature": 1e-4}
    arguments = {"terminates": terminates, "length": 1 if terminates else 2, "continuous": True}
    agent = small("sac", "Steady", arguments, crossq=crossq, **settings, **no_entropy_bonus)
    assert low < metrics_of(agent)[-1]["value"] < high


@pytest.mark.parametrize("target", [-2.0, 0.0])
def test_the_temperature_learns_to_hold_the_target_entropy(target):
    settings = {"steps": 3000, "learning_rate": 0.03, "updates_per_step": 0.25, "minibatch": 64, "hidden": 32}
    rows = metrics_of(small("sac", "Aim", target_entropy=target, **settings))
    assert np.mean([row["entropy"] for row in rows[-10:]]) == pytest.approx(target, abs=0.4)


def test_resuming_does_not_restart_exploration():
    trained("dqn", exploration=0.5).train(64, out="run")
    assert metrics_of(zoo.resume("run", steps=5000))[0]["epsilon"] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("name", "env", "arguments"), [("sac", "Match", {}), ("sac", "Aim", {"high": np.inf}), ("dqn", "Aim", {})]
)
def test_the_wrong_kind_of_action_is_refused(name, env, arguments):
    with pytest.raises(zoo.UsageError, match=f"{name} needs"):
        small(name, env, arguments)


def test_a_buffer_too_small_is_refused_before_any_work(tmp_path):
    with pytest.raises(zoo.UsageError, match="too small"):
        small("dqn", buffer_size=100).train(out="run")
    assert not (tmp_path / "run").exists()


def saved_pages():
    return {path.name: path.stat().st_mtime_ns for path in Path("run/state/pages").iterdir()}


@pytest.mark.parametrize("buffer_size", [10**6, 3000], ids=["filling", "wrapped"])
def test_a_checkpoint_writes_only_the_pages_that_changed(buffer_size):
    settings = {"frame_stack": 2, "updates_per_step": 1e-3, "evaluations": 0, "score_episodes": 0, "horizon": 32}
    small("dqn", "Spot", steps=2600, buffer_size=buffer_size, **settings).train(out="run")
    before = saved_pages()
    Path("run/state/pages/.0-left-by-a-kill.1.part.safetensors").touch()
    agent = zoo.resume("run", steps=2700)
    agent.train()
    after = saved_pages()
    assert len(before) > 5 and 1 <= len(after.items() - before.items()) <= 2 and len(after) <= len(before) + 1

    resumed = zoo.resume("run").replay
    drawn = []
    for replay in (resumed, agent.replay):
        torch.manual_seed(0)
        drawn.append(replay.observations(replay.starts(500))["observation"])
    assert torch.equal(*drawn)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1] + b"x")])
def test_a_damaged_page_is_named(damage):
    small("dqn").train(out="run")
    damage(next(Path("run/state/pages").iterdir()))
    with pytest.raises(zoo.UsageError, match=r"pages.*missing, corrupt or incomplete"):
        zoo.resume("run")
