"""From a model to a Hub repository with a score, a replay and a card."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from zoo.base.files import slug
from zoo.errors import UsageError, printable
from zoo.locate import Located, locate
from zoo.models.folder import CARD, REPLAY, ModelFolder, is_own_card
from zoo.models.hub import transfer as hub
from zoo.registry import IMPORTED
from zoo.training.run_folder import RUNS, STATE, locked
from zoo_cards.card import write_card


class Pushed(NamedTuple):
    repo: str
    revision: str | None
    """None after a dry run."""
    folder: Path | None
    """What was uploaded, unless it was built in a scratch folder."""
    notes: list[str]


def _complete(folder: Path, agent: Any, repo: str) -> list[str]:
    from zoo.envs.rendering import CannotRender
    from zoo.evaluation.scores import evaluate
    from zoo.evaluation.video import record

    model, notes = ModelFolder(folder), []
    if model.results.get("method") != "held_out" or model.results["episodes"] < 100:
        model.add_results(evaluate(agent).as_score())
    try:
        record(agent, folder / REPLAY)
    except CannotRender as error:
        (folder / REPLAY).unlink(missing_ok=True)
        notes.append(f"There is no video. {error}")
    if not write_card(folder, repo, curve=True):
        notes.append("README.md is your own, so it was kept in place of a generated card.")
    return notes


def _check_credit(folder: Path, source: Mapping[str, Any]) -> list[str]:
    """A README of the user's own goes up in place of the card, so it must give the credit that the card would."""
    if not source:
        return []
    name = source.get("repo", source["name"])
    if is_own_card(folder / CARD) and name not in (folder / CARD).read_text("utf-8", "replace").replace("\\", ""):
        raise UsageError(
            f"These weights come from {printable(name)}, and your README.md does not say so. "
            "Name it there, or delete the README to get a card that does."
        )
    if "license" in source or "license_text" in source:
        return []
    return [
        f"These weights come from {name}, which came with no licence. If they are not yours, ask before sharing them."
    ]


def push(model: Any, repo: str, *, private: bool = False, dry_run: bool = False, **own: Any) -> Pushed:
    """Publish an agent, or any model that `zoo.load` takes with the keyword arguments `own`.

    A local model folder is completed in place. For anything else a dry run builds under runs/hub/.
    """
    hub.require_repo_id(repo)
    if not dry_run:
        hub.check_can_push(repo, private)
    from zoo import load
    from zoo.models.model import Model

    found = None if isinstance(model, Model) else model if isinstance(model, Located) else locate(model)
    # A pretrained, cached or foreign model is not ours to write in.
    local = found.folder if found and not found.reference and isinstance(found.folder, ModelFolder) else None
    with ExitStack() as stack:
        if local and ((run := local.path.resolve().parent) / STATE).exists():
            stack.enter_context(locked(run))  # Training would replace the model in mid-upload.
        agent = load(found, **own) if found else model
        # Other arguments make it a model of another environment.
        in_place = local and all(local.config[k] == v for k, v in agent.setup.environment.items())
        if local and in_place:
            folder = local.path
        else:
            folder = RUNS / "hub" / slug(repo) if dry_run else Path(stack.enter_context(tempfile.TemporaryDirectory()))
            agent.save(folder)
        notes = _check_credit(folder, agent.setup.source) + _complete(folder, agent, repo)
        what = f"a conversion of {agent.setup.source.get('name')}" if agent.name == IMPORTED else agent.name
        message = printable(f"Upload {what} on {agent.task.name}")
        revision = None if dry_run else hub.upload(folder, repo, private, message)
    return Pushed(repo, revision, folder if in_place or dry_run else None, notes)
