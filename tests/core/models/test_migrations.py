"""Saved models and runs keep the behaviour that they were saved with."""

import json
import shutil
from pathlib import Path

import pytest

import zoo
from support import AGENTS, TESTS, same_weights
from zoo.models.folder import ModelFolder
from zoo.models.migrations import FORMAT_VERSION, fallbacks
from zoo.registry import agent_spec
from zoo.settings import declared
from zoo.training.checkpoint import snapshot

STORED = TESTS / "stored"


@pytest.mark.parametrize("name", AGENTS)
def test_every_setting_has_a_fallback(name):
    spec = agent_spec(name)
    assert fallbacks(spec).keys() == declared(spec.settings).keys()


@pytest.mark.parametrize("name", AGENTS)
def test_there_is_a_stored_run_of_every_format(name):
    assert all(
        (STORED / f"format-{version}" / name).is_dir()
        for version in range(3 if name == "xqc" else 1, FORMAT_VERSION + 1)
    )


def test_a_new_default_changes_new_agents_and_no_stored_run(monkeypatch):
    def resumed(folder):
        agent = zoo.resume(shutil.copytree(STORED / "format-1/ppo", folder), steps=900)
        agent.train()
        return agent

    assert "action_repeat" not in json.loads((STORED / "format-1/ppo/model/config.json").read_text())["settings"]
    before, before_score = resumed("before"), zoo.evaluate(zoo.load(STORED / "format-1/ppo"), 2)
    monkeypatch.setitem(agent_spec("ppo").settings.__init__.__kwdefaults__, "action_repeat", 3)
    assert zoo.make("ppo", "Pendulum-v1").settings.action_repeat == 3
    assert same_weights(resumed("after"), before)
    assert zoo.evaluate(zoo.load(STORED / "format-1/ppo"), 2) == before_score
    assert zoo.make("ppo", "Pendulum-v1", start_from=STORED / "format-1/ppo").settings.action_repeat == 1


@pytest.mark.parametrize(
    ("name", "gone"), [("ppo", {"overlap": True}), ("epo", {"overlap": True, "gate": "noise", "gate_width": 3.0})]
)
def test_a_run_with_settings_that_are_gone_acts_as_it_did_and_resumes(name, gone):
    run = shutil.copytree(STORED / "format-2" / name, Path("run"))
    for path in (run / "model/config.json", run / "state/state.json"):
        document = json.loads(path.read_text())
        path.write_text(json.dumps(document | {"settings": document["settings"] | gone}))
    assert zoo.evaluate(zoo.load(run), 2) == zoo.evaluate(zoo.load(STORED / "format-2" / name), 2)
    agent = zoo.resume(run, steps=900)
    agent.train()
    assert agent.history.steps >= 900
    assert name == "ppo" or agent.settings.gate == "open"


@pytest.mark.parametrize("run", sorted(STORED.glob("*/*")), ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_stored_run_keeps_its_optimisers_moments(run):
    def step_counts(state):
        own = [state["steps"]] if "second" in state else []
        return own + [count for part in state.values() if isinstance(part, dict) for count in step_counts(part)]

    stored = step_counts(json.loads((run / "state/state.json").read_text())["state"])
    resumed = zoo.resume(shutil.copytree(run, "run"), steps=9000)
    assert stored and sorted(step_counts(snapshot(resumed))) == sorted(stored)


def test_reading_or_copying_an_old_model_leaves_its_format_alone():
    copied = ModelFolder(STORED / "format-1/ppo/model").copy_to(Path("copy"))
    assert copied.config["format_version"] == FORMAT_VERSION
    assert json.loads(Path("copy/config.json").read_text())["format_version"] == 1
