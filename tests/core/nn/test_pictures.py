"""Shrinking and centring pictures."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import zoo
from support import probe, small
from zoo.base.team import ALONE
from zoo.envs.presets import settings_for
from zoo.envs.task import Task
from zoo.nn.pictures import LightPicture, PictureOptions, block_means
from zoo.registry import agent_spec
from zoo.spaces.spaces import Spaces
from zoo.testing.probes import Spot


def light(shape, dtype=np.uint8, **options):
    (leaf,) = Spaces(Box(0, 255, shape, dtype), Discrete(2)).observation_leaves
    return LightPicture(leaf, True, PictureOptions(**options))


@given(st.integers(5, 20), st.integers(5, 20), st.integers(1, 5))
def test_block_means_are_torchs_average_pooling(height, width, side):
    pictures = torch.rand(2, 3, height, width)
    torch.testing.assert_close(block_means(pictures, side), functional.avg_pool2d(pictures, side))


@pytest.mark.parametrize(
    ("shape", "shrunk"),
    [
        ((4, 84, 84), (42, 42, 4)),
        ((210, 160, 3), (70, 53, 3)),
        ((2, 96, 96, 3), (48, 48, 6)),
        ((1, 64, 64), (32, 32, 1)),
        ((63, 63, 3), (63, 63, 3)),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_shorter_side_shrinks_to_under_64(shape, shrunk, dtype):
    picture = light(shape, dtype, shrink=True, centre=True)
    values = torch.from_numpy(np.ones((2, 3, *shape), dtype))
    picture.observe(values, ALONE)
    prepared = picture.prepare(values)
    assert prepared.shape == (2, 3, *shrunk) and picture(prepared).shape == (2, 3, 128)


def test_centring_removes_the_scenery_and_leaves_what_moves():
    pictures = torch.randint(200, (16, 16), dtype=torch.uint8).repeat(16, 1, 1)
    pictures[range(16), 3, range(16)] += 50
    picture = light((16, 16), centre=True)
    picture.observe(pictures, ALONE)
    first = picture.prepare(pictures)[0, ..., 0]
    assert first[3, 0] > 3 and first[3, 1:].abs().max() < 1.1 and first[4:].abs().max() < 1e-3


class FaintSpot(Spot):
    """The square is hardly brighter than a busy background that never changes."""

    def observe(self):
        scenery = np.random.default_rng(0).integers(0, 240, self.shape, np.uint8)
        return scenery + np.uint8(4) * (super().observe() == 255)


def test_a_faint_object_is_learned_only_with_centring():
    settings = {"steps": 1500, "learning_rate": 1e-3, "shared_trunk": True, "score_episodes": 100}
    scores = [small("ppo", FaintSpot, centre_pictures=on, **settings).train().mean_reward for on in (True, False)]
    assert scores[0] > 0.95 > 0.7 > scores[1]


@pytest.mark.slow
def test_dqn_learns_from_centred_pictures():
    assert probe("dqn", "Spot", centre_pictures=True, learning_rate=1e-3, steps=2000) > 0.95


@pytest.mark.parametrize("agent", ["ppo", "epo", "dqn"])
def test_every_atari_game_gets_stacked_frames_unless_it_shows_its_memory(agent):
    def frames(env, **arguments):
        return settings_for(agent_spec(agent), Task.of(env, arguments), {}).frame_stack

    assert frames("ALE/Breakout-v5") == frames("ALE/Breakout-v5", frameskip=2) == 4
    assert frames("ALE/Breakout-v5", obs_type="ram") == frames("MinAtar/Breakout-v1") == 1


def test_a_saved_model_keeps_its_average_picture():
    agent = small("ppo", FaintSpot, centre_pictures=True, steps=256)
    agent.train()
    observation, _ = FaintSpot().reset(seed=0)
    assert zoo.load(agent.save("model"), env=FaintSpot).inspect(observation).value == agent.inspect(observation).value


def test_an_export_shrinks_and_centres_as_the_model_does():
    runtime = pytest.importorskip("onnxruntime")
    shape = (65, 70, 3)
    agent = small("ppo", "Spot", {"shape": shape}, shrink_pictures=True, centre_pictures=True, steps=128)
    agent.train()
    zoo.export(agent, "model.onnx")
    observations = np.stack([Spot(shape).reset(seed=seed)[0] for seed in range(8)])
    (actions,) = runtime.InferenceSession("model.onnx").run(["action"], {"observation": observations})
    assert actions.tolist() == [agent.act(observation) for observation in observations]
