"""An agent in the user's own code, with no package."""

import json
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

import zoo
import zoo_cards
from support import ROOT, SMALL, cli, flags, same_weights, toy
from zoo.registry import agent_spec
from zoo.study.groups import group_runs
from zoo.study.tune import tune
from zoo_agents.ppo.agent import PPO
from zoo_agents.sac.agent import SAC

ENV = toy("Wander")
BRIEF = SMALL["ppo"] | {"steps": 256}
MANUAL = re.search(r"```python\n(.*?)```", (ROOT / "docs/variants.md").read_text("utf-8"), re.S)[1]
CONTRARY = """
class Flipped(PPO.policy_class):
    def forward(self, inputs, memory, deterministic=True):
        decision = super().forward(inputs, memory, deterministic)
        return decision._replace(actions=0 * decision.actions)


class Contrary(PPO):
    policy_class = Flipped
"""
CAUTIOUS = "my_agent.py:Cautious"


def forget():
    for module in ("my_agent", "script"):
        sys.modules.pop(module, None)


@pytest.fixture(autouse=True)
def my_agent(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_agent.py").write_text(MANUAL + CONTRARY)
    yield
    forget()


def edit(old, new):
    Path("my_agent.py").write_text(Path("my_agent.py").read_text().replace(old, new))
    forget()


def run(agent, out=None, **changes):
    made = zoo.make(agent, ENV, **BRIEF | changes)
    made.train(out=out)
    return made


def test_a_variant_inherits_presets_and_its_own_setting_changes_what_is_learned():
    inherited = zoo.make(CAUTIOUS, "CartPole-v1").settings.to_json()
    assert inherited == zoo.make("ppo", "CartPole-v1").settings.to_json() | {"caution": 1.0}
    plain = run("ppo")
    assert same_weights(run(CAUTIOUS, caution=0), plain) and not same_weights(run(CAUTIOUS, caution=50), plain)
    assert zoo.make(PPO, ENV).name == zoo.make(agent_spec("ppo"), ENV).name == "ppo"


def test_a_model_of_another_loss_acts_without_the_code_and_never_trains_as_its_parent():
    original = run(CAUTIOUS, "run", caution=3)
    forget()
    loaded = zoo.load("run")
    assert zoo.evaluate(loaded, 3).returns == zoo.evaluate(original, 3).returns
    assert loaded.describe() == original.describe()
    for learn in (loaded.train, lambda: zoo.resume("run")):
        with pytest.raises(zoo.UsageError, match=r"--import my_agent\.py"):
            learn()
    assert "my_agent" not in sys.modules
    assert zoo.resume("run", imports=["my_agent.py"]).settings.caution == 3


def test_a_model_of_another_policy_needs_the_code():
    original = run("my_agent.py:Contrary", "run")
    forget()
    with pytest.raises(zoo.UsageError, match=r"--import my_agent\.py"):
        zoo.load("run")
    assert "my_agent" not in sys.modules
    assert type(zoo.load("run", agent=type(original)).policy) is type(original.policy)
    assert type(zoo.load("run", imports=["my_agent.py"]).policy).__name__ == "Flipped"
    zoo_cards.write_card("run/model")
    assert "zoo eval . --import my_agent.py" in Path("run/model/README.md").read_text("utf-8")
    with pytest.raises(zoo.UsageError, match="belongs to my_agent:Contrary, not to ppo"):
        zoo.resume("run", agent=PPO)


@pytest.mark.parametrize(
    ("name", "words"), [("json:loads", "needs the code"), ("this:Cautious", "needs the code"), ("a/b.py:C", "damaged")]
)
def test_a_file_names_only_an_agent_that_is_imported(name, words):
    path = zoo.make("my_agent.py:Contrary", ENV).save("model") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"agent": name}))
    with pytest.raises(zoo.UsageError, match=words):
        zoo.load("model")
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ("my_agent.py", "Name the class too"),
        ("my_agent.py:Cautios", "Did you mean Cautious"),
        ("my_agent.py:Flipped", "neither a subclass"),
        (zoo.Agent, "lacks cycle"),
        (type("Mixed", (SAC,), {"settings_class": agent_spec("ppo").settings}), "subclass of .*SACSettings"),
        (type("Bare", (PPO,), {"settings_class": type("Own", (agent_spec("ppo").settings,), {})}), "@dataclass"),
    ],
    ids=range(6),
)
def test_what_is_no_agent_is_refused(agent, words):
    with pytest.raises(zoo.UsageError, match=words):
        zoo.make(agent, ENV)


