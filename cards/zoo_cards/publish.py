"""From a model to a Hub repository with a score, a replay and a card."""

import copy
import re
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from zoo.base.files import CHECKSUM, slug, write_bytes
from zoo.base.untrusted import as_damage
from zoo.errors import UsageError, printable
from zoo.locate import Located, locate
from zoo.models.folder import CARD, FILES, REPLAY, ModelFolder, is_own_card, sealed_card
from zoo.models.hub.space import check_space, upload_space
from zoo.models.hub.transfer import require_repo_id
from zoo.models.hub.upload import CARD_CHECKSUM, Remote, card_checksum, check_can_push, upload
from zoo.registry import is_imported
from zoo.training.run_folder import RUNS, STATE, locked
from zoo_cards.card import render, write_card

_LICENCE_ONLY = re.compile(rb"---\n(license\w*: .*\n)+---\s*")
"""The README that the Hub gives a repository that was created with a licence."""
_LICENCE_LINE = re.compile(rb"^license\w*: .*\n", re.M)
_OUR_ENTRIES = {"library", "format_version", "spaces", "settings", "seed", "reward_unit", "versions", CHECKSUM}
_OUR_ENTRIES |= {"is_standard", "samples", "score_seed"}
"""Any other entry of a config may hold words of the user's."""


class Pushed(NamedTuple):
    repo: str
    revision: str | None
    """None after a dry run."""
    folder: Path | None
    """What was uploaded, unless it was built in a scratch folder."""
    notes: list[str]
    files: dict[str, int]
    """The size in bytes of each file that is published."""
    text: dict[str, Any]
    """What those files say that came from the user or their machine."""
    space: Path | str | None = None
    """The Space's name or, after a dry run, its folder."""


def _environment(agent: Any) -> dict[str, Any]:
    """As it is now, since it is about to be scored."""
    from zoo.envs.trust import describe

    saved = agent.setup.environment
    found = describe(agent.task) | {"imports": saved["imports"]}
    return found | {"env": saved["env"], "is_standard": saved["is_standard"] and found["is_standard"]}


def _save_for_sharing(agent: Any, folder: Path) -> None:
    shared = copy.copy(agent)
    shared.setup = replace(agent.setup, environment=_environment(agent))
    shared.results = dict(agent.results)
    shared.save(folder)


def _build(folder: Path, agent: Any, repo: str, in_place: bool, space: bool) -> list[str]:
    """Make `folder` hold all that is to be published, and give notes for the user."""
    from zoo.envs.rendering import CannotRender
    from zoo.evaluation.scores import evaluate
    from zoo.evaluation.video import record

    if not in_place:
        _save_for_sharing(agent, folder)
    model, notes = ModelFolder(folder), []
    if model.results.get("method") != "held_out" or model.results["episodes"] < 100:
        model.add_results(evaluate(agent).as_score())
    try:
        record(agent, folder / REPLAY)
    except CannotRender as error:
        if space:
            raise
        (folder / REPLAY).unlink(missing_ok=True)
        notes.append(f"There is no video. {error}")
    if not write_card(folder, repo, curve=True, space=space):
        model.add_results({CARD_CHECKSUM: card_checksum(folder / CARD)})
        notes.append("README.md is your own, so it was kept in place of a generated card.")
    return notes


def _card_to_keep(remote: Remote, own_card: Path | None) -> Path | None:
    """The README on the Hub, if replacing it would lose somebody's writing."""
    card = remote.card
    if card is None or not is_own_card(card) or _LICENCE_ONLY.fullmatch(card.read_bytes()):
        return None
    if own_card and (remote.is_card_as_pushed or own_card.read_bytes() == card.read_bytes()):
        return None
    return card


def _keep_licence(folder: Path, repo: str, replaced: Path, space: bool) -> None:
    """A generated card that states no licence takes the repository's."""
    card = render(ModelFolder(folder), repo, space).encode()
    if not _LICENCE_LINE.search(card):
        licence = b"".join(_LICENCE_LINE.findall(replaced.read_bytes().partition(b"\n---")[0] + b"\n"))
        write_bytes(folder / CARD, sealed_card(card.replace(b"---\n", b"---\n" + licence, 1)))


