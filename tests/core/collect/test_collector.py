"""A counting environment shows that rows stay aligned, whatever steps it and however it resets."""

import subprocess
import sys
from contextlib import closing

import gymnasium
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import zoo
from support import AGENTS, same_weights, small, toy, trained
from toy_envs import Counting
from zoo.collect.collector import Collector
from zoo.collect.rollout import successors
from zoo.envs.backends.choose import choose_backend, open_batch
from zoo.envs.backends.workers import WorkerBatch


class TensorEnv(gymnasium.vector.VectorWrapper):
    """Takes and gives only torch tensors."""

    def reset(self, **options):
        return torch.tensor(self.env.reset(**options)[0]), {}

    def step(self, actions):
        return *map(torch.tensor, self.env.step(actions.numpy())[:4]), {}


def vector(mode):
    # Gymnasium's same-step reset would itself overwrite a reused array before anyone else saw it.
    return SyncVectorEnv(
        [lambda: TransformObservation(Counting(), lambda seen: seen.copy(), None)] * 4, autoreset_mode=mode
    )


SOURCES = {
    "in process": lambda: (toy("Counting"), 1),
    "workers": lambda: (toy("Counting"), 2),
    "same-step vector": lambda: (vector(AutoresetMode.SAME_STEP), 1),
    "next-step vector": lambda: (vector(AutoresetMode.NEXT_STEP), 1),
    "torch vector": lambda: (TensorEnv(vector(AutoresetMode.NEXT_STEP)), 1),
}


@pytest.fixture(params=SOURCES)
def collector(request):
    env, workers = SOURCES[request.param]()
    agent = zoo.make("ppo", env)
    with closing(open_batch(agent.task, agent.env_spec, 4, "gymnasium", workers)) as batch:
        yield Collector(batch, agent.policy)
        assert workers == 1 or (isinstance(batch, WorkerBatch) and batch.workers)


def transitions(rollout):
    seen = rollout.inputs["observation"]
    following = successors(seen, rollout.finals.get("observation"), rollout.ended)
    columns = (seen[:-1], following, rollout.rewards[..., 0], rollout.terminated, rollout.ended)
    return [column[rollout.valid] for column in columns]


def assert_counts_up(rollout):
    now, following, rewards, terminated, ended = transitions(rollout)
    assert torch.equal(following, now + torch.tensor([1.0, 0.0]))
    assert torch.equal(rewards, following[:, 0])
    assert torch.equal(ended, following[:, 0] == following[:, 1])
    assert torch.equal(terminated, ended & (now[:, 1] % 2 == 1))
    assert all(episode.reward == sum(range(episode.length + 1)) for episode in rollout.episodes)


def test_horizons_are_aligned_across_resets_and_their_own_edges(collector):
    rollouts = [collector.collect(collector.policy.explore, 5) for _ in range(8)]
    for rollout, later in zip(rollouts, rollouts[1:], strict=False):  # noqa: RUF007
        assert_counts_up(rollout)
        assert torch.equal(rollout.inputs["observation"][-1], later.inputs["observation"][0])
    assert collector.steps == sum(int(rollout.valid.sum()) for rollout in rollouts) > 100
    assert max(episode.length for episode in collector.finished) == 7  # Longer than a horizon.


def test_whole_episodes_are_played_once_each(collector):
    rollout = collector.collect_episodes(collector.policy.explore, range(10))
    assert_counts_up(rollout)
    assert sorted(episode.job for episode in rollout.episodes) == list(range(10))
    assert collector.steps == sum(episode.length for episode in rollout.episodes)


def test_envpool_resets_yield_no_false_transition():
    pytest.importorskip("envpool")
    agent = zoo.make("ppo", "CartPole-v1")
    with closing(open_batch(agent.task, agent.env_spec, 8, "envpool", 2)) as batch:
        rollout = Collector(batch, agent.policy).collect(agent.policy.explore, 100)
    now, following, rewards, terminated, _ = transitions(rollout)
    assert rollout.valid.all() and (rewards == 1).all() and terminated.sum() > 10
    torch.testing.assert_close(following[:, 0], now[:, 0] + 0.02 * now[:, 1])  # The cart moves at its velocity.
    assert torch.equal(terminated, (following[:, 2].abs() > 0.20944) | (following[:, 0].abs() > 2.4))


