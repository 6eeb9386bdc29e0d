"""`zoo learn` and `zoo explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from zoo.base.text import number
from zoo.models.commands import command
from zoo.models.folder import log_note
from zoo.training import run_folder
from zoo_cli import options as o
from zoo_cli.output import Report


def learn(
    log: Annotated[str, Argument(metavar="LOG", help="A CSV or Parquet file, or a Minari dataset's id or folder.")],
    observation: Annotated[
        str | None, Option(metavar="COLS", help="What the policy reads; by default, all columns without another role.")
    ] = None,
    action: Annotated[str | None, Option(metavar="COLS", help="If they are not called action.")] = None,
    reward: Annotated[str | None, Option(metavar="COL", help="If it is not called reward.")] = None,
    episode: Annotated[str | None, Option(metavar="COL", help="If it is not called episode.")] = None,
    choices: Annotated[str | None, Option(metavar="WORDS", help="The order of actions that are words.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same weights.")] = 0,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The model's folder; by default a new one in runs/.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Learn a policy from a log, with no simulator, and estimate its return."""
    report = Report(as_json)
    if out:
        run_folder.require_unused(out := out.expanduser())
    from zoo.api.learning import learn as learn_from
    from zoo_cards import write_card

    agent = learn_from(
        log, observation=observation, action=action, reward=reward, episode=episode, choices=choices, seed=seed
    )
    folder = agent.save(out or run_folder.claim_new("log", Path(log).stem))
    write_card(folder)
    facts, names = agent.results["log"], agent.spaces.action_names
    report.json(
        {
            "model": folder,
            "logged_return": facts["logged_return"],
            "estimate": facts.get("estimate"),
            "interval": [facts["low"], facts["high"]] if "estimate" in facts else None,
            "caution": agent.results.get("caution"),
            "columns": agent.results["columns"],
            "action_names": names,
        }
    )
    report.facts({role: ", ".join(columns) for role, columns in agent.results["columns"].items()})
    if agent.spaces.mask_size and names:
        report.line(f"Its actions are {', '.join(f'{index} = {name}' for index, name in enumerate(names))}.")
    report.line(f"Saved {folder}. {log_note(facts)}", "bold")
    report.line(f"Next: {command('explain', folder, '--log', log)}")


def explain(
    model: o.Model,
    out: Annotated[Path, Option(metavar="FILE", help="An .html file.")] = Path("explanation.html"),
    log: Annotated[
        str | None, Option(metavar="FILE", help="Take the situations from this table, and play nothing.")
    ] = None,
    pretrained: o.Pretrained = False,
    imports: o.Imports = None,
    env: o.OtherEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    as_json: o.Json = False,
) -> None:
    """Write one page on what a policy does: which inputs matter, a picture, and a small decision tree."""
    report = Report(as_json)
    agent = o.loaded(o.find(model, pretrained), "cpu", env, o.supplied(imports, env_args, wrappers))
    from zoo.study.explain import explain as write

    explanation = write(agent, out, log=log)
    report.json(
        {
            "page": explanation.path,
            **{key: value for key, value in explanation._asdict().items() if key not in ("path", "rule")},
        }
    )
    report.line(f"Saved {explanation.path}. What matters most: {', '.join(list(explanation.importance)[:3])}.", "bold")
    if explanation.tree_score is not None:
        report.line(f"The tree scores {number(explanation.tree_score)}, and the policy {number(explanation.score)}.")
