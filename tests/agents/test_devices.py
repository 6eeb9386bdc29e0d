"""Every agent on a pretend GPU, which finds tensors on the wrong device."""

import inspect
from functools import wraps

import gymnasium
import numpy as np
import pytest
import torch

import zoo
from pretend_device import Generator, PretendDevice
from support import AGENTS, ON_POLICY, metrics_of, same_weights, small, trained
from zoo.collect.collector import Collector
from zoo.envs.backends.choose import open_batch
from zoo.envs.tensor_cartpole import TensorCartPole
from zoo.exploration.go_explore import aid, search, self_imitation

BRIEF = {"steps": 160, "score_episodes": 2, "eval_episodes": 2}
CONTINUOUS = {"env_args": {"continuous": True}}
VARIANTS = {
    "ppo-lstm": ("ppo", {"core": "lstm", "core_size": 8, "head": "beta", "critic": "hl_gauss", **CONTINUOUS}),
    "ppo-nested": ("ppo", {"env": "Everything", "curiosity": 0.5, "collection": "episodes"}),
    "ppo-masks": ("ppo", {"env": "Masked", "slow_critic": 0.9, "schedule": "adaptive"}),
    "epo-learned": ("epo", {"learn_genes": True, "repulsion": 0.1, "diversity": 0.1, "spr": 1, "shrink_every": 1}),
    "sac-soap": ("sac", {"optimiser": "soap", "crossq": True, **CONTINUOUS}),
    "xqc-gru": ("xqc", {"core": "gru", "core_size": 8, **CONTINUOUS}),
    "dqn-pictures": ("dqn", {"env": "Spot", "frame_stack": 2}),
    "wm-ppo-evolving": ("wm-ppo", {"evolve_every": 1, "evolve_pairs": 2, "optimiser": "adopt_atan2", **CONTINUOUS}),
    "dpi-pixels": ("dpi", {"pixels": True, "pixel_size": 12, "action_repeat": 1, "sharpen": True, **CONTINUOUS}),
    "dpi-saliency": ("dpi", {"pixels": True, "pixel_size": 12, "action_repeat": 1, "saliency": True, **CONTINUOUS}),
}


@pytest.fixture
def device(monkeypatch):
    from x_transformers.attend import Attend

    # The library's own Metal kernels need the real thing.
    monkeypatch.setattr(inspect.getmodule(Attend), "can_use_mps_flash", lambda *_, **__: False, raising=False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "Generator", Generator)
    return PretendDevice()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda there: there + torch.ones(2), "two devices"),
        (lambda there: torch.ones(2)[there.long()], "two devices"),
        (lambda there: torch.nn.Linear(2, 1)(there), "two devices"),
        (lambda there: there[:1].numpy(), "Call cpu"),
        (lambda there: there.double(), "no float64"),
        (lambda there: torch.as_tensor(np.zeros(2), device="mps"), "no float64"),
        (lambda there: there.normal_(generator=torch.Generator()), "generator"),
    ],
)
def test_the_pretend_device_refuses_what_a_real_one_would(mistake, words, device):
    with device, pytest.raises((RuntimeError, TypeError), match=words):
        mistake(torch.ones(2).to("mps"))


def test_go_explore_searches_and_imitates_there(device, monkeypatch):
    monkeypatch.setattr(aid, "FEWEST_STEPS", 1)
    monkeypatch.setattr(aid, "pstdev", lambda returns: -1e9)  # Any episode is a find.
    tested = aid.returns_elsewhere
    monkeypatch.setattr(aid, "returns_elsewhere", lambda *given: [1e12 for _ in tested(*given)])  # And holds up.
    monkeypatch.setattr(aid, "has_stalled", bool)
    monkeypatch.setattr(search, "FEWEST_EPISODES", 4)
    monkeypatch.setattr(self_imitation, "PRETRAINING_UPDATES", 2)
    monkeypatch.setattr(self_imitation.SelfImitation, "is_mastered", lambda *_: False)
    with device:
        agent = small("ppo", "Masked", device="mps", **BRIEF | {"scouting": 0.2, "steps": 900})
        assert "scouted_return" in metrics_of(agent)[-1]


