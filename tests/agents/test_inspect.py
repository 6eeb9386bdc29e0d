import gymnasium
import numpy as np
import pytest
import torch

import zoo
from sb3_models import Noise, make_sb3
from support import AGENTS, SMALL, small, toy, trained

VARIANTS = {
    **{name: (name, {}) for name in AGENTS},
    "ppo-gru": ("ppo", {"core": "gru", "core_size": 8}),
    "epo-lstm": ("epo", {"core": "lstm", "core_size": 8, "conditioning": "film"}),
    "wm-ppo-averaged": ("wm-ppo", {"averaging": 0.9}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_inspecting_foretells_each_action_and_disturbs_nothing(variant):
    name, settings = VARIANTS[variant]
    agent = trained(name, steps=192, evaluations=0, score_episodes=0, **settings)
    episode = max(zoo.rollouts(agent, 4), key=len)
    whole = agent.inspect(episode)
    random_state = torch.get_rng_state()
    for step, reward in enumerate([0.0, *episode.rewards[:-1]]):
        observation = episode.observations[step]
        if step != 1:  # Without a look at every step, a critic with memory has to catch up.
            seen = agent.inspect(observation, reward)
            batch = agent.inspect(episode.observations, reward)
            assert seen.value == pytest.approx(whole.value[step], abs=1e-4)
            assert seen.value == pytest.approx(batch.value[step], abs=1e-4)
            assert (seen.mean if name == "sac" else seen.probabilities.argmax()) == pytest.approx(
                episode.actions[step], abs=1e-5
            )
        assert agent.act(observation, reward) == pytest.approx(episode.actions[step], abs=1e-5)
    assert len(episode) > 3 and torch.equal(random_state, torch.get_rng_state())


@pytest.mark.parametrize(
    "name, settings", [("ppo", {"initial_std": 0.2}), ("ppo", {"head": "beta", "temperature": 2}), ("sac", {})]
)
def test_the_deviation_is_that_of_samples_in_the_actions_own_units(name, settings):
    agent = small(name, "Aim", **settings)
    seen = agent.inspect([1.0])
    samples = agent.act_batch(np.ones((4000, 1)), deterministic=False)
    assert seen.std == pytest.approx(samples.std(0), rel=0.05) and seen.mean == pytest.approx(agent.act([1.0]))
    assert seen.probabilities is None and seen.q_values is None


@pytest.mark.parametrize("name", [name for name in AGENTS if name != "sac"])
def test_probabilities_are_those_of_samples_and_respect_the_mask(name):
    agent = small(name, "Masked")
    mask = np.array([0, 1, 0, 1, 1])
    seen = agent.inspect([1.0], mask=mask)
    samples = agent.act_batch(np.ones((2000, 1)), masks=[mask] * 2000, deterministic=False)
    assert seen.probabilities == pytest.approx(np.bincount(samples, minlength=5) / 2000, abs=0.04)
    assert not seen.probabilities[mask == 0].any()
    if name == "dqn":
        assert np.isneginf(seen.q_values[mask == 0]).all() and seen.value == pytest.approx(seen.q_values.max())


@pytest.mark.parametrize(
    "name, prize, settings",
    [*((name, 1e5, {}) for name in AGENTS), ("ppo", 3, {"reward_scale": 0.1}), ("dqn", 1e-4, {})],
)
def test_the_value_is_in_units_of_return_whatever_the_scale_of_rewards(name, prize, settings):
    """Each step pays the prize for ever, so at γ = 0.5 the value is twice the prize."""
    env = toy("Steady")
    quick = {"horizon": 4, "gamma": 0.5, "steps": 600, "evaluations": 0, "score_episodes": 0, "learning_rate": 0.02}
    quick |= {"updates_per_step": 0.25, "target_decay": 0.5} if "warmup" in SMALL[name] else {"epochs": 4}
    quick |= {"updates_per_step": 0.1} if name == "dpi" else {"initial_temperature": 1e-3} if name == "sac" else {}
    scaled = [lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward * prize)]
    agent = trained(name, env, {"continuous": name == "sac"}, wrappers=scaled, **quick, **settings)
    assert zoo.load(agent.save("model"), env=env).inspect([0.0]).value == pytest.approx(2 * prize, rel=0.25)


def test_parts_are_nested_as_the_action_is_and_a_batch_may_be_a_grid():
    agent = small("ppo", "Everything")
    (episode,) = zoo.rollouts(agent, 1)
    seen = agent.inspect(episode.observations)
    several, bits, box = seen.probabilities["rest"]
    shapes = [part.shape for part in (seen.probabilities["pick"], *several, bits, seen.mean["rest"][2], seen.value)]
    assert shapes == [(2, 3), (2, 2), (2, 3), (2, 2), (2, 2, 1), (2,)] and box is None and seen.std["pick"] is None
    one = agent.make_env().reset(seed=0)[0]
    assert agent.inspect(one).value == pytest.approx(agent.inspect([one, one]).value[1], abs=1e-6)

    agent = small("ppo")
    grid = np.random.default_rng(0).normal(size=(3, 4, 2))
    assert agent.inspect(grid).value[2, 1] == pytest.approx(agent.inspect(grid[2, 1]).value, abs=1e-6)
    assert agent.inspect(grid[0, :1]).probabilities.shape == (1, 3)
    with pytest.raises(zoo.UsageError, match="does not fit"):
        agent.inspect(np.zeros((4, 3)))


def test_several_agents_are_inspected_by_name():
    agent = small("ppo", "pettingzoo:mpe2.simple_spread_v4")
    observations, _ = agent.make_env().reset(seed=0)
    seen = agent.inspect(observations)
    assert {name: one.probabilities.argmax() for name, one in seen.items()} == agent.act_batch(observations)
    assert seen["agent_0"].value is None  # Its critic also reads the environment's state.


@pytest.mark.parametrize(
    "algorithm, actions", [("ppo", "choice"), ("ppo", "box"), ("dqn", "choice"), ("sac", "box"), ("td3", "box")]
)
def test_an_imported_model_thinks_what_its_own_library_says(algorithm, actions):
    env = Noise("vector", actions)
    theirs = make_sb3(algorithm, env)
    theirs.save("model.zip")
    observations = np.random.default_rng(0).normal(size=(5, 5)).astype(np.float32)
    seen = zoo.load("model.zip", env=env).inspect(observations)
    tensor = torch.from_numpy(observations)
    with torch.no_grad():
        if algorithm == "ppo":
            distribution = theirs.policy.get_distribution(tensor).distribution
            pairs = [(seen.value, theirs.policy.predict_values(tensor)[:, 0])]
            pairs += [(seen.std, distribution.stddev) if actions == "box" else (seen.probabilities, distribution.probs)]
        elif algorithm == "dqn":
            pairs = [(seen.q_values, theirs.q_net(tensor))]
        elif algorithm == "sac":
            pairs = [(seen.value, torch.minimum(*theirs.critic(tensor, theirs.actor(tensor, True)))[:, 0])]
        else:
            pairs = [(seen.value, torch.minimum(*theirs.critic(tensor, theirs.actor(tensor)))[:, 0])]
            assert seen.std is None
    if actions == "box":
        pairs.append((seen.mean, theirs.predict(observations, deterministic=True)[0]))
    for ours, expected in pairs:
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["ppo", "epo", pytest.param("wm-ppo", marks=pytest.mark.slow)])
def test_a_histogram_critic_learns_a_rare_large_reward_in_full(name):
    histogram = {"value_bins": 51} | ({} if name == "wm-ppo" else {"critic": "hl_gauss"})
    quick = {"steps": 12_000, "num_envs": 32, "minibatch": 256, "epochs": 4, "learning_rate": 0.02, "evaluations": 0}
    agent = trained(name, "Jackpot", **histogram, **quick)
    assert agent.inspect([1.0]).value == pytest.approx(1, abs=0.1)
    assert agent.inspect([0.0]).value == pytest.approx(0, abs=0.05)
