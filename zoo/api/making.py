"""New agents."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from zoo.agent import AnyAgent
from zoo.api.choosing import first_guess
from zoo.api.fine_tuning import inherited_settings
from zoo.api.loading import load, measured, with_weights
from zoo.api.validating import new_validation
from zoo.base.seeding import MAX_SEED
from zoo.envs import trust
from zoo.envs.backends.choose import choose_backend
from zoo.envs.infer_spec import infer_spec, infer_spec_without_steps
from zoo.envs.presets import settings_for
from zoo.envs.randomness import seeded_globals
from zoo.envs.spec import EnvironmentSpec, spaces_to_learn
from zoo.envs.task import Task
from zoo.envs.wrappers.named import Wrapper
from zoo.errors import UsageError, quoted
from zoo.locate import Located, RuleName, locate, not_a_model
from zoo.models.folder import ModelFolder
from zoo.models.foreign import read_config
from zoo.models.model import Setup
from zoo.models.tensors import fingerprint
from zoo.models.variant import family_of
from zoo.registry import Chooser, Foreign, agent_spec, choosers, is_imported
from zoo.settings import Settings
from zoo.spaces.compatibility import adapted
from zoo.spaces.spaces import Spaces
from zoo.variants import AgentLike, NamedAgent, find_agent


class _Request(NamedTuple):
    """The arguments of `make` that do not depend on the agent."""

    env: Any
    task: Task
    has_wrappers: bool
    seed: int
    device: str
    backend: str
    config: Path | str | None
    start: Located | None
    validate_on: Any
    validate_args: Mapping[str, Any] | None


def _with_spec(bare_task: Task, settings: Settings, trained: Spaces | None) -> tuple[Task, EnvironmentSpec]:
    """Random actions go only to a simulator: one of a library's, or one that can be copied and has no model yet."""
    with seeded_globals(0):
        task = bare_task.under(settings)
    may_be_a_device = not task.is_trusted and (task.one_copy or trained is not None)
    return task, infer_spec_without_steps(task, settings, trained) if may_be_a_device else infer_spec(task, settings)


def _starting_point(agent: NamedAgent, found: Located | None, task: Task) -> tuple[ModelFolder | None, Any]:
    """A folder of the agent's own family, or else an imported model, loaded for the task."""
    if found is None:
        return None, None
    if isinstance(found.folder, RuleName):
        raise not_a_model("has no weights to start from. Clone it with --demos (in Python, imitate)")
    if isinstance(found.folder, Foreign) or is_imported(found.folder.agent):
        wrappers = task.wrappers or None
        imported = load(found, env=task.source.given, env_args=task.args, wrappers=wrappers, imports=task.imports)
        return None, imported
    if family_of(found.folder.config) != agent.family:
        raise UsageError(
            f"That model belongs to the agent {quoted(found.folder.agent)}, so {agent.name} cannot start from it."
        )
    return found.folder, None


def make(
    agent: AgentLike,
    env: Any,
    *,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    imports: Collection[str] = (),
    config: Path | str | None = None,
    start_from: Path | str | Located | None = None,
    validate_on: Any = None,
    validate_args: Mapping[str, Any] | None = None,
    **settings: Any,
) -> AnyAgent:
    """A new agent.

    Settings come from the agent's defaults, then its preset for the task, then yours: the keywords over `config`.

    Args:
        agent: Its name, such as `ppo`, or a variant: a subclass of an agent, an `AgentSpec`, or `file.py:Name`.
            With `auto`, the first call of `train` chooses the agent and its settings.
        env: A Gymnasium id, `module:Name`, a class, a function that makes an environment, or one that is made.
        seed: On a CPU, the same seed gives the same weights.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        backend: What steps the training environments: `auto`, `gymnasium` or `envpool`.
        env_args: Keyword arguments for the environment.
        wrappers: Each is a function of the environment, or text such as `module:Name(key=value)`.
        imports: Modules or .py files to import first, such as one that registers the id.
        config: A TOML, YAML or JSON file of settings, or one of RL Zoo's hyperparameter files.
        start_from: A model whose weights to take, with the settings that say how it learns. On its own id or class,
            its arguments and wrappers stay too. It may be imported.
        validate_on: Another environment, on which to choose the best weights.
        validate_args: Arguments for it or, without it, changes to `env_args`.
        **settings: Any of those that `zoo settings AGENT` lists, or code of your own such as `encoder`.
    """
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= seed <= MAX_SEED:
        raise UsageError(f"The seed must be a whole number from 0 to {MAX_SEED}, not {quoted(seed)}.")
    chooser = choosers().get(agent) if isinstance(agent, str) else None
    named = None if chooser else find_agent(agent)
    found = locate(start_from) if isinstance(start_from, Path | str) else start_from
    task = Task.of(env, env_args, wrappers, imports)
    request = _Request(
        env, task, wrappers is not None, int(seed), device, backend, config, found, validate_on, validate_args
    )
    if not chooser:
        return _made(request, named, settings)
    if found:  # Its agent and its settings are chosen already.
        return _made(request, find_agent(_agent_to_continue(found, chooser)), settings)
    if config:
        settings = read_config(config, agent_spec(chooser.agents[0]).settings, env) | settings
    return first_guess(chooser, partial(_chosen, request._replace(config=None), settings), settings)


