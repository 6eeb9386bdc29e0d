import json
import re
import shlex
from pathlib import Path

import gymnasium
import pytest
import yaml
from markdown_it import MarkdownIt

import zoo
from support import cli, same_weights, small, trained
from zoo.base.files import checksum
from zoo.envs.rendering import OPENGL_HINT
from zoo.locate import locate, pretrained_models
from zoo.models.folder import ModelFolder, is_generated_card
from zoo.spaces.spaces import Spaces
from zoo_cards import PRETRAINED, write_card
from zoo_cards.retrain import retrain


def card(folder):
    write_card(folder)
    _, metadata, body = Path(folder, "README.md").read_text().split("---\n", 2)
    return yaml.safe_load(metadata), body


def test_the_metadata_follows_the_hubs_conventions():
    metadata, _ = card(trained("ppo", "CartPole-v1").save("model"))
    assert metadata["pipeline_tag"] == "reinforcement-learning"
    assert {"CartPole-v1", "reinforcement-learning", "deep-reinforcement-learning"} <= set(metadata["tags"])
    metric = metadata["model-index"][0]["results"][0]["metrics"][0]
    assert metric["type"] == "mean_reward" and re.fullmatch(r"\d+\.\d\d \+/- \d+\.\d\d", metric["value"])


def test_the_cards_own_commands_load_the_model_and_train_it_again(monkeypatch):
    original = trained("epo", "CartPole-v1", {"sutton_barto_reward": True}, seed=7)
    _, body = card(original.save("model"))
    monkeypatch.chdir("model")
    exec(re.search(r"```python\n(.*?)```", body, re.S)[1], {})
    _, *words = shlex.split(re.search(r"^zoo train .*", body, re.M)[0])
    assert same_weights(original, zoo.load(cli(*words, "--json").json["model"]))


@pytest.mark.parametrize("how", ["one copy", "fine-tuned", "cloned"])
def test_the_command_repeats_a_run_however_it_began(how):
    settings = {"steps": 192, "score_episodes": 0}
    if how == "one copy":  # These two are the preset's, which one copy would otherwise change.
        settings |= {"num_envs": 1, "evaluations": zoo.make("ppo", "CartPole-v1").settings.evaluations}
    if how == "fine-tuned":
        settings |= {"start_from": locate("ppo", "CartPole-v1", pretrained=True), "evaluations": 0, "gamma": 0.99}
        original = zoo.make("ppo", "CartPole-v1", **settings)
    else:
        original = small("ppo", "CartPole-v1", eval_episodes=1, **settings)
    if how == "cloned":
        zoo.save_dataset(zoo.rollouts(small("ppo", "CartPole-v1", seed=5), 2), "demos")
        original.imitate("demos")
    _, body = card(original.train(out="run").model)
    _, *words = shlex.split(re.search(r"^zoo train .*", body, re.M)[0].replace("DATASET", "demos"))
    assert same_weights(original, zoo.load(cli(*words, "--json").json["model"]))


def test_a_model_of_an_environment_made_in_python_carries_python_that_repeats_it():
    def make_env():
        return gymnasium.make("CartPole-v1")

    original = small("dqn", make_env, steps=192, seed=3)
    episodes = zoo.rollouts(small("ppo", "CartPole-v1"), 2)
    original.imitate(episodes, epochs=2)
    _, body = card(original.train(out="run").model)
    exec(re.findall(r"```python\n(.*?)```", body, re.S)[-1], names := {"make_env": make_env, "episodes": episodes})
    assert same_weights(original, names["agent"])


def test_the_step_count_is_that_of_the_weights_on_the_card():
    def spoil_after_the_first_evaluation(cycle):
        step = cycle.metrics["step"]
        cycle.agent.save(f"at-{step}")
        cycle.agent.policy.actor.output.bias.data[0] = 1e3

    start = locate("ppo", "CartPole-v1", pretrained=True)
    brief = {"steps": 192, "num_envs": 4, "horizon": 16, "evaluations": 3, "eval_episodes": 1, "score_episodes": 0}
    agent = zoo.make("ppo", "CartPole-v1", start_from=start, learning_rate=0, **brief)
    model = agent.train(out="run", callback=spoil_after_the_first_evaluation).model
    counts = [re.search(r"\| Steps \| (\d+)", card(folder)[1])[1] for folder in (model, agent.save("end"), "at-128")]
    assert counts == ["64", "64", "128"]


