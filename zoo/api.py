"""The functions that users call: make, load, resume, evaluate and record."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from zoo.agent import Agent
from zoo.base.files import paired_tensors
from zoo.base.parsing import read_settings_file
from zoo.base.seeding import MAX_SEED, SCORE_SEED
from zoo.envs import trust
from zoo.envs.backends.choose import choose_backend, survey
from zoo.envs.task import Task, Wrapper, wrapper_name
from zoo.errors import UsageError, quoted
from zoo.evaluation import scores, video
from zoo.evaluation.scores import Evaluation
from zoo.locate import Located, locate
from zoo.models.folder import WEIGHTS, ModelFolder
from zoo.models.migrations import saved_settings
from zoo.models.model import Setup
from zoo.models.tensors import read_tensors, require_shapes, stored_shapes
from zoo.registry import agent_spec
from zoo.spaces.spaces import Spaces
from zoo.training.checkpoint import restore_state
from zoo.training.run_folder import MODEL, STATE_TENSORS, read_state

MAX_PARAMETERS = 1 << 30
_ENVIRONMENT_KEYS = ("env", "env_args", "withheld_env_args", "wrappers")
AnyAgent = Agent[Any, Any]


def _environment(task: Task) -> dict[str, Any]:
    inert = {key: value for key, value in task.args.items() if trust.is_inert(key, value)}
    withheld = [key for key in task.args if key not in inert]
    return dict(zip(_ENVIRONMENT_KEYS, (task.id, inert, withheld, list(map(wrapper_name, task.wrappers))), strict=True))


def _measured(agent_class: type[AnyAgent], setup: Setup) -> Mapping[str, torch.Tensor]:
    """The policy's tensors as shapes only, so that an absurd size is refused before any memory is taken."""
    if any(name in setup.parts for name in agent_class.policy_parts):
        return agent_class.build_policy(setup).state_dict()  # A user's own code need not work on the meta device.
    with torch.device("meta"):
        tensors = agent_class.build_policy(setup).state_dict()
    if (size := sum(tensor.numel() for tensor in tensors.values())) > MAX_PARAMETERS:
        raise UsageError(f"These settings give {size:,} weights, and the limit is {MAX_PARAMETERS:,}.")
    return tensors


def _with_weights(agent_class: type[AnyAgent], setup: Setup, found: Located) -> AnyAgent:
    path = paired_tensors(found.folder.config, found.folder.path / WEIGHTS)
    require_shapes(_measured(agent_class, setup), stored_shapes(path), path)
    agent = agent_class(setup)
    agent.policy.load_state_dict(read_tensors(path))
    agent.policy.select(agent.policy.member)
    agent.origin = found.origin
    return agent


def make(
    agent: str,
    env: Any,
    *,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    config: Path | str | None = None,
    start_from: Path | str | Located | None = None,
    **settings: Any,
) -> AnyAgent:
    """A new agent for `env`: a Gymnasium id, a function that makes an environment, or a vector environment.

    Settings come from the agent's defaults, then its preset for the environment (or the settings of the model
    `start_from`, whose weights it takes), then the file `config`, then the keyword arguments.
    """
    spec = agent_spec(agent)
    agent_class = spec.agent_class()
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= seed <= MAX_SEED:
        raise UsageError(f"The seed must be a whole number from 0 to {MAX_SEED}, not {quoted(seed)}.")
    given_parts = {name: settings.pop(name, None) for name in (*agent_class.policy_parts, *agent_class.training_parts)}
    parts = {name: part for name, part in given_parts.items() if part is not None}
    if not all(map(callable, parts.values())):
        raise UsageError(f"{' and '.join(parts)} must be Python functions.")
    given = spec.settings.read(read_settings_file(config) if config else {}) | spec.settings.read(settings)
    task = Task.of(env, env_args, wrappers)
    found = locate(start_from) if isinstance(start_from, Path | str) else start_from
    if found and found.folder.agent != agent:
        raise UsageError(
            f"That model belongs to the agent {quoted(found.folder.agent)}, so {agent} cannot start from it."
        )
    chosen = saved_settings(found.folder.config, given) if found else spec.settings_for(task, given)
    task = task.under(chosen)
    choose_backend(backend, task, chosen)
    surveyed = survey(task, chosen)
    if found:
        Spaces.from_json(found.folder.config["spaces"]).require_same(surveyed.spaces, task.name)
    setup = Setup(
        agent, chosen, surveyed.spaces, _environment(task), lambda: task, int(seed), device, backend, parts, surveyed
    )
    if found:
        return _with_weights(agent_class, setup, found)
    _measured(agent_class, setup)
    return agent_class(setup)


