"""From what a user calls a model to its folder."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from zoo.errors import UsageError, quoted, suggestion
from zoo.models.folder import CONFIG, ModelFolder, variant
from zoo.models.foreign import find_foreign
from zoo.models.origin import LOCAL_MODEL, PRIVATE_MODEL
from zoo.registry import Foreign, agent_names, choosers, pretrained_folders
from zoo.training.run_folder import MODEL, RUNS, STATE, read_state
from zoo.variants import AgentLike, find_agent


class Located(NamedTuple):
    folder: ModelFolder | Foreign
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
    """The version and the variant may be left out."""
    stored, asked = config["env"], asked.removesuffix(variant(config))
    return stored is not None and asked in (stored, re.sub(r"-v\d+$", "", stored))


def _finished_runs(agent: str, env: str) -> Iterator[tuple[Path, bool]]:
    """Newest first, each with whether it trained on the task that the id alone means."""
    states = [*RUNS.glob(f"*/{STATE}"), *RUNS.glob(f"*/seed-*/{STATE}")]
    for state in sorted(states, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        with suppress(UsageError, AttributeError, KeyError, TypeError):
            document = read_state(run := state.parents[1])
            history = document["state"]["history"]
            is_of_agent = history.get("choice") if agent in choosers() else document["agent"] == agent
            if is_of_agent and _is_env(document, env) and history["finished"]:
                yield run, document["is_standard"]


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
            name = f"the pretrained {agent} model for {model.env}{model.variant}"
            return Located(model, name, name, f"{agent} {model.env}{model.variant}")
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
    """`model` is a run folder, a model folder, another library's model, a Hub id or, with `env`, an agent."""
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
    if not is_local and re.fullmatch(r"[^/\s]+/[^/@\s]+(@\S+)?", str(model)):
        from zoo.models.hub.transfer import pull

        pulled = pull(str(model))
        name = f"{pulled.repo}@{pulled.revision[:12]}"
        where = "the cached copy; the Hub cannot be reached" if pulled.offline else "from the Hub"
        origin = name if pulled.is_public else PRIVATE_MODEL
        return Located(find_foreign(pulled.model) or ModelFolder(pulled.model), f"{name} ({where})", origin, str(model))
    hint = f" Name the environment too, as in `{model} LunarLander-v3`." if model in agent_names() else ""
    raise UsageError(f"There is no folder {model}.{hint or ' A model is a folder, a Hub id USER/NAME, or AGENT ENV.'}")
