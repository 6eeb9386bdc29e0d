"""The functions that users call: make, load, resume, evaluate, rollouts and record."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from zoo.agent import Agent
from zoo.base.files import paired_tensors
from zoo.base.seeding import MAX_SEED, SCORE_SEED
from zoo.collect.trajectory import Trajectory
from zoo.envs import trust
from zoo.envs.backends.choose import choose_backend
from zoo.envs.objects import is_made
from zoo.envs.randomness import seeded_globals
from zoo.envs.sources.modules import import_named
from zoo.envs.survey import Survey, survey
from zoo.envs.task import Task
from zoo.envs.trust import ENVIRONMENT_KEYS
from zoo.envs.wrappers.misleading import UNSAVED_STATISTICS
from zoo.envs.wrappers.named import Wrapper
from zoo.errors import UsageError, printable, quoted, tell
from zoo.evaluation import scores, video
from zoo.evaluation.rollouts import rollouts as play_and_keep
from zoo.evaluation.scores import Evaluation
from zoo.locate import Located, locate
from zoo.models.folder import WEIGHTS, ModelFolder
from zoo.models.importers.continuing import continued_settings
from zoo.models.importers.environment import Request
from zoo.models.importers.hyperparameters import read_config
from zoo.models.importers.sources import Foreign
from zoo.models.migrations import saved_settings
from zoo.models.model import Setup
from zoo.models.tensors import read_tensors, require_shapes, stored_shapes
from zoo.registry import IMPORTED, AgentSpec, agent_spec, model_spec
from zoo.settings import Settings, declared
from zoo.spaces.compatibility import adapted
from zoo.spaces.spaces import Spaces
from zoo.training.checkpoint import restore_state
from zoo.training.run_folder import MODEL, STATE_TENSORS, read_state

MAX_PARAMETERS = 1 << 30
ONE_COPY_EVALUATION = {"evaluations": 4, "eval_episodes": 10}
AnyAgent = Agent[Any, Any]


def _measured(agent_class: type[AnyAgent], setup: Setup) -> Mapping[str, torch.Tensor]:
    """The policy's tensors as shapes only, so that an absurd size is refused before any memory is taken."""
    if any(name in setup.parts for name in agent_class.policy_parts):
        return agent_class.build_policy(setup).state_dict()  # A user's own code need not work on the meta device.
    with torch.device("meta"):
        tensors = agent_class.build_policy(setup).state_dict()
    if (size := sum(tensor.numel() for tensor in tensors.values())) > MAX_PARAMETERS:
        raise UsageError(f"These settings give {size:,} weights, and the limit is {MAX_PARAMETERS:,}.")
    return tensors


def _with_weights(agent_class: type[AnyAgent], setup: Setup, folder: ModelFolder, origin: str) -> AnyAgent:
    path = paired_tensors(folder.config, folder.path / WEIGHTS)
    require_shapes(_measured(agent_class, setup), stored_shapes(path), path)
    agent = agent_class(setup)
    agent.policy.load_state_dict(read_tensors(path))
    agent.policy.select(agent.policy.member)
    agent.origin = origin
    return agent


def _for_one_copy(settings: Settings, given: Mapping[str, Any], usual_envs: int) -> Settings:
    """One environment takes all the steps of a cycle, and evaluations, which it plays one by one, are fewer."""
    changes: dict[str, Any] = {"one_copy": True, "num_envs": 1}
    if horizon := declared(type(settings)).get("horizon"):
        copies = settings.num_envs if settings.num_envs > 1 else usual_envs
        if "horizon" in given:
            copies = given.get("num_envs", 1)
        changes["horizon"] = int(min(vars(settings)["horizon"] * copies, horizon.high))
    for name, most in ONE_COPY_EVALUATION.items():
        if name not in given:
            changes[name] = min(most, getattr(settings, name))
    return replace(settings, **changes)


