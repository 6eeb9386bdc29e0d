"""A task is its id, arguments, wrappers, registration and code, for every part that asks."""

import sys
from functools import cache
from pathlib import Path

import gymnasium
import pandas as pd
import pytest
import yaml
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.toy_text import taxi

import zoo
from own_envs import Cue, learner
from support import SMALL, small, trained
from toy_envs import DoubleReward
from zoo.envs.backends.choose import choose_backend
from zoo.envs.backends.pool import COMPARED
from zoo.envs.probe import run_probe
from zoo.envs.task import Task
from zoo.study.tune import tune
from zoo_cards import write_card

UNSCORED = {"evaluations": 0, "score_episodes": 0}


def with_registration(patch):
    patch.setitem(gymnasium.spec("CartPole-v1").kwargs, "sutton_barto_reward", True)


def with_time_limit(patch):
    patch.setattr(gymnasium.spec("CartPole-v1"), "max_episode_steps", 5)


def with_method(patch):
    step = CartPoleEnv.step
    patch.setattr(CartPoleEnv, "step", lambda env, action: (step(env, action)[0], -1.0, True, False, {}))


CHANGES = {
    "argument": lambda patch: {"env_args": {"sutton_barto_reward": True}},
    "wrapper": lambda patch: {"wrappers": [DoubleReward]},
    "registration": with_registration,
    "time limit": with_time_limit,
    "method": with_method,
}


@pytest.mark.filterwarnings("ignore:DoubleReward")
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_task_gets_no_preset_no_envpool_and_no_place_on_the_leaderboard(change, monkeypatch):
    untuned = zoo.make("ppo", lambda: gymnasium.make("CartPole-v1")).settings
    assert zoo.make("ppo", "CartPole-v1").settings != untuned
    agent = zoo.make("ppo", "CartPole-v1", **change(monkeypatch) or {})
    assert agent.settings == untuned and choose_backend("auto", agent.task, agent.settings) == "gymnasium"
    agent.results = zoo.evaluate(agent, 2).as_score()
    folder = zoo.models.folder.ModelFolder(agent.save("model"))
    folder.add_results(agent.results)
    write_card("model")
    metadata = yaml.safe_load(Path("model/README.md").read_text("utf-8").split("---")[1])
    assert metadata["model-index"][0]["results"][0]["dataset"]["name"] == "CartPole-v1-modified"
    assert "CartPole-v1" not in metadata["tags"]


@pytest.mark.parametrize("env", [*COMPARED, "Taxi-v4", "FrozenLake-v1", "Blackjack-v1", "CliffWalking-v1", "Hopper-v5"])
def test_playing_a_task_does_not_change_it(env):
    run_probe(Task.of(env).make())
    gymnasium.make_vec(env, 2).close()
    assert Task.of(env).is_standard


def test_an_argument_at_its_default_changes_nothing_and_a_constant_does(monkeypatch):
    assert Task.of("FrozenLake-v1", {"map_name": "4x4", "is_slippery": True}).is_standard
    assert Task.of("Taxi-v4").is_standard
    monkeypatch.setattr(taxi, "MAP", taxi.MAP[::-1])
    assert not Task.of("Taxi-v4").is_standard


@pytest.mark.parametrize("change", [with_registration, with_method])
def test_workers_never_play_another_version_of_a_librarys_task(change, monkeypatch):
    change(monkeypatch)
    assert set(zoo.evaluate(zoo.make("ppo", "CartPole-v1", workers=2), 4).returns) == {-1}


SHOP = """
from own_envs import Cue
PAY = 1.0
class Shop(Cue):
    def pay(self, action):
        return PAY
"""


@pytest.fixture
def shop(monkeypatch):
    Path("shop.py").write_text(SHOP)
    monkeypatch.syspath_prepend(Path.cwd())
    yield __import__("shop")
    del sys.modules["shop"]


def test_workers_never_play_another_version_of_a_module_that_the_script_changed(shop):
    shop.PAY = 5.0
    assert zoo.evaluate(zoo.make("ppo", "shop:Shop", workers=2), 4).returns == [20] * 4


def test_an_instance_may_hold_a_table():
    gymnasium.register("identity/Market-v0", lambda prices: Cue(), kwargs={"prices": pd.DataFrame({"close": [1.0, 2]})})
    for arguments in ({}, {"prices": pd.DataFrame({"close": [5.0]})}):
        assert zoo.evaluate(learner(gymnasium.make("identity/Market-v0", **arguments)), 1).lengths == [4]


class Market(Cue):
    def __init__(self, data_file, log=None):
        super().__init__(prize=float(Path(data_file).read_text()))
        if log:
            with open(log, "a") as file:
                file.write("opened\n")

    def pay(self, action):
        return self.prize


def test_runs_are_pooled_only_if_their_data_is_the_same():
    Path("steps.log").touch()
    for seed, (name, price) in enumerate([("a.csv", "1"), ("copy.csv", "1"), ("b.csv", "20"), ("a.csv", "300")]):
        Path(name).write_text(price)
        agent = learner(Market, seed=seed, env_args={"data_file": name, "log": "steps.log"}, steps=32, score_episodes=2)
        agent.train(out=f"runs/{seed}")
    assert [row["scores"] for row in zoo.compare("runs")] == [[1200], [80], [4, 4]]


def price_in(folder):
    return float(Path(folder, "price.csv").read_text())


class Stall(Cue):
    def __init__(self, folder="."):
        super().__init__(prize=price_in(folder))


class LateStall(Cue):
    def pay(self, action):
        return price_in(".")


remembered_price = cache(price_in)


class CachedStall(Cue):
    def __init__(self):
        super().__init__(prize=remembered_price("."))


