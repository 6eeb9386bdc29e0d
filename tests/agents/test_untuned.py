"""What `epo` does without a preset, and `ppo` if asked: staggered episodes, a rising discount, curious genes."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import zoo
from support import ON_POLICY, metrics_of, small
from zoo.envs.presets import settings_for
from zoo.registry import agent_spec


class Clock(gymnasium.Env):
    """Every episode lasts equally long, and moving costs."""

    observation_space, action_space = Box(0, 1000, (1,)), Box(-1, 1, (1,))

    def __init__(self, length=64):
        self.length = length
        self.time = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), -float(action[0] ** 2), False, self.time == self.length, {}


def times_after_each_cycle(agent):
    times = []
    agent.train(callback=lambda cycle: times.append(cycle.call("time")))
    return times


@pytest.mark.parametrize("name", ON_POLICY)
@pytest.mark.parametrize(("stagger", "phases"), [(True, 4), (False, 1)])
def test_staggered_copies_cover_every_part_of_a_long_episode(name, stagger, phases):
    agent = small(name, Clock, stagger=stagger, num_envs=8, horizon=16, steps=2500, evaluations=0)
    times = times_after_each_cycle(agent)
    assert len(set(times[0])) == 1
    assert {len(set(now)) for now in times[8:]} == {phases}


@pytest.mark.parametrize("name", ON_POLICY)
def test_an_episode_that_was_cut_short_is_not_reported(name):
    rows = metrics_of(small(name, Clock, stagger=True, num_envs=8, horizon=16, steps=1500))
    assert {row["episode_length"] for row in rows} == {None, 64}


def test_short_episodes_are_left_in_step():
    agent = small("ppo", Clock, {"length": 20}, stagger=True, num_envs=8, horizon=16, steps=1000, evaluations=0)
    assert {len(set(now)) for now in times_after_each_cycle(agent)} == {1}


@pytest.mark.parametrize(("length", "gamma"), [(5, 0.9), (50, 0.98), (500, 0.99)])
def test_the_discount_follows_the_length_of_episodes_between_its_limits(length, gamma):
    rising = {"gamma": "auto", "gamma_start": 0.9, "gamma_limit": 0.99}
    agent = small("ppo", Clock, {"length": length}, **rising, num_envs=2, steps=400, evaluations=0)
    agent.train()
    assert agent.discount.gamma == pytest.approx(gamma)


def test_a_named_discount_and_a_preset_each_replace_what_is_for_untuned_tasks():
    untuned = zoo.make("epo", Clock).settings
    assert untuned.gamma_range == (0.99, 0.998) and untuned.curiosity and untuned.stagger
    assert zoo.make("epo", Clock, gamma=0.9).settings.gamma_range == (0.9, 0.9)
    tuned = zoo.make("epo", "CartPole-v1").settings
    assert not (tuned.gamma == "auto" or tuned.curiosity or tuned.stagger)


@pytest.mark.parametrize(
    ("env", "given", "optimiser"),
    [
        ("CartPole-v0", {}, "soap"),
        ("CartPole-v1", {}, "adam"),
        ("CartPole-v0", {"pixels": True}, "adam"),
        ("FrozenLake8x8-v1", {}, "adam"),
        (Clock, {}, "adam"),
    ],
)
def test_soap_is_for_untuned_tasks_with_discrete_actions_and_real_numbers(env, given, optimiser):
    task = zoo.make("epo", env).task
    assert settings_for(agent_spec("epo"), task, given).optimiser == optimiser


@pytest.mark.parametrize("name", ON_POLICY)
def test_a_cost_of_moving_cannot_take_the_noise_away_while_curiosity_lasts(name):
    def noise_a_third_of_the_way(curiosity):
        agent = small(name, Clock, curiosity=curiosity, curiosity_until=1, learning_rate=0.05, steps=6000)
        agent.train(callback=lambda cycle: cycle.metrics["step"] >= 2000 and cycle.stop())
        return float(agent.policy.head.parts[0].log_std.detach().exp()) / agent.settings.initial_std

    assert noise_a_third_of_the_way(0) < 0.5 < noise_a_third_of_the_way(0.01)


@pytest.mark.parametrize("protects_explorers", [True, False])
def test_selection_breeds_out_curiosity_that_does_not_pay_but_spares_the_explorers(protects_explorers):
    agent = small("epo", evolve_every=0, evaluations=0)
    agent.train()
    population = agent.population
    explorers = agent.policy.genes[6:].clone()
    for _ in range(5):
        population.scores = [[-curiosity] * population.window for curiosity in population.curiosity]
        population.evolve(protects_explorers)
    assert population.curiosity[:6].max() < 0.5
    assert (population.curiosity[6:].min() > 1.5) == protects_explorers
    assert torch.equal(agent.policy.genes[6:], explorers) == protects_explorers


@pytest.mark.parametrize("name", ON_POLICY)
def test_a_model_that_is_fine_tuned_is_not_curious(name):
    small(name).save("start")

    def first_weights(curiosity):
        agent = small(name, start_from="start", curiosity=curiosity)
        agent.train()
        return agent.policy.actor.output.weight

    assert torch.equal(first_weights(1), first_weights(0))


@pytest.mark.parametrize("name", ON_POLICY)
def test_a_clone_goes_on_at_a_third_of_the_learning_rate(name):
    fresh, clone = (small(name, learning_rate=0.003, normalise_observations=False) for _ in range(2))
    clone.imitate(zoo.rollouts(fresh, 2), epochs=1)
    assert [metrics_of(agent)[0]["learning_rate"] for agent in (fresh, clone)] == pytest.approx([0.003, 0.001])