def _agent_to_continue(found: Located, chooser: Chooser) -> str:
    if isinstance(found.folder, RuleName):
        return chooser.agents[0]  # Its refusal follows.
    if isinstance(found.folder, Foreign) or is_imported(found.folder.agent):
        raise UsageError(f"To go on from another library's model, name its agent: {', '.join(chooser.agents)}.")
    return family_of(found.folder.config)


def _chosen(
    request: _Request, given: Mapping[str, Any], agent: str, chosen: Mapping[str, Any], **over: Any
) -> AnyAgent:
    return _made(request, find_agent(agent), given, chosen, over)


def _made(
    request: _Request,
    named: Any,
    settings: Mapping[str, Any],
    choice: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] = {},
) -> AnyAgent:
    env, bare_task, has_wrappers, seed, device, backend, config, found, validate_on, validate_args = request
    spec = named.spec
    agent_class = spec.agent_class()
    settings = dict(settings)
    given_parts = {name: settings.pop(name, None) for name in (*agent_class.policy_parts, *agent_class.training_parts)}
    parts = {name: part for name, part in given_parts.items() if part is not None}
    if not all(map(callable, parts.values())):
        raise UsageError(f"{' and '.join(parts)} must be Python functions.")
    from_file = read_config(config, spec.settings, env) if config else {}
    given = spec.settings.read(from_file) | spec.settings.read(settings) | dict(overrides)

    folder, imported = _starting_point(named, found, bare_task)
    inherited: dict[str, Any] = {}
    its_settings = None
    trained_spaces = None
    if folder:
        bare_task = trust.continued_task(bare_task, folder.config, has_wrappers or bool(bare_task.wrappers))
        its_settings = inherited_settings(folder.config, bare_task, spec)
        inherited = {key: folder.config[key] for key in ("reward_unit", "samples", "score_seed")}
        inherited["source"] = folder.config.get("source", {})
        trained_spaces = Spaces.from_json(folder.config["spaces"])
    elif imported:
        continued = imported.continued_settings(named.name, spec, given, parts)
        its_settings = {name: value for name, value in continued.items() if name not in given}
        bare_task = imported.setup.task()
        inherited = {"reward_unit": 1.0, "source": imported.setup.source}
        trained_spaces = imported.spaces
    chosen = settings_for(spec, bare_task, given, its_settings, choice)
    task, env_spec = _with_spec(bare_task, chosen, trained_spaces)
    choose_backend(backend, task, chosen)
    spaces = spaces_to_learn(env_spec, "encoder" in parts)
    if trained_spaces:
        spaces = adapted(trained_spaces, env_spec.spaces, task.name)
    setup = Setup(
        name=named.name,
        variant=named.variant,
        settings=chosen,
        spaces=spaces,
        environment=trust.describe(task),
        task=lambda: task,
        seed=seed,
        device=device,
        backend=backend,
        parts=parts,
        env_spec=None if found and not task.is_trusted else env_spec._replace(spaces=spaces),
        wrapper_classes=env_spec.wrappers,
        validation=new_validation(bare_task, validate_on, validate_args),
        **inherited,
    )
    if found and folder:
        made = with_weights(agent_class, setup, folder, found.origin)
        if not (task.is_trusted and trust.is_same_task(folder.config, setup.environment)):
            made.forget_rewards()
        return made
    measured(agent_class, setup)
    made = agent_class(setup)
    if imported:
        made.history.start = fingerprint(imported.weights())
        made.policy.adopt(imported.networks())
        made.origin = imported.setup.source.get("name", imported.origin)
    return made
