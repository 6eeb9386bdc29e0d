"""Sets of rows, lists, graphs and boards: how they are recognised, and what the networks make of them."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, Sequence, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

import structured_envs as envs
import zoo
from support import cli, small
from zoo.spaces.spaces import Board, RowSet, Spaces

QUICK = {"num_envs": 16, "workers": 1, "threads": 1, "evaluations": 0, "score_episodes": 200, "seed": 1}
ON_POLICY = {"horizon": 16, "minibatch": 128, "epochs": 3, "learning_rate": 4e-3, "hidden": (32,), "steps": 5000}
REPLAY = {"steps": 3000, "horizon": 4, "warmup": 200, "minibatch": 64, "hidden": (32,), "learning_rate": 4e-3}
LEARNING = {
    "ppo": QUICK | ON_POLICY,
    "epo": QUICK | ON_POLICY,
    "dqn": QUICK | REPLAY,
    "xqc": QUICK | REPLAY | {"updates_per_step": 0.25},
}
ROWS = ("observation",)


def learned(env, agent="ppo", env_args=None, **changes):
    made = zoo.make(agent, env, env_args=env_args, **LEARNING[agent] | changes)
    made.train()
    return made


@pytest.mark.parametrize(
    ("env", "args", "expected"),
    [
        (envs.Cheapest, {}, [RowSet(ROWS, 0)]),
        (envs.Cheapest, {"rows": 5}, [RowSet(ROWS, 0)]),
        (envs.Cheapest, {"before": 1}, [RowSet(ROWS, 1)]),
        (envs.Cheapest, {"after": 2}, [RowSet(ROWS, 0)]),
        (envs.Cheapest, {"before": 1, "is_padded": True, "is_masked": True}, [RowSet(ROWS, 1)]),
        (envs.Listed, {"before": 0}, [RowSet(ROWS, 0)]),
        (envs.Listed, {"before": 1}, [RowSet(ROWS, 1)]),
        (envs.CheapestInColumns, {}, [RowSet(("observation/price", "observation/weight"), 0)]),
        (envs.Crowd, {}, [RowSet(ROWS)]),
        (envs.Prices, {}, []),
        (envs.Steering, {}, []),
        (envs.Touching, {}, []),
    ],
)
def test_which_rows_are_a_set_and_which_actions_point_at_them(env, args, expected):
    assert list(zoo.make("ppo", env, env_args=args).spaces.row_sets) == expected


def test_the_settings_overrule_what_it_seems_to_be():
    def row_sets(env, **settings):
        return zoo.make("ppo", env, **settings).spaces.row_sets

    assert row_sets(envs.Cheapest, structure="none") == row_sets(envs.Cheapest, frame_stack=2) == ()
    assert row_sets(envs.Prices, structure="rows") == (RowSet(ROWS, 0),)
    assert row_sets(envs.Steering, structure="rows", row_actions="none") == (RowSet(ROWS),)
    assert row_sets(envs.Cheapest, env_args={"after": 2}, row_actions="last") == (RowSet(ROWS, 2),)
    assert zoo.make("ppo", envs.Cheapest, structure="board").spaces.boards == (Board("observation"),)
    with pytest.raises(zoo.UsageError, match="fits no part"):
        zoo.make("ppo", "CartPole-v1", structure="board")


@pytest.mark.parametrize("agent", LEARNING)
def test_it_learns_to_choose_a_row_where_a_flat_network_does_not(agent):
    assert learned(envs.Cheapest, agent, {"rows": 30}).results["mean_reward"] > 0.8
    assert learned(envs.Cheapest, agent, {"rows": 30}, structure="none").results["mean_reward"] < 0.65


@pytest.fixture(scope="module")
def chooser():
    return learned(envs.Cheapest, env_args={"is_padded": True, "after": 1})


@settings(max_examples=20, deadline=None, derandomize=True)
@given(order=st.permutations(range(12)), seed=st.integers(0, 1000))
def test_neither_the_order_of_the_rows_nor_padding_matters(chooser, order, seed):
    table, _ = envs.Cheapest(is_padded=True).reset(seed=seed)
    plain, shuffled = chooser.inspect(table), chooser.inspect(table[order])
    assert np.allclose(plain.probabilities[[*order, 12]], shuffled.probabilities, atol=1e-5)
    assert np.allclose(plain.value, shuffled.value, atol=1e-5)
    assert chooser.act(np.concatenate([table, np.zeros((9, 3), np.float32)])) == chooser.act(table)


def test_a_saved_model_plays_with_more_rows(chooser):
    loaded = zoo.load(chooser.save("model"), env=envs.Cheapest)
    assert zoo.evaluate(loaded, env_args={"rows": 40}).mean_reward > 0.75
    table, _ = envs.Cheapest(rows=40).reset(seed=0)
    assert table[loaded.act(table), 0] < 15
    assert loaded.act_batch(np.stack([table, table[::-1]])).sum() == 39
    assert zoo.evaluate(loaded).mean_reward == pytest.approx(zoo.evaluate(chooser).mean_reward)
    further = zoo.make("ppo", envs.Cheapest, env_args={"rows": 40}, start_from="model", **QUICK)
    assert further.train(512).mean_reward > 0.7


@pytest.mark.parametrize(
    ("env", "args", "larger", "least"),
    [
        (envs.CheapestInColumns, {}, {"rows": 30}, 0.8),
        (envs.CheapestInList, {}, {"rows": 30}, 0.8),
        (envs.CheapestInList, {"stack": True}, {"rows": 30}, 0.8),
        (envs.Cheapest, {"before": 1}, {"rows": 30}, 0.8),
        (envs.Bargains, {}, {"rows": 30}, 0.85),
        (envs.Bargains, {"continuous": True}, {"rows": 30}, 0.8),
        (envs.Crowd, {}, {"most": 40}, 0.85),
        (envs.Neighbour, {}, {"rows": 25}, 0.9),
    ],
)
@pytest.mark.slow
def test_each_form_of_a_set_is_learned_and_carries_over_to_more_rows(env, args, larger, least):
    agent = learned(env, env_args=args)
    assert agent.results["mean_reward"] > least
    loaded = zoo.load(agent.save("model"), env=env, env_args=args | larger)
    assert zoo.evaluate(loaded).mean_reward > least - 0.1
    larger_env = env(**args | larger)
    rewards = []
    for seed in range(40):
        observation, info = larger_env.reset(seed=seed)
        rewards.append(larger_env.step(agent.act(observation, mask=info.get("action_mask")))[1])
    assert np.mean(rewards) > least - 0.15


def test_a_board_keeps_every_cell_and_what_is_learned_in_one_place_holds_in_others():
    agent = learned(envs.Touching, steps=4000)
    assert agent.spaces.boards == (Board("observation", 3),)
    assert agent.results["mean_reward"] > 0.95
    assert learned(envs.Touching, steps=4000, structure="none").results["mean_reward"] < 0.85


@pytest.mark.parametrize(
    ("agent", "env", "changes"),
    [
        ("ppo", envs.Cheapest, {"core": "gru"}),
        ("ppo", envs.Neighbour, {"shared_trunk": True}),
        ("ppo", envs.Touching, {"core": "lstm"}),
        ("epo", envs.CheapestInColumns, {"spr": 1, "diversity": 0.1, "gene_spread": 1}),
        ("dqn", envs.Touching, {}),
        ("xqc", envs.Cheapest, {"core": "gru"}),
        ("wm-ppo", envs.CheapestInList, {}),
        ("dpi", envs.Crowd, {}),
    ],
)
def test_such_a_run_resumes_keeps_its_episodes_and_is_cloned(agent, env, changes):
    small(agent, env, **changes).train(out="run")
    resumed = zoo.resume("run", env=env, steps=600)
    resumed.train()
    episodes = zoo.rollouts(resumed, 5)
    assert [episode.episode_return for episode in episodes] == zoo.evaluate(resumed, 5).returns
    assert np.isfinite(resumed.imitate(episodes, epochs=1).loss)


def test_sac_has_no_outputs_for_rows_so_it_reads_them_in_order():
    assert zoo.make("sac", envs.Bargains, env_args={"continuous": True}).spaces.row_sets == ()


@pytest.mark.parametrize("env", [envs.Cheapest, envs.CheapestInColumns, envs.Neighbour, envs.Touching])
def test_it_exports(env):
    assert zoo.export(small("ppo", env), "policy.onnx").path.exists()


def test_a_list_that_outgrows_its_room_in_training_is_reported():
    with pytest.warns(UserWarning, match="outgrown 4 rows.*max_rows"):
        small("ppo", envs.Crowd, max_rows=4).train()


def test_something_else_in_place_of_a_list_is_refused():
    with pytest.raises(zoo.UsageError, match="does not fit the space Graph"):
        small("ppo", envs.Neighbour).act([1, 2, 3])


@pytest.mark.parametrize(
    "space",
    [
        Sequence(Discrete(3)),
        Sequence(Discrete(3), stack=True),
        Sequence(Tuple([Discrete(2), Box(0, 1, (2, 2))]), stack=True),
        Dict(a=Graph(Discrete(3), None), b=Graph(Box(0, 1, (2,)), Box(0, 1, (3,)))),
    ],
)
def test_lists_are_saved_and_read_alike(space):
    spaces = Spaces(space, Discrete(2))
    loaded = Spaces.from_json(json.loads(json.dumps(spaces.to_json())))
    assert loaded.observation == space
    space.seed(0)
    samples = [space.sample() for _ in range(5)]
    for leaf in loaded.observation_leaves:
        counts = [leaf.rows_in(leaf.pick(sample)) for sample in samples]
        assert loaded.stack(samples)[leaf.key][..., 0].sum(1).tolist() == counts


@pytest.mark.parametrize(
    "damage",
    [{"row_sets": [[["other"], 0]]}, {"row_sets": [[["observation"], 9]]}, {"boards": [["observation", 10**9]]}],
)
def test_a_damaged_structure_is_refused(chooser, damage):
    with pytest.raises(zoo.UsageError, match="damaged"):
        Spaces.from_json(chooser.spaces.to_json() | damage)


def test_check_says_how_it_will_be_read():
    ran = cli("check", f"{Path(envs.__file__)}:Cheapest", "--env-arg", "before=1", "--seconds", "0", "--json")
    assert "set of up to 12 rows, with the first one's action at 1" in json.loads(ran.out)["spaces"]["observation"]