def _check_credit(own_card: Path | None, source: Mapping[str, Any]) -> list[str]:
    """A README of the user's own stands in place of the card, so it must give the credit that the card would."""
    with as_damage(own_card, "text in UTF-8"):
        words = own_card.read_text("utf-8").replace("\\", "") if own_card else None
    if words is not None and source.get("repo", "") not in words:
        raise UsageError(
            f"These weights come from {printable(source['repo'])}, and your README.md does not say so. "
            "Name it there, or delete the README to get a card that does."
        )
    if not source or "license" in source or "license_text" in source:
        return []
    return ["The original of these weights came with no licence. If they are not yours, ask before sharing them."]


def _users_text(model: ModelFolder) -> dict[str, Any]:
    settings = model.config["settings"].items()
    text = {key: value for key, value in model.config.items() if key not in _OUR_ENTRIES}
    text |= {key: value for key, value in settings if isinstance(value, list) and str in map(type, value)}
    text |= {key: model.config["spaces"].get(key) for key in ("observation_names", "action_names")}
    text |= {key: model.results.get(key) for key in ("origin", "hardware", "columns")}
    return {key: value for key, value in text.items() if value}


def _with_space(pushed: Pushed, files: Mapping[str, bytes], force: bool) -> Pushed:
    sizes = pushed.files | {f"space/{name}": len(data) for name, data in files.items()}
    if pushed.revision:
        upload_space(files, pushed.repo, force)
        return pushed._replace(files=sizes, space=pushed.repo)
    folder = RUNS / "hub" / f"{slug(pushed.repo)}-space"
    for name, data in files.items():
        write_bytes(folder / name, data)
    return pushed._replace(files=sizes, space=folder)


def push(
    model: Any,
    repo: str,
    *,
    private: bool = False,
    dry_run: bool = False,
    force: bool = False,
    space: bool = False,
    **own: Any,
) -> Pushed:
    """Publish an agent, or any model that `zoo.load` takes with the keyword arguments `own`.

    A local model folder is completed in place if it describes all of its environment. For anything else a dry run
    builds under runs/hub/. A README that was edited on the Hub is replaced only with `force`.
    With `space`, a Space of the same name lets visitors play it.
    """
    require_repo_id(repo)
    remote = Remote() if dry_run else check_can_push(repo, private)
    if space and not dry_run:
        check_space(repo, private or remote.is_private)
    from zoo import load
    from zoo.envs.trust import withholds_values
    from zoo.models.model import Model
    from zoo_cards.space import require_servable, space_files

    found = None if isinstance(model, Model) else model if isinstance(model, Located) else locate(model)
    # A pretrained, cached or foreign model is not ours to write in.
    local = found.folder if found and not found.reference and isinstance(found.folder, ModelFolder) else None
    with ExitStack() as stack:
        if local and ((run := local.path.resolve().parent) / STATE).exists():
            stack.enter_context(locked(run))  # Training would replace the model in mid-upload.
        agent = load(found, **own) if found else model
        if space:
            require_servable(agent)
        # Other arguments make it a model of another environment, and an earlier release saved more of the user's text.
        is_same = local and all(local.config[key] == value for key, value in _environment(agent).items())
        in_place = bool(local and is_same and local.is_current and not withholds_values(local.config))
        if local and in_place:
            folder = local.path
        else:
            folder = RUNS / "hub" / slug(repo) if dry_run else Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if local and is_own_card(local.path / CARD):
                write_bytes(folder / CARD, (local.path / CARD).read_bytes())
        own_card = folder / CARD if is_own_card(folder / CARD) else None
        kept_card = None if force else _card_to_keep(remote, own_card)
        notes = _check_credit(kept_card or own_card, agent.setup.source) + _build(folder, agent, repo, in_place, space)

        files = {name: folder / name for name in FILES if (folder / name).is_file()}
        if kept_card:
            del files[CARD]
            notes.append(
                "README.md on the Hub holds somebody's own writing, so it was kept, and may describe an earlier "
                "model. Update it there, or replace it with --force (in Python, force=True)."
            )
        elif remote.card and not own_card:
            _keep_licence(folder, repo, remote.card, space)
        built = ModelFolder(folder)
        what = "a conversion" if is_imported(agent.name) else agent.name
        message = printable(f"Upload {what} on {built.env or 'a custom environment'}")
        revision = None if dry_run else upload(files, repo, remote, private, message)
        sizes = {name: path.stat().st_size for name, path in files.items()}
        pushed = Pushed(repo, revision, folder if in_place or dry_run else None, notes, sizes, _users_text(built))
        return _with_space(pushed, space_files(built, repo), force) if space else pushed
