import pytest
import torch
from torch import nn

import zoo
from support import AGENTS, probe, same_weights, small, trained


class Squint(nn.Module):
    def __init__(self, space, gain=1.0):
        super().__init__()
        self.layer = nn.Linear(space.sample().size, 6)
        self.gain = gain / (255 if space.dtype == "uint8" else 1)

    def forward(self, observations):
        return self.layer(observations.flatten(1) * self.gain).tanh()


@pytest.mark.parametrize("pixels", [False, True])
@pytest.mark.parametrize("name", AGENTS)
def test_an_encoder_learns_and_is_asked_for_again_on_loading(name, pixels):
    pictures = {"pixels": True, "pixel_size": 8} if pixels else {}
    settings = {"encoder": Squint, "steps": 192, "evaluations": 0, "score_episodes": 0, **pictures}
    before = small(name, **settings).weights()
    agent = trained(name, **settings)
    own = [key for key in before if "network.layer" in key]
    assert own and not any(torch.equal(before[key], agent.weights()[key]) for key in own)

    agent.train(64, out="run")
    with pytest.raises(zoo.UsageError, match="own 'encoder'"):
        zoo.load("run")
    how = {"encoder": Squint, "imports": ["toy_envs"]}
    loaded = zoo.load("run", **how)
    assert same_weights(agent, loaded) and loaded.inspect(zoo.rollouts(loaded, 1)[0]).value is not None
    assert zoo.resume("run", steps=agent.history.steps + 32, **how).train().steps > agent.history.steps


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_sees_only_what_its_encoder_passes_on(name):
    env = "Aim" if name == "sac" else "Match"
    assert probe(name, env, encoder=Squint) > 0.8
    assert probe(name, env, encoder=lambda space: Squint(space, gain=0), steps=1200) < 0.7


def test_a_module_in_place_of_its_class_is_explained():
    with pytest.raises(zoo.UsageError, match="encoder's class"):
        small("dqn", encoder=nn.Linear(2, 2))


@pytest.mark.parametrize("setting", [{"shift": 1}, {"sharpen": True}, {"saliency": True}])
def test_dpi_refuses_to_prepare_pictures_for_an_encoder_that_would_not_get_them(setting):
    with pytest.raises(zoo.UsageError, match=f"With an encoder, set {next(iter(setting))}="):
        small("dpi", encoder=Squint, pixels=True, pixel_size=8, **setting)
