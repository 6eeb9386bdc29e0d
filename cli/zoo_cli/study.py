"""`zoo plot`, `zoo compare` and `zoo tune`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from zoo.base.parsing import SETTINGS_SUFFIXES
from zoo.errors import UsageError
from zoo.models.commands import command, repeated
from zoo.settings import typed
from zoo.training.run_folder import claim_new, run_prefix
from zoo.variants import find_agent
from zoo_cli import options as o
from zoo_cli.output import Report, say

Runs = Annotated[
    list[Path],
    Argument(
        metavar="RUN...", help="Runs, folders of them, or rules as FILE.py:function. Seeds of a recipe are pooled."
    ),
]
Labels = Annotated[
    list[str] | None, Option("--label", metavar="TEXT", help="A name for each RUN, in order. Give it once for each.")
]


def plot(
    runs: Runs,
    out: Annotated[Path, Option(metavar="FILE", help="A .png, .svg or .pdf, or a .csv for the numbers.")],
    x: Annotated[str, Option("--x", help="steps or seconds.")] = "steps",
    metric: Annotated[str, Option(help="Any number in metrics.jsonl.")] = "episode_return",
    labels: Labels = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="By default, the environment.")] = None,
    xlabel: Annotated[str | None, Option(metavar="TEXT", help="The name of the x axis.")] = None,
    ylabel: Annotated[str | None, Option(metavar="TEXT", help="The name of the y axis.")] = None,
    smooth: Annotated[
        float, Option(metavar="N", help="Average over this many logged points or, below 1, this share of each run.")
    ] = 0,
    band: Annotated[str, Option(help="Across seeds: range, std, or the 95% interval.")] = "range",
    imports: o.Imports = None,
    env: o.OtherEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    as_json: o.Json = False,
) -> None:
    """Draw learning curves, with a band across seeds."""
    from zoo.study.plot import plot as draw

    report = Report(as_json)
    texts: dict[str, Any] = {"labels": labels, "title": title, "xlabel": xlabel, "ylabel": ylabel}
    draw(runs, out, x, metric, smooth=smooth, band=band, env=env, **texts, **o.supplied(imports, env_args, wrappers))
    report.json({"plot": out})
    report.line(f"Saved {out}")


def compare(
    runs: Runs,
    labels: Labels = None,
    form: Annotated[str | None, Option("--format", help="Print the table as markdown, latex or csv.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write the table to a .md, .tex or .csv.")] = None,
    episodes: Annotated[int | None, o.counted("Play this many episodes, the same for all.", most=1_000_000)] = None,
    info: Annotated[
        list[str] | None, Option(metavar="KEY", help="Show this number of the last info, or with KEY_sum its sum.")
    ] = None,
    limits: o.Limits = None,
    imports: o.Imports = None,
    env: o.OtherEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    as_json: o.Json = False,
) -> None:
    """Compare scores across seeds, or policies and rules on the same episodes, with 95% intervals."""
    from zoo.study.compare import TEXT_COLUMNS
    from zoo.study.compare import compare as summarise

    report = Report(as_json)
    comparison = summarise(
        runs, labels=labels, episodes=episodes, info=info or (), limits=limits or (), env=env,
        **o.supplied(imports, env_args, wrappers),
    )  # fmt: skip
    formatted = comparison.table(form) if form else None
    if out:
        say(f"Saved {comparison.save(out, form)}")
    report.json({"groups": comparison})
    if formatted is None:
        report.table(comparison.header, comparison.cells(), right=comparison.header[TEXT_COLUMNS:])
        report.line(comparison.caption, "dim")
    elif not as_json:
        print(formatted, end="")


def _say_trial(number: int, state: str, value: float | None, settings: Mapping[str, Any]) -> None:
    chosen = " ".join(f"{key}={typed(item)}" for key, item in settings.items())
    if value is None:
        say(f"trial {number}: {state}  {chosen}", "dim")
    else:
        say(f"trial {number}: {value:,.2f}  {chosen}", "")


def _say_round(number: int, scores: list[float], takeovers: list[tuple[int, int]]) -> None:
    copies = "".join(f"; {member} copies {donor}" for member, donor in takeovers)
    say(f"round {number}: {' '.join(f'{value:,.1f}' for value in scores)}{copies}", "")


def tune(
    agent: o.AgentName,
    env: o.EnvId,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where the settings go; by default AGENT-ENV.toml.")
    ] = None,
    trials: Annotated[int, o.counted("Stop when the study has this many, counting earlier ones.")] = 30,
    seeds: Annotated[int, Option(min=1, help="Training seeds in each trial.")] = 2,
    seed: Annotated[int, Option(help="The same seed tries the same settings.")] = 0,
    storage: Annotated[
        str | None, Option(metavar="URL", help="A database to share; by default SQLite in runs/.")
    ] = None,
    pbt: Annotated[bool, Option("--pbt", help="Population-based training, with no trials or storage.")] = False,
    members: Annotated[int, Option(min=2, max=256, help="With --pbt: agents in the population.")] = 8,
    rounds: Annotated[int, o.counted("With --pbt: times that they are compared.")] = 10,
    processes: Annotated[
        int | None, Option(min=1, max=256, help="With --pbt: members that train at once; by default one a core.")
    ] = None,
    steps: o.Steps = None,
    sets: o.Sets = None,
    config: o.Config = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    pixels: o.Pixels = False,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    as_json: o.Json = False,
) -> None:
    """Search for better settings, and write a file for `zoo train --config`. Settings that you give stay fixed."""
    report = Report(as_json)
    fixed = o.given_settings(agent, env, config, sets, steps, pixels)
    name = find_agent(agent).name
    out = (out or Path(f"{run_prefix(name, env)}.toml")).expanduser()
    would_overwrite_config = config is not None and out.resolve() == config.expanduser().resolve()
    if out.suffix.lower() not in SETTINGS_SUFFIXES or would_overwrite_config:
        raise UsageError("--out must be a .toml, .yaml or .json file other than the one given to --config.")
    if processes and not pbt:
        raise UsageError("--processes goes with --pbt. To run trials at once, start the command several times.")
    from zoo.study.tune import tune as search
    from zoo.study.tune import would_overwrite, write_settings

    options: dict[str, Any] = {
        "env_args": o.env_arguments(env_args),
        "wrappers": wrappers or (),
        "device": device,
        "backend": backend,
        "seed": seed,
    }
    result: dict[str, Any]
    if pbt:
        from zoo.study.pbt import train_population

        if out.exists():
            raise would_overwrite(out)
        options |= {"members": members, "rounds": rounds, "processes": processes or 0}
        winner = train_population(agent, env, fixed, report=_say_round, **options)
        model = winner.agent.save(claim_new(f"pbt-{name}", env) / "model")
        result = {"settings": winner.settings, "value": winner.value, "takeovers": winner.takeovers, "model": model}
        write_settings(out, winner.settings)
        report.line(f"The winner, which is the main result, is in {model}.")
    else:
        best = search(
            agent, env, fixed, trials=trials, seeds=seeds, storage=storage, out=out, report=_say_trial, **options
        )
        result = best._asdict()
    report.json({"config": out, **result})
    report.line(f"Best: {result['value']:,.2f}, with the settings in {out}.", "bold")
    flags = [*repeated("--env-arg", env_args), *repeated("--wrapper", wrappers)]
    report.line(f"Next: {command('train', agent, env, *flags, '--config', out, '--seeds', '1-5')}")
