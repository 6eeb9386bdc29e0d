import os
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import zoo
from page_client import Tab, models, request
from support import finish, small, start


@pytest.fixture(scope="module")
def pendulum():
    with zoo.enjoy("epo", "Pendulum-v1", pretrained=True) as page:
        yield page.url


@pytest.fixture(scope="module")
def tab(pendulum):
    return Tab(pendulum)


def test_it_plays_the_episode_that_evaluation_scores(tab):
    assert tab.open(seed=3)["fps"] == 30
    frames = tab.play_out()
    scored = zoo.evaluate(zoo.load("epo", "Pendulum-v1", pretrained=True), 1, seed=3)
    assert len(frames) == 200 and frames[-1]["returns"] == pytest.approx(scored.returns, rel=1e-3)
    assert frames[0]["bars"][0]["name"] == "torque" and frames[0]["pictures"] != frames[9]["pictures"]


def test_going_back_and_taking_over_change_only_what_follows(tab):
    tab.open(seed=1)
    alone = tab.frames(0, 12)
    assert tab.frames(5, 7) == alone[5:]
    pushed, pulled = (tab.frames(5, action=[torque]) + tab.frames(6, 3) for torque in (1, -1))
    assert pushed[-1]["returns"] != pulled[-1]["returns"]
    assert tab.frames(7, 2) == pulled[2:]  # The visitor's own action is part of the replay.


def test_an_argument_changes_the_same_episode(tab):
    usual, frames = tab.open(seed=1), tab.frames(0, 8)
    light = tab.open(seed=1, arguments={"g": 1})
    assert (usual["arguments"], light["arguments"]) == ({"g": 10.0}, {"g": 1})
    assert light["frame"]["pictures"] == usual["frame"]["pictures"]
    assert tab.frames(0, 8)[-1]["returns"] != frames[-1]["returns"]


def test_tabs_do_not_disturb_each_other(pendulum, tab):
    tab.open(seed=1)
    alone = tab.frames(0, 6)
    tab.open(seed=1)
    other = Tab(pendulum)
    assert len(other.open(seed=2, view="genes")["frame"]["pictures"]) == 4
    other.frames(0, 3)
    assert tab.frames(0, 6) == alone
    other.ask("end")
    assert "closed" in other.open()["error"]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"model": "runs/secret"}, "no such model"),
        ({"model": "os:getcwd"}, "no such model"),
        ({"arguments": {"render_mode": "human"}}, "no argument"),
        ({"arguments": {"g": "file.txt"}}, "must be a number"),
        ({"arguments": {"g": 1e9}}, "must be a number"),
        ({"seed": "1"}, "seed"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_request_names_only_what_is_offered(tab, asked, words):
    assert words in tab.open(**asked)["error"]
    assert tab.open()["seed"] == 0


def test_bad_steps_and_actions_are_refused(pendulum, tab):
    tab.open()
    for body in ({"start": 9}, {"start": -1}, {"start": 0, "action": [2]}, {"start": 0, "action": "x"}):
        assert "error" in tab.ask("frames", **body)
    for data in (b"[", b"[]", b" " * 70_000):
        assert request(pendulum, "/api/open", data)[0] == 400
    assert len(tab.frames(0, 1000)) == 32


def test_it_answers_only_its_own_origin(pendulum):
    own = pendulum.rstrip("/")
    assert request(pendulum, "/api/models", Origin=own, Sec_Fetch_Site="same-origin")[0] == 200
    for headers in ({"Host": "example.org"}, {"Origin": "http://example.org"}, {"Sec_Fetch_Site": "cross-site"}):
        assert (
            request(pendulum, "/api/models", **headers)[0] == request(pendulum, "/api/begin", {}, **headers)[0] == 403
        )
    assert request(pendulum, "/", Sec_Fetch_Site="cross-site")[0] == 200  # A notebook's frame.
    assert request(pendulum, "/../page.py")[0] == request(pendulum, "/api/preview/..")[0] == 404


class Fragile(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, render_mode=None, raises=False, dies=False):
        self.render_mode, self.raises, self.dies = render_mode, raises, dies

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.dies:
            os._exit(3)
        if self.raises:
            raise RuntimeError("the belt snapped")
        self.age += 1
        return np.zeros(1, np.float32), 1.0, self.age == 5, False, {}

    def render(self):
        return np.zeros((40, 40, 3), np.uint8)


def test_an_agent_in_memory_plays_and_a_failing_environment_gives_a_message():
    with zoo.enjoy(small("ppo", Fragile)) as page:
        assert f'src="{page.url}"' in page._repr_html_()
        tab = Tab(page.url)
        for fault, words in (("raises", "the belt snapped"), ("dies", "process")):
            answer = tab.open(arguments={fault: True})
            assert words in (answer if "error" in answer else tab.ask("frames", start=0))["error"]
        tab = Tab(page.url)
        tab.open()
        assert tab.play_out()[-1]["returns"] == [5]


def test_the_command_serves_a_gallery_with_the_users_runs_until_it_is_interrupted():
    small("ppo", "CartPole-v1").train(out="runs/mine")
    process = start("enjoy", "--browser", "--json")
    try:
        url = next(line for line in process.stdout if "http" in line).split('"')[3]
        mine, shipped, *_ = models(url)
        assert mine["run"].endswith("mine") and mine["is_finished"] and mine["curve"]
        assert request(url, f"/api/preview/{shipped['id']}")[1].startswith(b"\xff\xd8")
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in finish(process).err
    finally:
        process.kill()
