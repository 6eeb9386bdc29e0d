"""Agents from saved models and runs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from zoo.agent import Agent, AnyAgent
from zoo.api.rules import as_rule, is_rule
from zoo.api.validating import saved_validation
from zoo.base.digest import are_alike
from zoo.base.files import CHECKSUM, paired_tensors
from zoo.envs import trust
from zoo.envs.objects import is_made
from zoo.envs.sources.modules import import_named
from zoo.envs.task import Task
from zoo.envs.wrappers.named import Wrapper
from zoo.errors import UsageError, printable, quoted, tell
from zoo.locate import Located, RuleName, locate
from zoo.models.folder import WEIGHTS, ModelFolder, without_score
from zoo.models.migrations import saved_settings
from zoo.models.model import Setup
from zoo.models.tensors import read_tensors, require_shapes, stored_shapes
from zoo.registry import Foreign, is_imported
from zoo.spaces.spaces import Spaces
from zoo.training.checkpoint import restore_state
from zoo.training.run_folder import MODEL, STATE_TENSORS, read_state
from zoo.variants import AgentLike, saved_agent

MAX_PARAMETERS = 1 << 30


def measured(agent_class: type[AnyAgent], setup: Setup) -> Mapping[str, torch.Tensor]:
    """The policy's tensors as shapes only, so that an absurd size is refused before any memory is taken."""
    if any(name in setup.parts for name in agent_class.policy_parts):
        return agent_class.build_policy(setup).state_dict()  # A user's own code need not work on the meta device.
    with torch.device("meta"):
        tensors = agent_class.build_policy(setup).state_dict()
    if (size := sum(tensor.numel() for tensor in tensors.values())) > MAX_PARAMETERS:
        raise UsageError(f"These settings give {size:,} weights, and the limit is {MAX_PARAMETERS:,}.")
    return tensors


def with_weights(agent_class: type[AnyAgent], setup: Setup, folder: ModelFolder, origin: str) -> AnyAgent:
    path = paired_tensors(folder.config, folder.path / WEIGHTS)
    require_shapes(measured(agent_class, setup), stored_shapes(path), path)
    agent = agent_class(setup)
    agent.policy.load_state_dict(read_tensors(path))
    agent.policy.select(agent.policy.member)
    agent.origin = origin
    if isinstance(agent, Agent):  # An imported model only acts.
        agent.history.start = folder.config[CHECKSUM]
    return agent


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
    agent: AgentLike | None = None,
    validate_on: Any = None,
    validate_args: Mapping[str, Any] | None = None,
    **parts: Callable[..., Any],
) -> tuple[type[AnyAgent], Setup]:
    allowed = [import_named(name) for name in imports]
    _, spec, variant = saved_agent(config, agent, allowed, for_training)
    agent_class = spec.agent_class()
    settings = {
        key: value for key, value in config["settings"].items() if not variant or key not in variant.unread_settings
    }
    for name in parts.keys() - {*agent_class.policy_parts, *agent_class.training_parts}:
        raise UsageError(f"{quoted(name)} is not an argument for loading a model of {config['agent']}.")
    for name in config["custom_parts"]:
        if name not in parts and (for_training or name in agent_class.policy_parts):
            raise UsageError(f"This model was made with its author's own {quoted(name)}. Pass the same from Python.")
    if env is not None and "source" in config and not is_made(env):
        # Nobody chose an import's wrappers and arguments, so nobody can be asked to give them again.
        keep_wrappers = True
        env_args = {**trust.inert_arguments(config), **(env_args or {})} if env == config["env"] else env_args

    @cache
    def task() -> Task:
        keeps_saved = wrappers is None and (env is None or keep_wrappers)
        chosen_wrappers = trust.saved_wrappers(config, allowed) if keeps_saved else wrappers or ()
        if env is None:
            return trust.saved_task(config, env_args or {}, chosen_wrappers, allowed)
        given = Task.of(env, env_args, chosen_wrappers, allowed)
        is_as_named = isinstance(env, str) and config["env"] is not None  # Such an `env` asks for the plain task.
        return given if is_as_named or is_made(env) else trust.continued_task(given, config, wrappers is not None)

    is_own = env is None and not env_args and wrappers is None
    environment = trust.described_in(config) if is_own else trust.describe(task())
    if config["env"] is None and not isinstance(env, str):  # The same Python object that it was trained on.
        environment |= {"env": None, "is_standard": False}
    setup = Setup(
        name=config["agent"],
        variant=variant,
        settings=saved_settings({**config, "settings": settings}, spec),
        spaces=Spaces.from_json(config["spaces"]),
        environment=environment,
        task=task,
        seed=config["seed"],
        device=device,
        parts=parts,
        reward_unit=config["reward_unit"],
        source=config.get("source", {}),
        wrapper_classes=_wrapper_classes(config),
        samples=config["samples"],
        score_seed=config["score_seed"],
        validation=saved_validation(config.get("validation"), task, validate_on, validate_args, allowed),
    )
    return agent_class, setup