def _saved_setup(
    config: Mapping[str, Any],
    for_training: bool,
    device: str,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    imports: Collection[str] = (),
    **parts: Callable[..., Any],
) -> tuple[type[AnyAgent], Setup]:
    spec = agent_spec(config["agent"])
    agent_class = spec.agent_class()
    for name in parts.keys() - {*agent_class.policy_parts, *agent_class.training_parts}:
        raise UsageError(f"{quoted(name)} is not an argument for loading a model of {config['agent']}.")
    for name in config["custom_parts"]:
        if name not in parts and (for_training or name in agent_class.policy_parts):
            raise UsageError(f"This model was made with its author's own {quoted(name)}. Pass the same from Python.")
    trust.allow(imports)
    environment = {key: config[key] for key in _ENVIRONMENT_KEYS}

    def task() -> Task:
        if env is not None:
            return Task.of(env, env_args, wrappers or ())
        trusted = trust.saved_task(config if wrappers is None else {**config, "wrappers": []}, env_args or {}, imports)
        return trusted if wrappers is None else dataclasses.replace(trusted, wrappers=tuple(wrappers))

    if env is not None or env_args or wrappers is not None:
        environment = _environment(task())
    settings, spaces = saved_settings(config), Spaces.from_json(config["spaces"])
    return agent_class, Setup(config["agent"], settings, spaces, environment, task, config["seed"], device, parts=parts)


def load(
    model: Path | str | Located,
    env_id: str | None = None,
    /,
    *,
    device: str = "auto",
    pretrained: bool = False,
    **own: Any,
) -> AnyAgent:
    """An agent from a model folder, a run folder, a Hub id, or an agent's name and an environment's id.

    What only you can supply goes in `own`: `env`, `env_args` and `wrappers` replace the saved ones, `imports` names
    modules that the model's environment may use, and `encoder` is a custom one that it was made with.
    """
    found = model if isinstance(model, Located) else locate(model, env_id, pretrained)
    folder = found.folder
    agent_class, setup = _saved_setup(folder.config, False, device, **own)
    agent = _with_weights(agent_class, setup, found)
    # A score belongs to the environment that it was taken in.
    agent.results = (
        dict(folder.results) if all(setup.environment[k] == folder.config[k] for k in _ENVIRONMENT_KEYS) else {}
    )
    return agent


def resume(run: Path | str, *, steps: int | None = None, device: str | None = None, **own: Any) -> AnyAgent:
    """The agent of a run, as it was at the last checkpoint; `train()` finishes it. `steps` is a new total."""
    run = Path(run)
    document = read_state(run)
    agent_class, setup = _saved_setup(document, True, device or str(document.get("device")), **own)
    arguments = setup.environment["env_args"].items()
    if {key: value for key, value in arguments if key not in document["withheld_env_args"]} != document["env_args"]:
        raise UsageError("A run keeps its environment's arguments. To change them, use `zoo train --from`.")
    setup.backend = str(document.get("backend"))
    path = paired_tensors(document, run / STATE_TENSORS)
    prefix = "state/policy/"
    stored = {
        name.removeprefix(prefix): shape for name, shape in stored_shapes(path).items() if name.startswith(prefix)
    }
    require_shapes(_measured(agent_class, setup), stored, path)
    agent = agent_class(setup)
    restore_state(agent, document, run)
    agent.run_state.folder = run
    history = agent.history
    with suppress(UsageError):  # Its score stands until the model is replaced.
        agent.results = dict(ModelFolder(run / MODEL).results)
    if steps is not None:
        if steps <= history.steps:
            raise UsageError(f"The run has taken {history.steps:,} steps already. Give a larger total than {steps:,}.")
        history.stop_at = None if history.finished else history.stop_at
        history.total = steps
        history.finished = False
    return agent


def evaluate(
    agent: AnyAgent,
    episodes: int = 100,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    gene: int | None = None,
) -> Evaluation:
    """Score an agent.

    Args:
        agent: What `make` or `load` returned.
        episodes: How many to play, each to its end.
        seed: The first episode's seed; later ones count up. Training never uses seeds below 2**28.
        deterministic: Take the likeliest action instead of sampling one.
        gene: The member of a population that acts, instead of the best.
    """
    return scores.evaluate(agent, episodes, seed=seed, deterministic=deterministic, member=gene)


def record(
    agent: AnyAgent,
    out: Path | str,
    episodes: int = 1,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    gene: int | None = None,
    population: bool = False,
    dream: bool = False,
) -> video.Recording:
    """Record an agent to a video.

    Args:
        agent: What `make` or `load` returned.
        out: An .mp4 or .gif file.
        episodes: How many to play, one after another.
        seed: The first episode's seed; later ones count up.
        deterministic: Take the likeliest action instead of sampling one.
        gene: The member of a population that acts, instead of the best.
        population: Show up to 16 members side by side, on the same seeds.
        dream: Show the real frames beside what a world model makes of them.
    """
    if dream and population:
        raise UsageError("Choose either --dream or --population.")
    if dream and not agent.policy.can_dream:
        raise UsageError("--dream needs an agent with a world model that was trained with --pixels.")
    return video.record(
        agent,
        out,
        episodes,
        seed=seed,
        deterministic=deterministic,
        member=gene,
        population=population,
        own_frames=dream,
    )
