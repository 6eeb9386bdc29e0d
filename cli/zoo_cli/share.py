"""`zoo push`, `zoo pull`, `zoo search` and `zoo export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from zoo.models.commands import command
from zoo_cli import options as o
from zoo_cli.output import Report, say, score


def push(
    model: o.Model,
    repo: Annotated[str, Option(metavar="USER/NAME", help="The repository; created if need be.")],
    private: Annotated[bool, Option("--private", help="Create it as private.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Build the folder and stop; no network.")] = False,
    pretrained: o.Pretrained = False,
    imports: o.Imports = None,
    env_args: o.EnvArgs = None,
    as_json: o.Json = False,
) -> None:
    """Publish a model on the Hugging Face Hub, with a score, a replay and a card."""
    from zoo_cards import push as publish

    report, found = Report(as_json), o.find(model, pretrained)
    pushed = publish(
        found, repo, private=private, dry_run=dry_run, imports=imports or (), env_args=o.env_arguments(env_args)
    )
    for note in pushed.notes:
        say(note, "yellow")
    report.json(pushed._asdict())
    if dry_run:
        report.line(f"Built {pushed.folder}. Nothing was uploaded.")
    else:
        from huggingface_hub.constants import ENDPOINT

        report.line(f"Pushed to {ENDPOINT}/{repo} as {pushed.revision}.", "bold")
        report.line(f"Watch it with: {command('enjoy', repo)}")


def pull(
    model: Annotated[str, Argument(metavar="USER/NAME[@REVISION]")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Also copy it here from the Hub's cache.")] = None,
    as_json: o.Json = False,
) -> None:
    """Download a model from the Hub and check it."""
    from zoo.models.hub.transfer import pull as download

    report, pulled = Report(as_json), download(model, out)
    if pulled.offline:
        say("The Hub cannot be reached, so this is the cached copy, which may be out of date.", "yellow")
    report.json(pulled._asdict())
    report.line(f"{pulled.repo} at {pulled.revision[:12]} is in {pulled.model}")
    report.line(f"Next: {command('enjoy', out or model)}")


def search(
    env: Annotated[str | None, Argument(metavar="[ENV]", help="Only models for this environment.")] = None,
    limit: Annotated[int, o.counted("Most rows to show.")] = 20,
    as_json: o.Json = False,
) -> None:
    """Find models on the Hub, ranked by the score that their authors give."""
    from zoo.models.hub.transfer import search as find

    report, rows = Report(as_json), find(env, limit)
    report.json({"models": rows})
    if rows:
        cells = [(row["repo"], row["agent"], row["env"], score(row["mean_reward"], row["std_reward"])) for row in rows]
        report.table(("model", "agent", "environment", "score"), cells, right=("score",))
    else:
        report.line("The Hub has no such policy-zoo model yet. `zoo list` shows the ones that came with the package.")


def export(
    model: o.Model,
    out: Annotated[Path, Option(metavar="FILE", help="An .onnx file.")],
    pretrained: o.Pretrained = False,
    as_json: o.Json = False,
) -> None:
    """Write the greedy policy as ONNX, normalisers included, and check it against onnxruntime."""
    from zoo.models.export import export as write

    report = Report(as_json)
    exported = write(o.loaded(o.find(model, pretrained), "cpu", None, None), out)
    report.json(exported._asdict())
    report.line(f"Saved {out}, which maps {', '.join(exported.inputs)} to {', '.join(exported.outputs)}.")