def _choose_settings(spec: AgentSpec, task: Task, given: Mapping[str, Any], folder: ModelFolder | None) -> Settings:
    def choose(own: Mapping[str, Any]) -> Settings:
        return saved_settings(folder.config, own) if folder else spec.settings_for(task, own)

    settings = choose(given)
    source = task.source
    is_asked = settings.one_copy or (settings.num_envs == 1 and not source.is_library and "one_copy" not in given)
    if source.is_vector or (not is_asked and source.can_copy):
        return settings
    usual_envs = choose({name: value for name, value in given.items() if name != "num_envs"}).num_envs
    return _for_one_copy(settings, given, usual_envs)


def _spaces_to_learn(surveyed: Survey, task: Task, trained: Spaces | None, has_own_encoder: bool) -> Spaces:
    if UNSAVED_STATISTICS in surveyed.warnings:
        raise UsageError(UNSAVED_STATISTICS)
    for message in surveyed.warnings:
        tell(message)
    if trained:
        return adapted(trained, surveyed.spaces, task.name)
    return replace(surveyed.spaces, offsets={}) if has_own_encoder else surveyed.spaces  # It is promised raw values.


def _starting_point(agent: str, found: Located | None, task: Task) -> tuple[ModelFolder | None, Any]:
    """A folder of the agent's own, or else an imported model, loaded for the task."""
    if found is None:
        return None, None
    if isinstance(found.folder, Foreign) or found.folder.agent == IMPORTED:
        wrappers = task.wrappers or None
        imported = load(found, env=task.source.given, env_args=task.args, wrappers=wrappers, imports=task.imports)
        return None, imported
    if found.folder.agent != agent:
        raise UsageError(
            f"That model belongs to the agent {quoted(found.folder.agent)}, so {agent} cannot start from it."
        )
    return found.folder, None


def make(
    agent: str,
    env: Any,
    *,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    imports: Collection[str] = (),
    config: Path | str | None = None,
    start_from: Path | str | Located | None = None,
    **settings: Any,
) -> AnyAgent:
    """A new agent.

    Settings come from the agent's defaults, then its preset for the environment, then `config`, then the keywords.

    Args:
        agent: Its name, such as `ppo`.
        env: A Gymnasium id, `module:Name`, a class, a function that makes an environment, or one that is made.
        seed: On a CPU, the same seed gives the same weights.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        backend: What steps the training environments: `auto`, `gymnasium` or `envpool`.
        env_args: Keyword arguments for the environment.
        wrappers: Each is a function of the environment, or text such as `module:Name(key=value)`.
        imports: Modules or .py files to import first, such as one that registers the id.
        config: A TOML, YAML or JSON file of settings, or one of RL Zoo's hyperparameter files.
        start_from: A model whose weights to take, and whose settings replace the preset. It may be imported.
        **settings: Any of those that `zoo settings AGENT` lists, or code of your own such as `encoder`.
    """
    spec = agent_spec(agent)
    agent_class = spec.agent_class()
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= seed <= MAX_SEED:
        raise UsageError(f"The seed must be a whole number from 0 to {MAX_SEED}, not {quoted(seed)}.")
    given_parts = {name: settings.pop(name, None) for name in (*agent_class.policy_parts, *agent_class.training_parts)}
    parts = {name: part for name, part in given_parts.items() if part is not None}
    if not all(map(callable, parts.values())):
        raise UsageError(f"{' and '.join(parts)} must be Python functions.")
    from_file = read_config(config, spec.settings, env) if config else {}
    given = spec.settings.read(from_file) | spec.settings.read(settings)
    found = locate(start_from) if isinstance(start_from, Path | str) else start_from

    bare_task = Task.of(env, env_args, wrappers, imports)
    folder, imported = _starting_point(agent, found, bare_task)
    inherited: dict[str, Any] = {}
    trained_spaces = None
    if folder:
        inherited = {"reward_unit": folder.config["reward_unit"], "source": folder.config.get("source", {})}
        trained_spaces = Spaces.from_json(folder.config["spaces"])
    elif imported:
        given = continued_settings(agent, spec, imported, given, parts)
        bare_task = imported.setup.task()
        inherited = {"reward_unit": 1.0, "source": imported.setup.source}
        trained_spaces = imported.spaces
    with seeded_globals(0):  # The first copy may draw its layout as it is built.
        chosen = _choose_settings(spec, bare_task, given, folder)
        task = bare_task.under(chosen)
    choose_backend(backend, task, chosen)
    surveyed = survey(task, chosen)
    spaces = _spaces_to_learn(surveyed, task, trained_spaces, "encoder" in parts)
    setup = Setup(
        name=agent,
        settings=chosen,
        spaces=spaces,
        environment=trust.describe(task),
        task=lambda: task,
        seed=int(seed),
        device=device,
        backend=backend,
        parts=parts,
        survey=surveyed._replace(spaces=spaces),
        wrapper_classes=surveyed.wrappers,
        **inherited,
    )
    if found and folder:
        return _with_weights(agent_class, setup, folder, found.origin)
    _measured(agent_class, setup)
    made = agent_class(setup)
    if imported:
        made.policy.adopt(imported.policy)
        made.origin = imported.setup.source.get("name", imported.origin)
    return made


