"""New agents."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.agent import AnyAgent
from zoo.api.fine_tuning import inherited_settings
from zoo.api.loading import load, measured, with_weights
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
from zoo.locate import Located, locate
from zoo.models.folder import ModelFolder
from zoo.models.foreign import read_config
from zoo.models.model import Setup
from zoo.models.tensors import fingerprint
from zoo.models.variant import family_of
from zoo.registry import Foreign, is_imported
from zoo.settings import Settings
from zoo.spaces.compatibility import adapted
from zoo.spaces.spaces import Spaces
from zoo.variants import AgentLike, NamedAgent, find_agent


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
    **settings: Any,
) -> AnyAgent:
    """A new agent.

    Settings come from the agent's defaults, then its preset for the task, then yours: the keywords over `config`.

    Args:
        agent: Its name, such as `ppo`, or a variant: a subclass of an agent, an `AgentSpec`, or `file.py:Name`.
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
        **settings: Any of those that `zoo settings AGENT` lists, or code of your own such as `encoder`.
    """
    named = find_agent(agent)
    spec = named.spec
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
    folder, imported = _starting_point(named, found, bare_task)
    inherited: dict[str, Any] = {}
    its_settings = None
    trained_spaces = None
    if folder:
        bare_task = trust.continued_task(bare_task, folder.config, wrappers is not None or bool(bare_task.wrappers))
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
    chosen = settings_for(spec, bare_task, given, its_settings, is_imported=imported is not None)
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
        seed=int(seed),
        device=device,
        backend=backend,
        parts=parts,
        env_spec=None if found and not task.is_trusted else env_spec._replace(spaces=spaces),
        wrapper_classes=env_spec.wrappers,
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
