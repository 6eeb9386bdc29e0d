"""Reading logs as people save them, and learning from them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st

import zoo
from decision_envs import Room, Throttle, chilly, room_log
from support import TESTS, cli
from zoo.logs import behaviour, estimate
from zoo.logs.columns import read_log
from zoo.logs.steps import Steps
from zoo.logs.table import as_numbers, has_decimal_commas
from zoo_agents.xqc import offline

LOG = room_log(6)
CLEAN = LOG.to_csv(index=False)
ROOM = f"{TESTS / 'decision_envs.py'}:Room"


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(offline, "UPDATES_RANGE", (800, 800))
    monkeypatch.setattr(estimate, "UPDATES", 1000)
    monkeypatch.setattr(behaviour, "UPDATES", 600)


def read(source, **names):
    if isinstance(source, str | bytes):
        Path("log.csv").write_bytes(source.encode() if isinstance(source, str) else source)
        source = Path("log.csv")
    return read_log(source, *(names.get(key) for key in ("observation", "action", "reward", "episode", "choices")))


def numbers(log):
    steps = log.steps
    return torch.cat([steps.inputs["observation"][:-1, 0], steps.actions[:, 0], steps.rewards[:, 0], steps.ended], 1)


SAVED = {
    "semicolons and decimal commas": LOG.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": LOG.to_csv(index=False, decimal=","),
    "tabs in UTF-16": LOG.to_csv(index=False, sep="\t").encode("utf-16"),
    "a byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "a title in another encoding": f"Heizung, Büro 2,,,,\n\n{CLEAN}".encode("cp1252"),
    "empty rows": CLEAN.replace("\n2,", "\n\n,,,,,\n2,") + "\n\n",
    "capitals and spaces": CLEAN.replace("action", " Action ").replace("reward", "REWARD").replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas' index": LOG.to_csv(),
    "shuffled rows": LOG.sample(frac=1, random_state=0).to_csv(index=False),
    "interleaved episodes": LOG.sort_values("step", kind="stable").drop(columns="step").to_csv(index=False),
    "words for actions": LOG.assign(action=LOG["action"].map({0: "Off", 1: "on "})).to_csv(index=False),
    "dates": LOG.assign(timestamp=pd.to_datetime(LOG["step"], unit="h")).drop(columns="step")[::-1].to_csv(index=False),
    "ends alone": LOG.assign(truncated=LOG["step"] == 19).drop(columns=["episode", "step"]).to_csv(index=False),
    "last observations": CLEAN + "".join(f"{episode},20,1,1,,\n" for episode in range(6)),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_like_the_frame(how):
    log = read(SAVED[how])
    assert log.spaces.observation_names == Room.observation_names and log.spaces.action == Discrete(2)
    assert torch.equal(numbers(log), numbers(read(LOG)))


def test_the_frame_and_its_parquet_file_give_their_own_numbers():
    LOG.to_parquet("log.parquet")
    expected = LOG[["temperature", "draught", "action", "reward"]].assign(ended=LOG["step"] == 19).to_numpy(np.float32)
    for source in (LOG, Path("log.parquet")):
        assert np.array_equal(numbers(read(source)), expected)


@given(st.lists(st.integers(-(10**8), 10**8), min_size=1, max_size=5), st.booleans(), st.booleans())
def test_amounts_read_the_same_in_either_convention(cents, has_commas, has_thousands):
    texts = [f"{cent / 100:{',' * has_thousands}.2f}" for cent in cents]
    column = pd.Series([text.translate(str.maketrans(",.", ".,")) if has_commas else text for text in texts], name="x")
    assert as_numbers(column, has_decimal_commas(column.to_frame())).tolist() == [cent / 100 for cent in cents]


def with_cell(row, column, text):
    """The row is a spreadsheet's, under a title and a header."""
    table = LOG.astype(str)
    table.loc[row - 3, column] = text
    return "Title\n" + table.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (with_cell(9, "reward", ""), "Row 9, column 'reward' is empty"),
        (with_cell(12, "draught", "n/a"), "Row 12, column 'draught' holds 'n/a'"),
        (with_cell(12, "draught", "inf"), "Row 12, column 'draught'"),
        (with_cell(7, "action", "one"), "Row 7, column 'action'"),
        (with_cell(7, "step", "2"), "Row 7, column 'step'.*same episode"),
        (LOG.drop(5).to_csv(index=False), "Row 7, column 'step'.*missing"),
        (LOG.assign(draught="1,250").to_csv(index=False), "Row 2, column 'draught'.*thousands or decimals"),
        (CLEAN + "9,0,1,5,0,1,7\n", "Row 122 has a value in column 7"),
        (CLEAN.replace("reward", "profit"), "--reward"),
        (CLEAN.replace("draught", "Temperature"), "two columns"),
        (LOG.drop(columns=["episode", "step"]).to_csv(index=False), "--episode"),
        ("", "empty"),
        (CLEAN.splitlines()[0], "no rows"),
    ],
    ids=lambda value: value[:30] if len(value) < 70 else "",
)
def test_a_gap_or_an_ambiguity_is_named(text, words):
    with pytest.raises(zoo.UsageError, match=words):
        read(text)