def _wrapper_classes(config: Mapping[str, Any]) -> tuple[str, ...]:
    names = config.get("wrapper_classes", [])
    if not isinstance(names, list):
        raise UsageError("This model's config is damaged: wrapper_classes is not a list.")
    return tuple(map(str, names))


def _saved_setup(
    config: Mapping[str, Any],
    for_training: bool,
    device: str,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    imports: Collection[str] = (),
    keep_wrappers: bool = False,
    **parts: Callable[..., Any],
) -> tuple[type[AnyAgent], Setup]:
    spec = model_spec(config["agent"])
    agent_class = spec.agent_class()
    for name in parts.keys() - {*agent_class.policy_parts, *agent_class.training_parts}:
        raise UsageError(f"{quoted(name)} is not an argument for loading a model of {config['agent']}.")
    for name in config["custom_parts"]:
        if name not in parts and (for_training or name in agent_class.policy_parts):
            raise UsageError(f"This model was made with its author's own {quoted(name)}. Pass the same from Python.")
    allowed = [import_named(name) for name in imports]
    if env is not None and "source" in config and not is_made(env):
        # Nobody chose an import's wrappers and arguments, so nobody can be asked to give them again.
        keep_wrappers = True
        env_args = {**trust.inert_arguments(config), **(env_args or {})} if env == config["env"] else env_args

    @cache
    def task() -> Task:
        keeps_saved = wrappers is None and (env is None or keep_wrappers)
        chosen_wrappers = trust.saved_wrappers(config, allowed) if keeps_saved else wrappers or ()
        if env is not None:
            return Task.of(env, env_args, chosen_wrappers, allowed)
        return trust.saved_task(config, env_args or {}, chosen_wrappers, allowed)

    environment = {key: config[key] for key in (*ENVIRONMENT_KEYS, "imports")}
    if env is not None or env_args or wrappers is not None:
        environment = trust.describe(task())
    if config["env"] is None and not isinstance(env, str):  # The same Python object that it was trained on.
        environment["env"] = None
    setup = Setup(
        name=config["agent"],
        settings=saved_settings(config),
        spaces=Spaces.from_json(config["spaces"]),
        environment=environment,
        task=task,
        seed=config["seed"],
        device=device,
        parts=parts,
        reward_unit=config["reward_unit"],
        source=config.get("source", {}),
        wrapper_classes=_wrapper_classes(config),
    )
    return agent_class, setup


def _with_caution(agent: AnyAgent) -> AnyAgent:
    if agent.name == IMPORTED and (caution := agent.setup.source.get("caution")):
        tell(printable(caution))
    return agent


