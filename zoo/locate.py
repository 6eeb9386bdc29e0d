"""From what a user calls a model to its folder."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from zoo.base.parsing import names_a_rule
from zoo.base.text import short_name
from zoo.errors import UsageError, quoted, suggestion
from zoo.models.folder import CONFIG, ModelFolder, variant
from zoo.models.foreign import find_foreign
from zoo.models.origin import LOCAL_MODEL, PRIVATE_MODEL
from zoo.registry import Foreign, agent_names, choosers, pretrained_folders
from zoo.training.run_folder import MODEL, RUNS, read_state, run_folders
from zoo.variants import AgentLike, find_agent


class RuleName(NamedTuple):
    """`file.py:name` or `module:name` of a function of the user's."""

    text: str


def not_a_model(why: str) -> UsageError:
    return UsageError(f"That is a rule, which {why}.")


class Located(NamedTuple):
    folder: ModelFolder | Foreign | RuleName
    """Another library's model is converted as it is loaded."""
    source: str
    """Which model was taken, in words for the user."""
    origin: str
    """The same without any local path, to be recorded in models that are trained from it."""
    reference: str = ""
    """The words that name it on a command line, if they are not its path."""


def pretrained_models() -> list[ModelFolder]:
    return [ModelFolder(path) for path in pretrained_folders()]


def _is_env(config: Mapping[str, Any], asked: str) -> bool:
    """The version and the variant may be left out, and a game may have its short name."""
    stored, asked = config["env"], asked.removesuffix(variant(config))
    if stored is None:
        return False
    is_game = stored.startswith("pettingzoo:") and not re.search(r"[./:]", asked)
    return asked in (stored, re.sub(r"-v\d+$", "", stored)) or (is_game and short_name(asked) == short_name(stored))


def _finished_runs(agent: str | None, env: str) -> Iterator[tuple[Path, bool]]:
    """Newest first, each with whether it trained on the task that the id alone means."""
    for run in run_folders():
        with suppress(UsageError, AttributeError, KeyError, TypeError):
            document = read_state(run)
            history = document["state"]["history"]
            is_of_agent = history.get("choice") if agent in choosers() else agent in (None, document["agent"])
            if is_of_agent and _is_env(document, env) and history["finished"]:
                yield run, document["is_standard"]


def _as_pretrained(model: ModelFolder) -> Located:
    task = f"{model.env}{model.variant}"
    name = f"the pretrained {model.agent} model for {task}"
    return Located(model, name, name, f"{model.agent} {task}")


def _best_for(env: str, pretrained: bool) -> Located | None:
    """Of any agent, by the stored scores. Among equals, it is the one that learned soonest."""
    runs = [] if pretrained else [run for run, is_standard in _finished_runs(None, env) if is_standard]
    found = [Located(ModelFolder(run / MODEL), f"your best finished run, {run}", LOCAL_MODEL) for run in runs]
    found += [_as_pretrained(model) for model in pretrained_models() if _is_env(model.config, env)]

    def rank(one: Located) -> tuple[bool, float, float]:
        assert isinstance(one.folder, ModelFolder)
        results = one.folder.results
        return not one.folder.variant, results.get("mean_reward", -math.inf), -results.get("seconds", 0)

    return max(found, key=rank, default=None)


def _by_names(given: AgentLike, env: str, pretrained: bool) -> Located:
    agent = str(given) if given in list(choosers()) else find_agent(given).name
    changed_run = None
    for run, is_standard in () if pretrained else _finished_runs(agent, env):
        if is_standard:
            return Located(ModelFolder(run / MODEL), f"your newest finished run, {run}", LOCAL_MODEL)
        changed_run = changed_run or run
    models = [model for model in pretrained_models() if model.agent == agent]
    for model in sorted(models, key=lambda model: model.variant):
        if _is_env(model.config, env):
            return _as_pretrained(model)
    if changed_run:
        raise UsageError(
            f"{changed_run} trained on {quoted(env)} with arguments, wrappers or other changes, which make it another "
            "task. Name that folder to use it."
        )
    hint = suggestion(env, [f"{model.env}{model.variant}" for model in models])
    raise UsageError(
        f"There is no {'' if pretrained else 'finished run or '}pretrained model of {agent} on {quoted(env)}.{hint} "
        "`zoo list` shows the pretrained ones, and `zoo train` makes a new one."
    )


def locate(model: Path | AgentLike, env: str | None = None, pretrained: bool = False) -> Located:
    """`model` is a folder, another library's model, a rule, a task, a Hub id or, with `env`, an agent."""
    if env is not None:
        if isinstance(model, Path | str) and str(model) not in agent_names() and Path(model).exists():
            raise UsageError(
                f"{model} is a model, not an agent's name. Give its environment as --env (in Python, env=)."
            )
        return _by_names(str(model) if isinstance(model, Path) else model, env, pretrained)
    if not isinstance(model, Path | str):
        raise UsageError(f"{quoted(model)} is no model. With an agent, name the environment too.")
    path = Path(model).expanduser()
    if path.exists():
        folder = path / MODEL if not (path / CONFIG).exists() and (path / MODEL).is_dir() else path
        if not (folder != path and (folder / CONFIG).exists()) and (foreign := find_foreign(path)):
            return Located(foreign, str(foreign.path), foreign.origin, foreign.name)
        return Located(ModelFolder(folder), str(folder), LOCAL_MODEL)
    # runs/typo is a missing folder, not a Hub user called "runs".
    is_local = (
        isinstance(model, Path) or path.parts[:1] in (RUNS.parts, ("..",)) or str(model).startswith((".", "/", "~"))
    )
    if path.name and (zipped := path.with_name(f"{path.name}.zip")).is_file():  # Stable-Baselines3 adds the ending.
        return locate(zipped)
    if path.suffix.lower() in (".zip", ".pkl"):
        raise UsageError(f"There is no file {model}.")
    if not is_local and (best := _best_for(str(model), pretrained)):
        return best
    if names_a_rule(model):
        return Located(RuleName(str(model)), f"the rule {model}", "a rule", str(model))
    if not is_local and re.fullmatch(r"[^/\s]+/[^/@\s]+(@\S+)?", str(model)):
        from zoo.models.hub.transfer import pull

        pulled = pull(str(model))
        name = f"{pulled.repo}@{pulled.revision[:12]}"
        where = "the cached copy; the Hub cannot be reached" if pulled.offline else "from the Hub"
        origin = name if pulled.is_public else PRIVATE_MODEL
        return Located(find_foreign(pulled.model) or ModelFolder(pulled.model), f"{name} ({where})", origin, str(model))
    if model in agent_names():
        raise UsageError(f"There is no folder {model}. Name the environment too, as in `{model} LunarLander-v3`.")
    hint = suggestion(str(model), {f"{one.env}{one.variant}" for one in pretrained_models()})
    raise UsageError(
        f"There is no folder {model}, and no model for such a task.{hint} "
        "A model is a folder, a Hub id USER/NAME, ENV or AGENT ENV."
    )