def test_text_from_a_model_stays_text():
    hostile = "x\n---\nlicense: evil\n```\n<script>[a](http://e.example) $(touch owned) \x1b[31m[red]"
    folder = trained("ppo", "CartPole-v1").save("model")
    for name, changes in {"config.json": {"env": hostile}, "results.json": {"hardware": hostile}}.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    metadata, body = card(folder)
    page = MarkdownIt().enable("table").render(body)
    assert "license" not in metadata and "<script>" not in page and 'href="http://e.' not in page
    assert "$(touch owned)" in shlex.split(re.search(r"^zoo train .*", body, re.M)[0])[3]
    shown = cli("info", folder).out
    assert "\x1b" not in shown and "[red]" in shown


def test_a_readme_of_ones_own_is_kept():
    folder = small("ppo").save("model")
    (folder / "README.md").write_text("Mine.")
    assert not write_card(folder) and (folder / "README.md").read_text() == "Mine."


def test_an_edited_card_outlives_a_new_card_new_weights_and_a_copy():
    other = small("epo").save("other")
    write_card(other)
    write_card(folder := small("ppo").save("model"))
    assert write_card(folder)
    edited = (folder / "README.md").read_text().replace("## Use it", "## My notes")
    (folder / "README.md").write_text(edited)
    write_card(trained("ppo").save(folder))
    ModelFolder(other).copy_to(folder)
    assert (folder / "README.md").read_text() == edited


def score_on_the_card(model):
    if model.env.startswith(("HalfCheetah", "Hopper", "Walker")):
        pytest.importorskip("mujoco")
    metadata = yaml.safe_load((model.path / "README.md").read_text().split("---\n")[1])
    mean, spread = metadata["model-index"][0]["results"][0]["metrics"][0]["value"].split("+/-")
    return float(mean), float(spread)


def score_in_play(model, episodes, seed):
    try:
        return zoo.evaluate(zoo.load(model.path), episodes, seed=seed).mean_reward
    except zoo.UsageError as error:
        if OPENGL_HINT in str(error):
            pytest.skip("no OpenGL")
        raise


@pytest.mark.parametrize("model", pretrained_models(), ids=lambda model: model.path.name)
def test_a_pretrained_card_gives_the_score_recorded_for_these_weights(model):
    mean, spread = score_on_the_card(model)
    recorded = json.loads((model.path / "results.json").read_text())
    assert (mean, spread) == pytest.approx((recorded["mean_reward"], recorded["std_reward"]), abs=0.0051)
    assert recorded["weights_sha256"] == checksum(model.path / "model.safetensors")
    assert is_generated_card(model.path / "README.md")


@pytest.mark.parametrize("model", pretrained_models(), ids=lambda model: model.path.name)
def test_a_pretrained_cards_command_follows_todays_defaults(model):
    """If this fails after a change to a preset, call `write_card` on the model's folder."""
    assert retrain(model, Spaces.from_json(model.config["spaces"])) in (model.path / "README.md").read_text("utf-8")


def slow_if_it_plays_from_pictures(model):
    has_pictures = model.variant or model.env.startswith(("ALE/", "MinAtar/", "CarRacing"))
    return pytest.param(model, id=model.path.name, marks=pytest.mark.slow if has_pictures else ())


@pytest.mark.parametrize("model", [slow_if_it_plays_from_pictures(model) for model in pretrained_models()])
def test_a_pretrained_model_plays_well(model):
    # A few episodes tell only a working model from a broken one. The next test takes the whole score again.
    mean, spread = score_on_the_card(model)
    episodes = 1 if model.results["seconds"] > 400 else 6  # Those that took long to train are slow to play too.
    assert score_in_play(model, episodes, 5000) == pytest.approx(
        mean, abs=3 * spread / episodes**0.5 + 0.03 * abs(mean)
    )


def slow_unless_its_episodes_are_short(model):
    is_short = any(word in model.env for word in ("FrozenLake", "Taxi", "tictactoe"))
    return pytest.param(model, id=model.path.name, marks=() if is_short else pytest.mark.slow)


@pytest.mark.parametrize("model", [slow_unless_its_episodes_are_short(model) for model in pretrained_models()])
def test_a_pretrained_model_scores_what_its_card_says(model):
    """On the card's own seeds, only another processor's rounding can move the score."""
    mean, _ = score_on_the_card(model)
    assert score_in_play(model, model.results["episodes"], model.results["eval_seed"]) == pytest.approx(mean, rel=0.03)


def test_the_pretrained_models_are_small_and_bare_enjoy_shows_the_lander():
    assert sum(path.stat().st_size for path in PRETRAINED.rglob("*")) < 25e6
    shown = cli("enjoy", "--episodes", 1, "--json").json
    assert shown["video"] == "epo-LunarLander-v3.mp4" and shown["returns"][0] > 200
