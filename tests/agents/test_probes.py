"""Tasks that an agent can only solve if one particular part is right, each beside a control that must fail."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn

import zoo
from support import ON_POLICY, metrics_of, probe, same_weights, small, trained
from zoo.testing.probes import Match

pytestmark = pytest.mark.parametrize("name", ON_POLICY)
SOLVED, CHANCE = 0.95, 0.7


def test_actions_follow_observations(name):
    assert probe(name, "Match", {"start": -3, "discrete": True}, steps=1500) > SOLVED
    assert probe(name, "Match", {"blind": True}, steps=1500) < CHANCE


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (100, 1e6)])
def test_the_scale_of_observations_does_not_matter(name, scale, offset):
    arguments = {"scale": scale, "offset": offset}
    assert probe(name, "Match", arguments, steps=1500) > SOLVED
    assert probe(name, "Match", arguments, steps=1500, normalise_observations=False) < CHANCE


class Windy(Match):
    """Beside the cue, it shows four numbers that are 0 unless there is `wind`."""

    def __init__(self, wind=0.0):
        super().__init__()
        self.wind = wind
        self.observation_space = Box(-10, 10, (5,))

    def observe(self):
        return np.float32([*super().observe(), *self.wind * self.np_random.normal(size=4)])


def test_inputs_that_were_constant_in_training_do_not_sway_the_policy(name):
    agent = trained(name, Windy, steps=1500, learning_rate=0.01)
    assert zoo.evaluate(agent, 60, env_args={"wind": 1e-9}).mean_reward > SOLVED


@pytest.mark.parametrize(
    ("bounds", "head"),
    [({}, "gaussian"), ({}, "state_gaussian"), ({}, "beta"), ({"low": -np.inf, "high": np.inf}, "gaussian")],
)
def test_continuous_actions_reach_their_own_range(name, bounds, head):
    assert probe(name, "Aim", bounds, head=head, steps=5000) > 0.8
    assert probe(name, "Aim", bounds, head=head, steps=300, learning_rate=0) < 0.1


@pytest.mark.parametrize(("head", "low", "high"), [("state_gaussian", 3, np.inf), ("gaussian", 0.99, 1.01)])
def test_a_deviation_may_narrow_only_where_precision_matters(name, head, low, high):
    agent = trained(name, "Tightrope", head=head, steps=4000, learning_rate=0.02, evaluations=0)
    assert low < agent.inspect([-1.0]).std[0] / agent.inspect([1.0]).std[0] < high


def test_credit_reaches_back_in_time(name):
    assert probe(name, "Patience") == 1
    assert probe(name, "Patience", gamma=0.3) == 0.5


@pytest.mark.parametrize("critic", ["mse", "hl_gauss"])
@pytest.mark.parametrize(("terminates", "low", "high"), [(False, 4.5, 5.5), (True, 1.2, 1.7)])
def test_a_time_limit_is_not_a_termination(name, critic, terminates, low, high):
    settings = {"gamma": 0.8, "steps": 10_000, "learning_rate": 0.02, "critic": critic, "evaluations": 0}
    policy = trained(name, "Steady", {"terminates": terminates}, **settings).policy
    gene = policy.genes[:1] if name == "epo" else None
    assert low < policy.value(torch.zeros(1, 1), gene).item() < high


@pytest.mark.parametrize("core", ["gru", "lstm", "none"])
def test_memory_carries_a_cue(name, core):
    score = probe(name, "Recall", {"delay": 3}, core=core, core_size=16, sequence_length=8, steps=4000)
    assert score < CHANCE if core == "none" else score > SOLVED


def test_stacked_frames_carry_a_cue(name):
    assert probe(name, "Recall", {"delay": 2}, frame_stack=3, steps=4000) > SOLVED


@pytest.mark.parametrize(("by_method", "core"), [(False, "none"), (True, "gru")])
def test_masks_are_obeyed_and_learned_with(name, by_method, core):
    assert probe(name, "Masked", {"by_method": by_method}, core=core) > SOLVED
    with pytest.raises(zoo.ZooError, match="illegal action"):
        probe(name, "Masked", {"by_method": by_method}, masks=False)


def test_a_central_critic_sees_what_the_actor_cannot(name):
    agent = small(name, "Secret", critic_only="secret", steps=3000, learning_rate=0.01)
    assert metrics_of(agent)[-1]["explained_variance"] > 0.9
    seen = [{"observation/cue": torch.ones(1, 1), "observation/secret": sign * torch.ones(1, 1)} for sign in (-1, 1)]
    first, second = (agent.policy(inputs, {}).notes["outputs"] for inputs in seen)
    assert torch.equal(first, second)


def test_every_reward_component_is_learned_from_but_only_the_first_is_the_score(name):
    assert probe(name, "TwoRewards", steps=1500) == 0.5
    assert probe(name, "TwoRewards", {"second": 0.0}, steps=1500) == 1


@pytest.mark.parametrize("shape", [(12, 14, 3), (1, 11, 13)])
def test_pictures_are_learned_from_pixels(name, shape):
    assert probe(name, "Spot", {"shape": shape}, learning_rate=1e-3, steps=2500) > SOLVED


def test_a_shared_trunk_learns_actions_and_values_from_one_set_of_weights(name):
    assert probe(name, "Spot", learning_rate=1e-3, steps=2500, shared_trunk=True) > SOLVED
    agent = trained(name, "Steady", shared_trunk=True, gamma=0.8, steps=10_000, learning_rate=0.02, evaluations=0)
    assert 4.5 < agent.inspect([0.0]).value < 5.5
    assert [key for key in agent.weights() if "critic" in key] == ["critic.output.weight", "critic.output.bias"]
    assert zoo.load(agent.save("model")).inspect([0.0]).value == agent.inspect([0.0]).value
    with pytest.raises(zoo.UsageError, match="critic_only needs a critic of its own"):
        small(name, "Secret", shared_trunk=True, critic_only="secret")


def test_nested_and_mixed_spaces(name):
    assert probe(name, "Everything", steps=4000) > SOLVED


def test_a_users_encoder_is_trained_and_must_be_supplied_to_load(name):
    def encoder(space):
        return nn.Linear(space.shape[0], 4)

    assert probe(name, "Match", {"scale": 4}, steps=1500, encoder=encoder) > SOLVED
    trained(name, encoder=encoder).save("model")
    with pytest.raises(zoo.UsageError, match="encoder"):
        zoo.load("model")
    assert zoo.load("model", encoder=encoder).act(np.zeros(2)) in (0, 1, 2)


BLIND_CRITIC = {"gae_lambda": 0, "critic_learning_rate": 1e-12, "normalise_values": False}
SHORT_SIGHTED = {"gamma": 0.3, "collection": "episodes", "episodes": 8, "critic": "none"}


@pytest.mark.parametrize(("advantage", "handicap"), [("reward_to_go", BLIND_CRITIC), ("episode_return", SHORT_SIGHTED)])
def test_another_advantage_gives_credit_where_gae_cannot(name, advantage, handicap):
    settings = handicap | {"curiosity": 0} | ({"master": False} if name == "epo" else {})
    assert probe(name, "Patience", advantage=advantage, **settings) == 1
    assert probe(name, "Patience", advantage="gae", **settings) == 0.5


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "a2c", "epochs": 1, "learning_rate": 0.02},
        pytest.param({"weight_decay": 0.1, "critic_hidden": [8]}, marks=pytest.mark.slow),
        {"precision": "bfloat16", "schedule": "adaptive", "normalise_advantages": "moving"},
    ],
    ids=lambda settings: next(iter(settings.values())),
)
def test_variants_learn_too_and_each_of_their_settings_takes_part(name, settings):
    def after_a_few_cycles(settings):
        return trained(name, "Patience", evaluations=0, score_episodes=0, minibatch=32, **settings)

    assert probe(name, "Patience", **settings) == 1
    variant = after_a_few_cycles(settings)
    for left_out in settings:
        others = {key: value for key, value in settings.items() if key != left_out}
        assert not same_weights(variant, after_a_few_cycles(others)), left_out
