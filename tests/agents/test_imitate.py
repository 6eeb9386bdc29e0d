import gymnasium
import numpy as np
import pytest
import torch

import zoo
from sb3_models import cartpole_zip
from support import AGENTS, metrics_of, same_weights, small, toy
from zoo.offpolicy.cloning import CloningWeight
from zoo.offpolicy.replay import ACTION, REAL, REWARD, TERMINATED
from zoo.training import cloning, imitation

NO_SCORES = {"evaluations": 0, "score_episodes": 0}


@pytest.fixture(autouse=True)
def few_updates(monkeypatch, request):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(imitation, "UPDATES_RANGE", (60, 60))
        monkeypatch.setattr(imitation, "MINIBATCH", 64)


def played(env_name, teacher, episodes=20, **arguments):
    """Episodes as a user would write them down: dicts of lists."""
    env = gymnasium.make(toy(env_name), disable_env_checker=True, **arguments)
    kept = []
    for seed in range(100, 100 + episodes):
        observation, info = env.reset(seed=seed)
        episode = {"observations": [observation], "infos": [info], "actions": [], "rewards": []}
        is_over = False
        while not is_over:
            episode["actions"].append(teacher(env.unwrapped))
            observation, reward, terminated, truncated, info = env.step(episode["actions"][-1])
            for key, value in {"observations": observation, "infos": info, "rewards": reward}.items():
                episode[key].append(value)
            is_over = terminated or truncated
        kept.append(episode | {"terminations": [terminated]})
    return kept


def cue(env):
    return env.cue


def aim(env):
    return [15.0 + 10 * env.cue]


@pytest.mark.parametrize("name", AGENTS)
def test_a_clone_does_as_its_teacher_did_right_or_wrong_and_can_go_on(name):
    env, right, wrong = ("Aim", aim, lambda env: [25.0 - 10 * env.cue])
    if name != "sac":
        env, right, wrong = ("Match", cue, lambda env: 1 - env.cue)
    scores = []
    for teacher in (wrong, right):
        agent = small(name, env, **NO_SCORES)
        agent.imitate(played(env, teacher), learning_rate=0.03)
        scores.append(zoo.evaluate(agent, 20).mean_reward)
    assert scores[0] <= 0 and scores[1] > 0.8
    assert agent.inspect([1.0]).value == pytest.approx(1, abs=0.3)
    assert metrics_of(agent, steps=192)[-1]["episode_return"] > 0.5 and zoo.evaluate(agent, 20).mean_reward > 0.7


def test_every_gene_is_cloned():
    agent = small("epo", "Match", population=4)
    agent.imitate(played("Match", cue), learning_rate=0.03)
    assert [zoo.evaluate(agent, 20, gene=gene).mean_reward for gene in range(4)] == [1] * 4


@pytest.mark.parametrize(
    "name, settings, can_recall",
    [
        ("ppo", {"core": "gru", "core_size": 8}, True),
        ("wm-ppo", {"averaging": 0.9}, True),
        ("ppo", {"frame_stack": 3}, True),
        ("ppo", {}, False),
    ],
)
def test_memory_is_cloned_too(name, settings, can_recall):
    agent = small(name, "Recall", {"delay": 2}, **settings)
    agent.imitate(played("Recall", lambda env: env.cue * (env.t == 2), delay=2), learning_rate=0.03)
    assert (zoo.evaluate(agent, 30).mean_reward == 1) == can_recall


def test_nested_spaces_are_cloned_through_a_dataset():
    def teacher(env):
        rest = (np.array([5 + env.cue, 0]), np.int8([0, env.cue]), np.full((2, 1), 2.5 + env.cue, np.float32))
        return {"pick": env.cue, "rest": rest}

    first, second = small("ppo", "Everything"), small("ppo", "Everything", seed=1)
    first.imitate(played("Everything", teacher), learning_rate=0.03)
    zoo.save_dataset(zoo.rollouts(first, 20), "demos")
    second.imitate("demos", learning_rate=0.03)
    assert zoo.evaluate(second, 20).mean_reward == 1 and second.origin.endswith(
        "of its author's with learning_rate=0.03"
    )


def test_the_value_of_an_episode_that_timed_out_looks_past_its_end():
    values = []
    for terminates in (False, True):
        agent = small("ppo", "Steady", gamma=0.9)
        agent.imitate(played("Steady", lambda env: 0, 2, terminates=terminates))
        values.append(agent.inspect([0.0]).value)
    assert values == pytest.approx([10, (1.9 + 1) / 2], rel=0.1)