def test_columns_and_choices_can_be_named():
    table = LOG.rename(columns={"action": "heater", "episode": "day"}).assign(
        heater=lambda rows: rows["heater"].map({0: "off", 1: "full"})
    )
    log = read(table, observation="draught, temperature", action="Heater", episode="day", choices="off,full")
    assert log.spaces.action_names == ("off", "full") and torch.equal(
        numbers(log)[:, [1, 0, 2, 3, 4]], numbers(read(LOG))
    )


def test_only_an_episode_that_was_cut_short_loses_its_last_step():
    table = LOG[:-5].assign(truncated=lambda rows: rows["episode"] != rows["episode"].shift(-1))
    steps = Steps.of(read(table).steps)
    assert steps.usable.tolist() == list(range(114)) and steps.times.tolist() == table["step"].tolist()


def test_it_beats_its_log_says_so_and_goes_on_in_the_simulator():
    agent = zoo.learn(room_log(400), seed=1)
    facts, true = agent.results["log"], zoo.evaluate(agent, 400, env=Room).mean_reward
    best = zoo.evaluate(lambda observation: int(observation[0] < 20), 400, env=Room).mean_reward
    assert true > best - 0.2 * (best - zoo.evaluate(chilly, 400, env=Room).mean_reward)
    margin = 0.1 * (true - facts["logged_return"])  # One interval in ten may miss.
    assert facts["logged_return"] < facts["low"] and facts["low"] - margin < true < facts["high"] + margin
    agent.save("model")
    assert zoo.load("model").results["log"] == facts
    assert cli("train", "xqc", ROOM, "--from", "model", "--steps", 300, "--json").json["mean_reward"] > 1.3 * true
    assert cli("explain", "model", "--json").json["importance"]["temperature"] > 0.7
    with pytest.raises(zoo.UsageError, match="flat array of 2"):
        zoo.evaluate(agent, env="CartPole-v1")


@pytest.mark.slow
def test_it_learns_box_actions_from_a_minari_dataset():
    rng = np.random.default_rng(0)
    zoo.save_dataset(zoo.rollouts(lambda observation: rng.uniform(0, 2, 1), 100, env=Throttle), "kept")
    assert 1.7 < zoo.learn("kept").act([1.5])[0] < 2.4  # Faster is better, but the log has nothing over 2.


def test_a_log_without_varied_actions_is_only_copied(caplog):
    agent = zoo.learn(room_log(200, random_share=0))
    assert "cannot support a better policy" in caplog.text and "estimate" not in agent.results["log"]
    assert [agent.act([degrees, 0]) for degrees in (16.5, 18.5)] == [1, 0]


def test_the_command_gives_a_model_and_no_estimate_from_few_episodes():
    Path("log.csv").write_text(SAVED["words for actions"])
    result = cli("learn", "log.csv", "--out", "model", "--json").json
    assert result["logged_return"] == pytest.approx(LOG["reward"].sum() / 6)
    assert result["estimate"] is result["interval"] is None and "cannot support an estimate" in result["caution"]
    assert (
        zoo.load(result["model"]).spaces.action_names == ("Off", "on")
        and "learn LOG" in Path("model/README.md").read_text()
    )
    assert cli("learn", "absent.csv").refused("no file")
