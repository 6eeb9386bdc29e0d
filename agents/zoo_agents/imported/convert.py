"""From another library's files to a model of ours."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from zoo.base.documents import parse_table
from zoo.base.untrusted import as_damage, read_text
from zoo.envs.sources.modules import import_named
from zoo.errors import UsageError, quoted, tell
from zoo.models.folder import checked_source
from zoo.models.hub.cards import Card, read_card
from zoo.models.model import Setup
from zoo_agents.imported import env_ids
from zoo_agents.imported.environment import Fitted, Fitter, Misfit, Request
from zoo_agents.imported.model import ImportedModel
from zoo_agents.imported.normalisation import statistics_for
from zoo_agents.imported.original import Original
from zoo_agents.imported.rl_zoo import Recorded, read_recorded, without_schedule
from zoo_agents.imported.sb3_networks import read_sb3
from zoo_agents.imported.settings import NAME, ImportedSettings
from zoo_agents.imported.sources import Found, starts_as_zip
from zoo_agents.imported.statistics import Statistics
from zoo_agents.imported.table import read_q_table
from zoo_agents.imported.weights import Converter, picture_features

MAX_ID = 200
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---[ \t]*(\n|$)", re.S)


@contextmanager
def _passing_over() -> Iterator[None]:
    """A README or LICENSE beside a zip may belong to something else, and the model plays as well without it."""
    try:
        yield
    except UsageError as error:
        tell(f"{error} It is passed over, with any licence that it states.")


def _card(foreign: Found) -> Card:
    if foreign.files.card:
        path = foreign.folder / foreign.files.card
        with _passing_over(), as_damage(path, "a model card"):
            if front_matter := _FRONT_MATTER.match(read_text(path)):
                return read_card(parse_table(front_matter[1]))
    return read_card({})


def _licence_text(foreign: Found) -> str | None:
    if foreign.files.licence:
        with _passing_over():
            return read_text(foreign.folder / foreign.files.licence)
    return None


def _with_environment(recorded: Recorded, original: Original, card: Card) -> Recorded:
    """args.yml and a Q-table name the very id. A card may only resemble it."""
    card_id, card_args = env_ids.without_course_suffix(card.env) if card.env else (None, {})
    own_id, own_args = env_ids.without_course_suffix(original.env) if original.env else (None, {})
    if card_id and card_id.startswith("ALE-"):
        card_id = card_id.replace("-", "/", 1)
    env = recorded.env or own_id or card_id
    if env and (len(env) > MAX_ID or not env.isprintable()):
        raise UsageError(f"This model names the environment {quoted(env)}, which is not an id.")
    args = {**card_args, **own_args, **original.env_args, **recorded.env_args}
    if env == "FrozenLake-v1" and getattr(original.observation, "n", None) == 64:
        args.setdefault("map_name", "8x8")
    return recorded._replace(env=env, env_args=args)


def _fit(original: Original, statistics: Statistics, recorded: Recorded, request: Request, name: str) -> Fitted:
    guess = None if recorded.env else env_ids.id_in_name(name)
    if guess and request.env is None:
        with suppress(Misfit):
            fitted = Fitter(original, statistics, recorded._replace(env=guess), request).fit()
            tell(f"Only its name says that this model is for {guess}. If it is not, give --env.")
            return fitted
        guess = None
    return Fitter(original, statistics, recorded._replace(env=recorded.env or guess), request).fit()


def _settings(original: Original, statistics: Statistics, recorded: Recorded) -> ImportedSettings:
    found = {
        "hidden": original.actor.hidden,
        "critics": len(original.critics),
        "critic_hidden": original.critics[0].hidden if original.critics else [],
        "picture_features": picture_features(original),
    }
    # The pickle is often that of the evaluation's copy, which never scales rewards.
    if statistics.scaled_rewards or recorded.scaled_rewards:
        found["value_scale"] = statistics.return_std
    with suppress(ValueError):
        found["learning_rate"] = min(1, abs(without_schedule(recorded.learning_rate)[0]))
    return ImportedSettings.layered(found, original.settings)


def _source(foreign: Found, original: Original, card: Card, env: str | None, caution: str | None) -> dict[str, Any]:
    source = {
        "name": foreign.origin,
        "repo": foreign.repo,
        "library": original.library,
        "algorithm": original.settings["algorithm"],
        "env": env,
        **original.facts,
        "mean_reward": card.mean_reward,
        "std_reward": card.std_reward,
        **card.licence,
        "license_text": _licence_text(foreign),
        "caution": caution,
    }
    if not foreign.repo and "huggingface.co" in card.licence.get("license_link", ""):
        del source["license_link"]  # It would name the repository.
    return checked_source(source)


def convert(foreign: Found, device: str, keep_wrappers: bool = True, **own: Any) -> ImportedModel:
    for name in own.keys() - set(Request._fields):
        raise UsageError(f"{quoted(name)} is not an argument for loading another library's model.")
    own["imports"] = [import_named(name) for name in own.get("imports", ())]
    own["env_args"] = own.get("env_args") or {}
    path = foreign.path
    is_table = path.suffix.lower() == ".pkl" and not (path.is_file() and starts_as_zip(path))
    original = read_q_table(path) if is_table else read_sb3(path)
    card = _card(foreign)
    recorded = _with_environment(read_recorded(foreign.folder, foreign.files), original, card)
    statistics, caution = statistics_for(foreign, original, recorded.normalised)
    if recorded.left_out:
        tell(f"Wrappers that only shaped its training are left out: {', '.join(recorded.left_out)}.")

    with as_damage(path, "a model that can be imported"):
        fitted = _fit(original, statistics, recorded, Request(**own), foreign.name)
        settings = _settings(original, statistics, recorded)
        tensors = Converter(original, statistics, fitted.spaces).tensors()
        source = _source(foreign, original, card, recorded.env, caution)
        setup = Setup(NAME, settings, fitted.spaces, fitted.description, fitted.task, device=device, source=source)
        with torch.device("meta"):  # Shapes first, so that nothing larger than the file is allocated.
            expected = ImportedModel.build_policy(setup).state_dict()
        for name in expected.keys() | tensors.keys():
            if name not in expected or name not in tensors or expected[name].shape != tensors[name].shape:
                raise ValueError(f"its tensors do not fit its spaces at {name}")
    model = ImportedModel(setup)
    model.policy.load_state_dict(tensors)
    model.origin = foreign.origin
    return model