def test_envpool_plays_the_same_episodes_when_finished_copies_stand_still():
    pytest.importorskip("envpool")
    agent = zoo.make("ppo", "CartPole-v1")

    def first_lengths(collect, extent):
        torch.manual_seed(0)
        with closing(open_batch(agent.task, agent.env_spec, 8, "envpool", 2)) as batch:
            rollout = collect(Collector(batch, agent.policy), agent.policy.explore, extent)
        return {episode.row: episode.length for episode in reversed(rollout.episodes)}

    standing_still = first_lengths(Collector.collect_episodes, range(8))
    assert standing_still == first_lengths(Collector.collect, 150) and len(set(standing_still.values())) > 3


def test_a_horizon_is_never_spent_only_on_resets():
    agent = zoo.make("ppo", SyncVectorEnv([Counting], autoreset_mode=AutoresetMode.NEXT_STEP))
    with closing(open_batch(agent.task, agent.env_spec, 1, "vector")) as batch:
        collector = Collector(batch, agent.policy)
        for _ in range(20):
            assert_counts_up(collector.collect(agent.policy.explore, 1))
    assert collector.steps == 20 and collector.finished


IMPORTING_ENVPOOL = """
import sys
from zoo.envs.backends import pool, pool_import
pool_import.is_ours_alone = {}
known = pool_import.import_envpool(True).list_all_envs()
print(set(pool.COMPARED) <= set(known), "Pong-v5" in known, "matplotlib" in sys.modules)
"""


@pytest.mark.parametrize(("alone", "printed"), [(True, "True False False"), (False, "True True")])
def test_only_the_command_leaves_out_envpools_other_families(alone, printed):
    pytest.importorskip("envpool")
    assert subprocess.check_output([sys.executable, "-c", IMPORTING_ENVPOOL.format(alone)], text=True).startswith(
        printed
    )


def test_auto_takes_envpool_only_for_a_plain_compared_id():
    pytest.importorskip("envpool")

    def chosen(env, **options):
        agent = zoo.make("ppo", env, **options)
        return choose_backend("auto", agent.task, agent.settings)

    assert chosen("LunarLander-v3") == "envpool"
    assert chosen("LunarLander-v3", env_args={"enable_wind": True}) == "gymnasium"
    assert chosen("CartPole-v1", wrappers=["toy_envs:DoubleReward"]) == "gymnasium"
    assert chosen("FrozenLake-v1") == "gymnasium"
    with pytest.raises(zoo.UsageError, match="only a plain id"):
        zoo.make("ppo", "CartPole-v1", wrappers=["toy_envs:DoubleReward"], backend="envpool")


def test_workers_change_nothing_but_speed():
    assert same_weights(trained("epo", workers=1), trained("epo", workers=3))


def test_evaluation_plays_each_seed_to_its_end_so_short_episodes_are_not_favoured():
    env, lengths = Counting(), []
    for seed in range(70):
        env.reset(seed=seed)
        lengths.append(env.length)
    assert zoo.evaluate(small("ppo", "Counting"), 70).lengths == lengths


def test_an_environment_without_a_time_limit_gets_one():
    assert zoo.evaluate(small("ppo", "Steady", {"length": -1}, episode_limit=25), 2).lengths == [25, 25]


@pytest.mark.parametrize(("backend", "workers"), [("gymnasium", 1), ("gymnasium", 2), ("envpool", 1)])
@pytest.mark.parametrize(("limit", "length"), [(30, 30), (500, 200)])
def test_training_limit_truncates_training_episodes_and_no_others(backend, workers, limit, length):
    pytest.importorskip(backend)
    agent = small("ppo", "Pendulum-v1", training_limit=limit)
    with closing(open_batch(agent.task.for_training(), agent.env_spec, 4, backend, workers)) as batch:
        rollout = Collector(batch, agent.policy).collect(agent.policy.explore, 210)
    assert {episode.length for episode in rollout.episodes} == {length} and not rollout.terminated.any()
    assert zoo.evaluate(agent, 2).lengths == [200, 200]


def test_the_atari_preset_runs():
    pytest.importorskip("ale_py")
    brief = {
        "num_envs": 2,
        "horizon": 8,
        "epochs": 1,
        "evaluations": 0,
        "score_episodes": 0,
        "workers": 1,
        "threads": 1,
    }
    agent = zoo.make("ppo", "ALE/Pong-v5", **brief)
    assert agent.train(48).steps == 48 and agent.spaces.observation.shape == (4, 84, 84)


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_learns_the_same_with_workers(name):
    assert same_weights(trained(name, workers=1), trained(name, workers=2))
