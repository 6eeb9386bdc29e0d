"""Trains the pretrained models again, each from its preset on seed 1, and rewrites the table in docs/models.md.

python benchmarks/pretrain.py                 every model
python benchmarks/pretrain.py AGENT ENV ...   only these, which may be new
python benchmarks/pretrain.py --table         only the table
"""

import sys

import zoo
from harness import preset_run, publish, table
from zoo.base.text import duration, number
from zoo.locate import pretrained_models
from zoo.models.folder import ModelFolder
from zoo.training.run_folder import run_prefix
from zoo_cards import PRETRAINED, write_card

SEED = 1
SCORED_ON_1000 = ("Acrobot", "FrozenLake", "LunarLanderContinuous", "MountainCar", "Pendulum", "Taxi")
"""Luck moves a mean of 100 as much as skill does."""


def pretrain(agent: str, env: str) -> None:
    name = run_prefix(agent, env)
    run = preset_run(agent, env, SEED)["run"]
    model = ModelFolder(run / "model").copy_to(PRETRAINED / name)
    if env.startswith(SCORED_ON_1000) and not model.variant:
        model.add_results(zoo.evaluate(zoo.load(model.path), 1000).as_score())
    write_card(model.path, f"{agent} {env}", curve=True)


def write_table() -> None:
    rows = [
        (
            f"{model.env}{model.variant}", f"`{model.agent}`",
            f"{number(facts['mean_reward'])} ± {number(facts['std_reward'])}",
            f"{facts['episodes']:,}", f"{facts['steps']:,}", duration(facts["seconds"]),
            facts["hardware"].split(", ")[-2],
        )
        for model in sorted(pretrained_models(), key=lambda model: (str(model.env).lower(), model.agent, model.variant))
        for facts in [model.results]
    ]  # fmt: skip
    publish("docs/models.md", "models", table(("Task", "Agent", "Score", "Episodes", "Steps", "Time", "On"), rows))


if __name__ == "__main__":
    if (words := sys.argv[1:]) != ["--table"]:
        named = list(zip(words[::2], words[1::2], strict=True))
        for agent, env in named or [(model.agent, f"{model.env}{model.variant}") for model in pretrained_models()]:
            pretrain(agent, env)
    write_table()
