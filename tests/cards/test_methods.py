"""The paragraph for a methods section."""

import tomllib

import pytest

import zoo
from support import AGENTS, cli, small
from zoo.models.folder import ModelFolder
from zoo.registry import agent_spec
from zoo.settings import declared
from zoo_cards.methods import OF_EVERY_AGENT, methods_paragraph

AIDS = ("curiosity", "scouting", "noise_hold", "entropy_floor", "stagger", "optimiser")


def paragraph(agent):
    return methods_paragraph(ModelFolder(agent.save("model")))


@pytest.mark.parametrize("env", ["CartPole-v0", "MountainCarContinuous-v0", "LunarLander-v3"])
def test_ppo_has_no_aid_unless_it_is_asked_for(env):
    assert not any(f"{name}=" in paragraph(zoo.make("ppo", env)) for name in AIDS)


@pytest.mark.parametrize(
    ("name", "value"),
    list(zip(AIDS, ("0.5", "0.1", "4.0", "0.5", "true", "soap"), strict=True)),
)
def test_an_aid_is_named_as_a_departure(name, value):
    assert f"({name}={value})" in paragraph(small("ppo", **{name: value}))


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_has_one_and_names_only_real_settings(name):
    spec = agent_spec(name)
    tables = [tomllib.loads(path.read_text("utf-8")) for path in spec.methods]
    named = {setting for table in tables for key in ("reported", "departures") for setting in table.get(key, ())}
    assert named <= declared(spec.settings).keys() and "It departs from the paper by" in paragraph(small(name))


def test_those_of_every_agent_are_real_settings():
    departures = tomllib.loads(OF_EVERY_AGENT.read_text("utf-8"))["departures"]
    assert departures.keys() <= declared(agent_spec("ppo").settings).keys()


def test_info_gives_it_for_a_model_of_an_earlier_release():
    assert "arXiv 2503.19037" in cli("info", "epo", "CartPole-v1", "--pretrained", "--json").json["methods"]
