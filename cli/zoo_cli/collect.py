"""`zoo collect`."""

import statistics
from typing import Annotated

from typer import Option

from zoo.models.commands import command, environment_flags
from zoo_cli import options as o
from zoo_cli.output import Report, score
from zoo_cli.play import Episodes

_OUT_HELP = "A Minari id such as lander/expert-v0, which goes in Minari's own folder, or else a new folder."


def collect(
    model: o.Model,
    out: Annotated[str, Option(metavar="DATASET", help=_OUT_HELP)],
    episodes: Episodes = 10,
    seed: o.EpisodeSeed = None,
    deterministic: o.Deterministic = None,
    gene: o.Gene = None,
    device: o.Device = "auto",
    pretrained: o.Pretrained = False,
    imports: o.Imports = None,
    env: o.OtherEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    as_json: o.Json = False,
) -> None:
    """Keep a model's episodes as a Minari dataset."""
    from zoo.evaluation.datasets import new_folder, save_dataset

    report = Report(as_json)
    new_folder(out)  # Refuses a name in use before anything is played.
    agent = o.loaded(o.find(model, pretrained), device, env, o.supplied(imports, env_args, wrappers))
    from zoo.evaluation.rollouts import rollouts

    played = rollouts(agent, episodes, seed=seed, deterministic=deterministic, member=gene)
    folder = save_dataset(played, out, algorithm=agent.name)
    returns = [episode.episode_return for episode in played]
    steps = sum(map(len, played))
    spread = {"mean_reward": statistics.fmean(returns), "std_reward": statistics.pstdev(returns)}
    report.json({"dataset": out, "path": folder, "episodes": len(played), "steps": steps, "returns": returns, **spread})
    report.line(f"Saved {len(played):,} episodes and {steps:,} steps in {folder}.", "bold")
    report.line(f"Score: {score(*spread.values())}.")
    environment = agent.setup.environment
    if environment["env"]:
        flags = environment_flags(environment)
        report.line(f"Next: {command('train', 'ppo', environment['env'], *flags, '--demos', out)}")