def test_replay_holds_each_demonstrated_step_and_a_resumed_run_still_clones():
    agent = small("dqn", "Counting", **NO_SCORES)
    episodes = zoo.rollouts(agent, 30, deterministic=False)
    agent.imitate(episodes)
    replay = agent.replay
    places = replay.columns[REAL].flatten().nonzero()[:, 0]
    before, after = (replay.observations(at)["observation"].tolist() for at in (places, replay.later(places, 1)))
    steps = [replay.steps(places, 1)[key].flatten().tolist() for key in (ACTION, REWARD, TERMINATED)]
    expected = []
    for episode in episodes:
        seen = episode.observations.tolist()
        expected += zip(seen, seen[1:], episode.actions, episode.rewards, episode.terminations, strict=False)
    assert sorted(zip(before, after, *steps, strict=True)) == sorted(expected)
    agent.train(64, out="run")
    resumed = zoo.resume("run").replay
    assert torch.equal(resumed.demonstrations.actions, replay.demonstrations.actions)
    assert resumed.cloning_weight == replay.cloning_weight != CloningWeight()


def test_the_cloning_loss_fades_only_on_good_episodes_and_late_enough_and_returns_after_a_setback():
    cloning = CloningWeight()

    def weight_after(returns, progress):
        for _ in range(30):
            cloning.update(returns, progress)
        return cloning.weight

    cloning.update([180, 220] * 8, 0)
    assert weight_after([], 1) == weight_after([195] * 8, 1) == 1
    assert 0.01 < weight_after([210] * 8, 0.3) < 0.2
    assert weight_after([210] * 8, 0.8) < 0.01 and cloning.has_faded
    assert weight_after([100] * 8, 0.9) == 1


def test_cloning_is_seeded_and_outlasts_an_earlier_best():
    demonstrations = played("Match", lambda env: 1 - env.cue)
    agents = [small("ppo", "Match"), small("ppo", "Match")]
    for agent in agents:
        agent.train()
        random_state = torch.get_rng_state()
        agent.imitate(demonstrations, learning_rate=0.03)
        assert torch.equal(random_state, torch.get_rng_state())
        torch.rand(3)
    assert same_weights(*agents) and "mean_reward" not in agent.results
    assert agent.train(64).mean_reward == 0


@pytest.mark.parametrize(
    "change, words",
    [
        ({"actions": [7, 0, 0]}, "7 is outside"),
        ({"observations": np.zeros((4, 2))}, "does not fit"),
        ({"observations": np.zeros((9, 1))}, "3 actions but 9 observations"),
        ({"observations": np.full((4, 1), np.nan)}, "non-finite"),
        ({"rewards": [1]}, "finite reward for each"),
        ({"actions": []}, "empty or malformed"),
        ({"actions": [0, 0, 0], "infos": [{"action_mask": [0, 1, 1, 1, 1]}] * 4}, "mask forbids"),
    ],
)
def test_a_bad_episode_is_named_and_nothing_is_learned(change, words):
    good, bad = played("Masked", lambda env: env.mask.argmax(), 2)
    agent = small("ppo", "Masked")
    with pytest.raises(zoo.UsageError, match=f"Episode 1 .*{words}"):
        agent.imitate([good, bad | change])
    assert same_weights(agent, small("ppo", "Masked")) and agent.origin is None


def test_an_imported_model_says_how_it_could_learn():
    with pytest.raises(zoo.UsageError, match="start_from"):
        zoo.load(cartpole_zip(), env="CartPole-v1").imitate([])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, env, steps",
    [
        ("ppo", "LunarLander-v3", 100_000),
        ("dqn", "LunarLander-v3", 50_000),
        ("sac", "LunarLanderContinuous-v3", 30_000),
    ],
)
def test_a_clone_of_the_pretrained_lander_lands_and_goes_on_landing(name, env, steps):
    agent = zoo.make(name, env, seed=1, steps=steps, **NO_SCORES)
    agent.imitate(zoo.rollouts(zoo.load("ppo", env, pretrained=True), 50, seed=1000))
    assert zoo.evaluate(agent).mean_reward > 230
    returns = [row["episode_return"] for row in metrics_of(agent) if row["episodes"] >= 10]
    assert min(returns) > 150


def test_the_normalisers_see_each_step_of_a_large_dataset_once(monkeypatch):
    monkeypatch.setattr(cloning, "NUMBERS_OBSERVED_AT_ONCE", 1000)
    observations = np.random.default_rng(0).normal(0.05, 0.1, (1001, 4)).astype(np.float32)
    agent = zoo.make("ppo", "CartPole-v1")
    agent.imitate({"observations": observations, "actions": np.zeros(1001, int)}, epochs=1)
    moments = agent.policy.actor.encoder.vectors[0].moments
    assert moments.count == 1001
    assert moments.mean.numpy() == pytest.approx(observations.mean(0), rel=1e-4)
    assert moments.std.numpy() == pytest.approx(observations.std(0), rel=1e-4)


@pytest.mark.parametrize("as_column", [np.array, list])
def test_a_fraction_late_among_discrete_actions_is_refused(as_column):
    episode = {"observations": np.zeros((3, 4)), "actions": as_column([0.0, 1.0, 0.5])}
    with pytest.raises(zoo.UsageError, match=r"0\.5 is not a whole number"):
        zoo.make("ppo", "CartPole-v1").imitate(episode)