@pytest.mark.parametrize(("env", "folder"), [(Stall, "."), (Stall, "data"), (LateStall, "."), (CachedStall, ".")])
def test_a_file_that_no_argument_names_is_part_of_the_task(env, folder):
    def identity(price):
        Path(folder, "price.csv").write_text(price)
        return learner(env, env_args={"folder": folder} if folder != "." else {}).env_spec.identity

    Path(folder).mkdir(exist_ok=True)
    assert identity("1") == identity("1") != identity("20")


class Diary(Cue):
    def __init__(self, notes):
        super().__init__()
        self.notes = open(notes, "a")  # noqa: SIM115

    def close(self):
        self.notes.close()


class Download(Cue):
    def __init__(self, notes):
        if not Path("price.csv").exists():
            Path("price.csv").write_text("3")
        super().__init__(prize=price_in("."))


@pytest.mark.parametrize(("env", "names"), [(Diary, ["a.txt", "a.txt", "b.txt"]), (Download, [None, None])])
def test_what_the_environment_writes_does_not_change_the_task(env, names):
    identities = set()
    for name in names:
        agent = learner(env, env_args={"notes": name})
        identities.add(agent.env_spec.identity)
        with open("a.txt", "a") as file:
            file.write("a later episode\n")
    assert len(identities) == 1


def test_neither_does_a_log_that_it_writes_later_nor_what_an_import_reads(monkeypatch):
    class Lazy(Cue):
        def __init__(self):
            super().__init__()
            __import__("fonts")

        def close(self):
            self.log = "episodes.log"

    Path("fonts.py").write_text("open('fonts.json').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    files = set()
    for text in "12":
        for name in ("fonts.json", "episodes.log"):
            Path(name).write_text(text)
        files.add(learner(Lazy).env_spec.identity.files)
        del sys.modules["fonts"]
    assert len(files) == 1


def test_runs_that_began_from_different_models_are_not_seeds_of_one_another():
    for seed, start in enumerate([0, 0, 1]):
        model = learner(Cue, seed=start).save(f"start-{start}")
        learner(Cue, seed=seed, start_from=model, steps=32).train(out=f"runs/{seed}")
    assert sorted(len(row["scores"]) for row in zoo.compare("runs")) == [1, 2]


def test_a_search_answers_only_from_its_own_data_and_starts_from_the_usual_settings():
    def best(price):
        Path("prices.csv").write_text(price)
        fixed = {"steps": 64, "num_envs": 2, "horizon": 8, "eval_episodes": 1, "workers": 1}
        found = tune("ppo", Market, fixed, trials=1, seeds=1, env_args={"data_file": "prices.csv"})
        assert found.settings == fixed
        return found.value

    assert [best("1"), best("20")] == [4, 80]


def test_a_search_replaces_only_the_file_that_it_wrote():
    def search():
        tune("ppo", Cue, SMALL["ppo"] | {"steps": 64}, trials=1, seeds=1, out=Path("best.toml"))

    search()
    search()
    Path("best.toml").write_text("# Mine.\n" + Path("best.toml").read_text())
    with pytest.raises(zoo.UsageError, match="did not write"):
        search()
    assert Path("best.toml").read_text().startswith("# Mine.")


def test_two_words_mean_the_task_as_its_id_says():
    small("ppo", "Pendulum-v1", {"g": 0.0}, steps=32, **UNSCORED).train(out="runs/weightless")
    assert zoo.load("ppo", "Pendulum-v1").origin.startswith("the pretrained")
    small("dqn", "Acrobot-v1", {"max_episode_steps": 9}, steps=32, **UNSCORED).train(out="runs/hasty")
    with pytest.raises(zoo.UsageError, match=r"hasty .* another task"):
        zoo.load("dqn", "Acrobot-v1")


@pytest.mark.parametrize("name", ["ppo", "dqn", "dpi"])
def test_after_an_edit_a_resumed_run_forgets_its_scores_and_experience(name, shop, caplog):
    trained(name, "shop:Shop", steps=128).train(128, out="run")
    Path("shop.py").write_text(SHOP.replace("PAY = 1.0", "PAY = -50000.0"))
    del sys.modules["shop"]
    agent = zoo.resume("run", steps=512, imports=["shop.py"])
    agent.train()
    assert agent.history.best_score == -200_000 and agent.reward_unit == 1e5 and "has changed" in caplog.text


def test_a_comment_is_no_edit(shop, caplog):
    small("dqn", "shop:Shop", steps=128).train(out="run")
    Path("shop.py").write_text("# A shop.\n" + SHOP)
    del sys.modules["shop"]
    zoo.resume("run", steps=256, imports=["shop.py"]).train()
    assert "has changed" not in caplog.text


@pytest.mark.parametrize("env", [LateStall, Stall])
@pytest.mark.parametrize("price", ["1", "20"])
def test_other_data_is_an_edit(env, price, caplog):
    Path("price.csv").write_text("1")
    small("dqn", env, steps=128).train(out="run")
    Path("price.csv").write_text(price)
    zoo.resume("run", steps=256).train()
    assert ("has changed" in caplog.text) == (price != "1")


@pytest.mark.parametrize("pay", ["1.0", "5.0"])
def test_an_edit_in_a_notebook_is_noticed(pay, monkeypatch, caplog):
    def run_cell(text):
        exec(text, vars(sys.modules["__main__"]))
        return sys.modules["__main__"].Shop

    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    small("dqn", run_cell(SHOP), steps=128).train(out="run")
    zoo.resume("run", steps=256, env=run_cell(SHOP.replace("1.0", pay))).train()
    assert ("has changed" in caplog.text) == (pay != "1.0")
