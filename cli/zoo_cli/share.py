"""`zoo push`, `zoo pull`, `zoo search`, `zoo import` and `zoo export`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from zoo.errors import UsageError
from zoo.models.commands import command, permissions
from zoo.models.folder import CARD, ModelFolder
from zoo.models.replacing import save_import
from zoo.registry import Foreign, is_imported
from zoo_cli import options as o
from zoo_cli.output import Report, say, score

Force = Annotated[bool, Option("--force", help="Replace a model that is in that folder.")]


def push(
    model: o.Model,
    repo: Annotated[str, Option(metavar="USER/NAME", help="The repository; created if need be.")],
    private: Annotated[bool, Option("--private", help="Create it as private.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Build the folder and stop; no network.")] = False,
    force: Annotated[bool, Option("--force", help="Replace a README that was edited on the Hub.")] = False,
    space: Annotated[bool, Option("--space", help="Also publish a Space, where visitors can play it.")] = False,
    pretrained: o.Pretrained = False,
    imports: o.Imports = None,
    env: o.OtherEnv = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    as_json: o.Json = False,
) -> None:
    """Publish a model on the Hugging Face Hub, with a score, a replay and a card."""
    from zoo_cards import push as publish

    report, found = Report(as_json), o.find_saved(model, pretrained)
    own = o.supplied(imports, env_args, wrappers)
    how = {"private": private, "dry_run": dry_run, "force": force, "space": space}
    pushed = publish(found, repo, **how, env=env, keep_wrappers=True, **own)
    for note in pushed.notes:
        say(note, "yellow")
    report.json(pushed._asdict())
    report.table(("file", "bytes"), [(name, f"{size:,}") for name, size in pushed.files.items()], right=("bytes",))
    report.line("They hold this about you and your task:")
    report.table(("", ""), [(key, json.dumps(value, ensure_ascii=False)) for key, value in pushed.text.items()])
    if dry_run:
        report.line(f"Built {pushed.folder}{f' and {pushed.space}' * space}. Nothing was uploaded.")
    else:
        from huggingface_hub.constants import ENDPOINT

        report.line(f"Pushed to {ENDPOINT}/{repo} as {pushed.revision}.", "bold")
        if space:
            report.line(f"Its Space is {ENDPOINT}/spaces/{repo}. The Hub takes some minutes to build it.")
        report.line(f"Watch it with: {command('enjoy', repo)}")


def pull(
    model: Annotated[str, Argument(metavar="USER/NAME[@REVISION]")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Also copy it here from the Hub's cache.")] = None,
    force: Force = False,
    as_json: o.Json = False,
) -> None:
    """Download a model from the Hub and check it."""
    from zoo.models.hub.transfer import pull as download

    report, pulled = Report(as_json), download(model, out, force=force)
    if out and is_imported(ModelFolder(pulled.model).agent) and not (pulled.model / CARD).exists():
        from zoo_cards import write_card

        write_card(pulled.model)
    if pulled.offline:
        say("The Hub cannot be reached, so this is the cached copy, which may be out of date.", "yellow")
    report.json(pulled._asdict())
    report.line(f"{pulled.repo} at {pulled.revision[:12]} is in {pulled.model}")
    report.line(f"Next: {command('enjoy', pulled.model if out else model)}")


def search(
    env: Annotated[str | None, Argument(metavar="[ENV]", help="Only models for this environment.")] = None,
    limit: Annotated[int, o.counted("Most rows to show.")] = 20,
    as_json: o.Json = False,
) -> None:
    """Find models on the Hub, ranked by the score that their authors give."""
    from zoo.models.hub.search import search as find

    report, rows = Report(as_json), find(env, limit)
    report.json({"models": rows})
    if rows:
        cells = [
            (row["repo"], row["library"], row["agent"], row["env"], score(row["mean_reward"], row["std_reward"]))
            for row in rows
        ]
        report.table(("model", "library", "agent", "environment", "score"), cells, right=("score",))
    else:
        report.line("The Hub has no such model yet. `zoo list` shows the ones that came with the package.")


def import_model(
    source: Annotated[str, Argument(metavar="SOURCE", help="A zip, a folder that holds one, or a Hub id.")],
    out: Annotated[Path, Option(metavar="DIR", help="The model folder to write.")],
    env: Annotated[str | None, Option("--env", metavar="ENV", help="Its environment, if no file names it.")] = None,
    imports: o.Imports = None,
    env_args: o.EnvArgs = None,
    wrappers: o.Wrappers = None,
    force: Force = False,
    as_json: o.Json = False,
) -> None:
    """Convert a Stable-Baselines3 model or a Q-table, without running any of its code."""
    from zoo_cards import write_card

    report, found = Report(as_json), o.find_saved([source])
    if not isinstance(found.folder, Foreign):
        raise UsageError(f"{source} is a policy-zoo model already, so it needs no import.")
    agent = o.loaded(found, "cpu", env, o.supplied(imports, env_args, wrappers))
    environment = agent.setup.environment
    if environment["env"] is None:
        raise UsageError(f"Nothing in {source} names its environment. Add --env, as in --env LunarLander-v3.")
    out = save_import(agent, out, force)
    write_card(out)
    algorithm = agent.setup.source["algorithm"]
    report.json({"model": out, "algorithm": algorithm, "env": environment["env"], "source": found.origin})
    report.line(f"Saved {out}: {algorithm} on {environment['env']}.", "bold")
    report.line(f"Next: {command('eval', out, *permissions(environment))}")


def export(
    model: o.Model,
    out: Annotated[Path, Option(metavar="FILE", help="An .onnx file.")],
    pretrained: o.Pretrained = False,
    imports: o.Imports = None,
    env: Annotated[str | None, Option("--env", metavar="ENV", help="For an import: whose spaces to take.")] = None,
    deterministic: o.Deterministic = None,
    as_json: o.Json = False,
) -> None:
    """Write the policy as ONNX, normalisers included, and check it against onnxruntime."""
    from zoo.models.export import export as write

    report = Report(as_json)
    agent = o.loaded(o.find_saved(model, pretrained), "cpu", env, {"imports": imports or ()})
    exported = write(agent, out, deterministic=deterministic)
    report.json(exported._asdict())
    report.line(f"Saved {out}, which maps {', '.join(exported.inputs)} to {', '.join(exported.outputs)}.")
    if exported.sampled:
        report.line("It samples its actions. With --greedy it would take the likeliest.")