def _results(folder: ModelFolder, environment: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A score belongs to the environment that it was taken in."""
    if not trust.is_same_task(folder.config, environment):
        return {}
    may_differ = trust.withholds_values(environment) and (own.get("env_args") or own.get("wrappers"))
    return without_score(folder.results) if may_differ else dict(folder.results)


def _with_caution(agent: AnyAgent) -> AnyAgent:
    if is_imported(agent.name) and (caution := agent.setup.source.get("caution")):
        tell(printable(caution))
    return agent


def load(
    model: Path | AgentLike | Located | Callable[..., Any],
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

    It may be a rule too: a function from an observation to an action, or its `file.py:name`. That needs `env`.

    What only you can supply goes in `own`. `env`, `env_args` and `wrappers` replace the saved ones. The model's own
    class or function gets the saved arguments and wrappers; with `keep_wrappers=True` the wrappers go around any other
    `env` too. `imports` names modules or .py files that the model's environment or agent may use. `agent` is its
    variant's class, and `encoder` a custom one that it was made with.
    """
    if is_rule(model):
        return as_rule(model, **own)
    assert isinstance(model, Path | AgentLike | Located)
    found = model if isinstance(model, Located) else locate(model, env_id, pretrained)
    folder = found.folder
    if isinstance(folder, RuleName):
        return as_rule(folder.text, **own)
    if isinstance(folder, Foreign):
        return _with_caution(folder.convert(device, **own))
    agent_class, setup = _saved_setup(folder.config, False, device, **own)
    agent = with_weights(agent_class, setup, folder, found.origin)
    agent.results = _results(folder, setup.environment, own)
    return _with_caution(agent)


def resume(run: Path | str, *, steps: int | None = None, device: str | None = None, **own: Any) -> AnyAgent:
    """The agent of a run, as it was at the last checkpoint; `train()` finishes it. `steps` is a new total."""
    run = Path(run).expanduser()
    document = read_state(run)
    agent_class, setup = _saved_setup(document, True, device or str(document.get("device")), **own)
    given = {
        key: value for key, value in (own.get("env_args") or {}).items() if key not in document["withheld_env_args"]
    }
    if not are_alike(document["env_args"] | given, document["env_args"]):
        raise UsageError("A run keeps its environment's arguments. To change them, use `zoo train --from`.")
    setup.backend = str(document.get("backend"))
    path = paired_tensors(document, run / STATE_TENSORS)
    prefix = "state/policy/"
    stored = {
        name.removeprefix(prefix): shape for name, shape in stored_shapes(path).items() if name.startswith(prefix)
    }
    require_shapes(measured(agent_class, setup), stored, path)
    agent = agent_class(setup)
    restore_state(agent, document, run)
    agent.run_state.folder = run.absolute()
    history = agent.history
    with suppress(UsageError):  # Its score stands until the model is replaced.
        agent.results = _results(ModelFolder(run / MODEL), setup.environment, own)
    if steps is not None:
        if steps <= history.steps:
            raise UsageError(f"The run has taken {history.steps:,} steps already. Give a larger total than {steps:,}.")
        history.stop_at = None if history.finished else history.stop_at
        history.total = steps
        history.first_step = 0
        history.timer = history.minutes = None
        history.finished = False
    return agent