def _convert(foreign: Foreign, device: str, keep_wrappers: bool = True, **own: Any) -> Any:
    from zoo.models.importers.convert import convert

    for name in own.keys() - set(Request._fields):
        raise UsageError(f"{quoted(name)} is not an argument for loading another library's model.")
    own["imports"] = [import_named(name) for name in own.get("imports", ())]
    own["env_args"] = own.get("env_args") or {}
    return convert(foreign, Request(**own), device)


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

    It may also be a model of Stable-Baselines3: a zip, an RL Zoo folder or their Hub id. That one acts, but only
    `make(..., start_from=)` trains it further.

    What only you can supply goes in `own`. `env`, `env_args` and `wrappers` replace the saved ones; with
    `keep_wrappers=True` the saved wrappers go around the new `env`. `imports` names modules or .py files that the
    model's environment may use, and `encoder` is a custom one that the model was made with.
    """
    found = model if isinstance(model, Located) else locate(model, env_id, pretrained)
    folder = found.folder
    if isinstance(folder, Foreign):
        return _with_caution(_convert(folder, device, **own))
    agent_class, setup = _saved_setup(folder.config, False, device, **own)
    agent = _with_weights(agent_class, setup, folder, found.origin)
    # A score belongs to the environment that it was taken in.
    agent.results = (
        dict(folder.results) if all(setup.environment[k] == folder.config[k] for k in ENVIRONMENT_KEYS) else {}
    )
    return _with_caution(agent)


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
        history.timer = None
        history.finished = False
    return agent


def _other_task(agent: AnyAgent, env: Any, env_args: Mapping[str, Any], wrappers: Sequence[Wrapper] | None) -> Task:
    if wrappers is None:
        is_wrapped_already = env is not None and is_made(env)
        wrappers = () if is_wrapped_already or not agent.setup.environment["wrappers"] else agent.task.wrappers
    if env is not None:
        return Task.of(env, env_args, wrappers)
    own = agent.task
    return Task.of(own.source.given, {**own.args, **env_args}, wrappers, own.imports)


def evaluate(
    agent: AnyAgent,
    episodes: int = 100,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    gene: int | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
) -> Evaluation:
    """Score an agent.

    Args:
        agent: What `make` or `load` returned.
        episodes: How many to play, each to its end.
        seed: The first episode's seed; later ones count up. Training never uses seeds below 2**28.
        deterministic: Take the likeliest action instead of sampling one.
        gene: The member of a population that acts, instead of the best.
        env: Another environment to play, in any form that `make` takes.
        env_args: Arguments for it or, without `env`, changes to those of the agent's own.
        wrappers: In place of the agent's own. An `env` that is already made is taken to be wrapped already.
    """
    if env is not None or env_args or wrappers is not None:
        agent = agent.playing(_other_task(agent, env, env_args or {}, wrappers))
    return scores.evaluate(agent, episodes, seed=seed, deterministic=deterministic, member=gene)


def rollouts(
    agent: AnyAgent,
    episodes: int = 10,
    *,
    seed: int = SCORE_SEED,
    deterministic: bool = True,
    gene: int | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
) -> list[Trajectory]:
    """Play the episodes that `evaluate` would with these arguments, and keep every step of them.

    In an environment of several agents, each has a `Trajectory` of its own, with its name in `infos[0]["agent"]`.
    """
    if env is not None or env_args or wrappers is not None:
        agent = agent.playing(_other_task(agent, env, env_args or {}, wrappers))
    return play_and_keep(agent, episodes, seed=seed, deterministic=deterministic, member=gene)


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
    overlay: bool = False,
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
        overlay: Show what `inspect` gives beside each frame.
    """
    if dream and (population or overlay):
        raise UsageError(f"Choose either --dream or {'--population' if population else '--overlay'}.")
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
        overlay=overlay,
    )
