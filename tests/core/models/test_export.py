import numpy as np
import onnxruntime
import pytest

import zoo
from support import cli, small, trained


@pytest.mark.parametrize("name", ["ppo", "epo", "sac", "dqn", "xqc"])
def test_the_graph_takes_raw_observations_and_gives_the_agents_actions(name):
    agent = trained(name, "Match" if name == "dqn" else "Aim", {"start": 5, "scale": 9} if name == "dqn" else {})
    agent.save("model")
    assert cli("export", "model", "--out", "a.onnx", "--json").json["inputs"] == ["observation"]
    seen = np.linspace(-9, 9, 11, dtype=np.float32)[:, None]
    (actions,) = onnxruntime.InferenceSession("a.onnx").run(["action"], {"observation": seen})
    np.testing.assert_allclose(actions, agent.act_batch(seen), rtol=1e-4)


@pytest.mark.parametrize("core", ["gru", "lstm"])
def test_memory_and_masks_are_explicit_inputs(core):
    exported = zoo.export(trained("ppo", "Masked", core=core), "a.onnx")
    assert exported.inputs == ["observation", "mask", "first", "memory/actor/state"]
    assert exported.outputs == ["action", "next_memory/actor/state"]


@pytest.mark.parametrize("env", ["Everything", "Spot"])
def test_nested_spaces_and_pictures(env):
    agent = small("epo", env, gene_spread=1)
    assert zoo.export(agent, "a.onnx").outputs == [leaf.key for leaf in agent.spaces.action_leaves]


SHARPENED = {"pixels": True, "pixel_size": 12, "sharpen": True}


@pytest.mark.parametrize("view", [{}, SHARPENED, SHARPENED | {"saliency": True}], ids=["state", "pixels", "saliency"])
def test_dpi_carries_its_history(view):
    assert zoo.export(trained("dpi", "Dot", **view), "a.onnx").inputs == ["observation", "first", "memory/history"]


def test_wm_ppo_carries_its_caches_past_the_end_of_its_context():
    agent = trained("wm-ppo", "Aim", depth=2, learning_rate=0.02)
    zoo.export(agent, "a.onnx")
    session = onnxruntime.InferenceSession("a.onnx")
    memory = {f"memory/{key}": part.numpy() for key, part in agent.policy.initial_memory(1).items()}
    for step, seen in enumerate(np.linspace(-1, 1, 9, dtype=np.float32)):
        inputs = {"observation": seen[None, None], "first": np.array([not step]), "last_reward": np.float32([step])}
        action, *after = session.run(None, inputs | memory)
        memory = dict(zip(memory, after, strict=True))
        np.testing.assert_allclose(action[0], agent.act(seen[None], float(step)), rtol=1e-3)


def test_an_agent_that_cannot_be_exported_says_so():
    agent = small("ppo")
    agent.policy.is_exportable = False
    with pytest.raises(zoo.UsageError, match="ppo cannot be exported"):
        zoo.export(agent, "a.onnx")