def test_weights_pass_between_a_variant_and_its_parent_only():
    parent = zoo.make("ppo", ENV, seed=1, clip=0.11)
    variant = zoo.make(CAUTIOUS, ENV, start_from=parent.save("parent"))
    variant.save("variant")
    forget()
    back = zoo.make("ppo", ENV, start_from="variant")
    assert same_weights(parent, variant) and same_weights(parent, back) and back.settings.clip == 0.11
    with pytest.raises(zoo.UsageError, match="cannot start from it"):
        zoo.make("dqn", ENV, start_from="variant")


def test_a_variant_is_pooled_neither_with_its_parent_nor_across_an_edit(caplog):
    run("ppo", "runs/a")
    run(CAUTIOUS, "runs/b", seed=1)
    edit("class Cautious(PPO):", "class Cautious(PPO):  # A comment is no edit.")
    run(CAUTIOUS, "runs/c", seed=2)
    edit("loss + self", "loss - self")
    run(CAUTIOUS, "runs/d", seed=3)

    def pooled():
        return sorted("".join(path.name for path in group.runs) for group in group_runs("runs"))

    assert pooled() == ["a", "bc", "d"]
    assert zoo.load("ppo", ENV).seed == 0 and zoo.load(CAUTIOUS, ENV).seed == 3
    for name in "cd":
        zoo.resume(f"runs/{name}", steps=512).train()
    assert pooled() == ["a", "b", "c", "d"] and caplog.text.count("code has changed") == 1


def test_a_class_of_a_script_is_found_again_through_that_script():
    Path("script.py").write_text(
        f"{MANUAL}\nimport zoo\nif __name__ == '__main__':\n"
        f"    zoo.make(Cautious, 'CartPole-v1', **{BRIEF!r}).train(out='run')\n    zoo.resume('run', steps=384).train()"
    )
    runpy.run_path("script.py", run_name="__main__")
    with pytest.raises(zoo.UsageError, match=r"__main__:Cautious.*--import SCRIPT\.py"):
        zoo.resume("run")
    assert zoo.resume("run", imports=["script.py"]).history.steps == 384


def test_a_spec_brings_its_own_search_space():
    zoo.make(CAUTIOUS, ENV)
    module = sys.modules["my_agent"]
    own = {"agent": module.Cautious, "settings": module.CautiousSettings, "search_space": {"caution": (1.0, 2.0)}}
    module.SPEC = replace(agent_spec("ppo"), **own)
    assert tune(module.SPEC, ENV, BRIEF, trials=1, seeds=1).trials == 1
    assert zoo.load(zoo.make(module.SPEC, ENV, caution=2).save("model")).name == "my_agent:SPEC"
    assert zoo.load("model").settings.caution == 2


def test_a_new_algorithm_needs_no_package():
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text("utf-8"), re.S)[1]
    Path("my_agent.py").write_text(code.replace('"reinforce:Reinforce"', "Reinforce"))
    original = zoo.make("my_agent.py:SPEC", ENV, steps=200, workers=1, evaluations=0, score_episodes=2)
    zoo_cards.write_card(original.train(out="run").model)
    assert "SPEC (a custom agent)" in Path("run/model/README.md").read_text("utf-8")
    forget()
    assert same_weights(zoo.load("run", imports=["my_agent.py"]), original)


def test_a_card_names_the_variant_and_no_leaderboard_takes_it_for_its_parent():
    run(CAUTIOUS, "run", caution=3)
    forget()
    card = (zoo_cards.push("run", "me/mine", dry_run=True).folder / "README.md").read_text("utf-8")
    metadata = yaml.safe_load(card.split("---")[1])
    assert metadata["model-index"][0]["name"] == "Cautious (a variant of PPO)" and "ppo" not in metadata["tags"]
    assert re.search(r"^zoo train my_agent.py:Cautious .*--set caution=3", card, re.M)


def test_seeds_of_a_variant_resume_only_with_its_code_unchanged():
    words = flags("ppo", steps=256, caution=2)
    assert cli("train", CAUTIOUS, ENV, *words, "--seeds", "1", "--out", "both", "--json").json["runs"]
    plan = json.loads(Path("both/seeds.json").read_text())
    Path("both/seeds.json").write_text(json.dumps(plan | {"seeds": [1, 2]}))
    allowed = ["--import", "toy_envs", "--import", "my_agent.py"]
    assert cli("resume", "both", *allowed[:2]).refused("--import my_agent.py")
    edit("loss + self", "loss - self")
    assert cli("resume", "both", *allowed).refused("The agent's code has changed")
    edit("loss - self", "loss + self")
    assert cli("resume", "both", *allowed, "--json").json["runs"]
    assert [len(group.runs) for group in group_runs("both")] == [2]