def test_it_counts_reads(device):
    with device:
        there = torch.nn.Linear(2, 2).to("mps")(torch.ones(2, device="mps")) * torch.tensor(2.0)
        assert there.device.type == "mps" and device.reads == 0
        there.sum().item(), there.cpu().tolist(), there[there > 0]
    assert device.reads == 3


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_trains_and_resumes_there_and_its_model_loads_on_the_cpu(name, device):
    with device:
        small(name, device="mps", **BRIEF).train(out="run")
        agent = zoo.resume("run", steps=BRIEF["steps"] + 64, imports=["toy_envs"])
        outcome = agent.train()
        assert agent.policy.device.type == "mps"
    assert zoo.evaluate(zoo.load("run", imports=["toy_envs"]), 2).mean_reward == outcome.mean_reward


@pytest.mark.slow
@pytest.mark.parametrize(("name", "changes"), VARIANTS.values(), ids=VARIANTS)
def test_an_option_learns_the_same_there(name, changes, device):
    with device:
        there = trained(name, device="mps", **BRIEF | changes)
    assert same_weights(there, trained(name, device="cpu", **BRIEF | changes))


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_acting_inspecting_and_cloning_there(name, device):
    with device:
        agent = small(name, device="mps")
        episodes = zoo.rollouts(agent, 2)
        first = episodes[0].observations[0]
        agent.reset()
        assert np.allclose(agent.act(first, 0.0), episodes[0].actions[0], atol=1e-5)
        agent.inspect(episodes[0])
        assert agent.imitate(episodes, epochs=1).updates


def test_the_tensor_cartpole_moves_as_gymnasiums_does():
    ours = TensorCartPole(1)
    theirs = gymnasium.make("CartPole-v1").unwrapped
    theirs.reset()
    states, _ = ours.reset(seed=0)
    falls = 0
    for action in torch.randint(2, (200, 1)):
        theirs.state, theirs.steps_beyond_terminated = states[0].double().numpy(), None
        expected, reward, has_fallen, *_ = theirs.step(int(action))
        states, rewards, terminated, _, info = ours.step(action)
        assert np.allclose(info["final_obs"][0], expected, atol=1e-5)
        assert (rewards.item(), terminated.item()) == (reward, has_fallen)
        assert states.abs().max() <= 0.05 or not has_fallen
        falls += has_fallen
    assert falls > 2


@pytest.mark.parametrize("name", ON_POLICY)
@pytest.mark.parametrize("core", ["none", "gru"])
def test_a_rollout_of_4096_copies_neither_waits_for_the_device_nor_uses_numpy(name, core, device, monkeypatch):
    seen = []
    to_numpy, step = torch.Tensor.numpy, TensorCartPole.step
    conversions = []
    monkeypatch.setattr(torch.Tensor, "numpy", wraps(to_numpy)(lambda it: conversions.append(1) or to_numpy(it)))
    monkeypatch.setattr(TensorCartPole, "step", lambda *a: seen.append((device.reads, len(conversions))) or step(*a))
    with device:
        agent = small(name, TensorCartPole, {"device": "mps"}, device="mps", core=core, core_size=4)
        collector = Collector(open_batch(agent.task, agent.env_spec, 4096, "vector"), agent.policy)
        assert collector.collect(agent.policy.explore, 16, 8).episodes
    assert len(seen) == 16 and len(set(seen)) == 1 and device.reads - seen[0][0] < 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_POLICY)
def test_4096_copies_learn_to_balance(name):
    settings = {"horizon": 16, "minibatch": 4096, "critic_minibatch": 4096, "epochs": 2, "curiosity": 0}
    agent = zoo.make(name, TensorCartPole, seed=1, steps=2_000_000, evaluations=0, score_episodes=0, **settings)
    agent.train()
    assert zoo.evaluate(agent, 20, env="CartPole-v1").mean_reward > 450
