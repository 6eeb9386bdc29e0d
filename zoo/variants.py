"""From what a user or a saved model calls an agent to its spec. A variant is an agent in the user's own code."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from zoo.errors import UsageError, printable, quoted, suggestion
from zoo.models.commands import needs_code
from zoo.models.variant import Variant, family_of, is_variant, variant_in
from zoo.registry import AgentSpec, agent_names, agent_spec, model_spec
from zoo.settings import Settings, declared

AgentLike = str | type | AgentSpec
"""An installed agent's name, `file.py:Name`, `module:Name`, a subclass of `Agent`, or an `AgentSpec`."""


class NamedAgent(NamedTuple):
    name: str
    """As a model records it: `ppo`, or `module:Name` for a variant."""
    spec: AgentSpec
    variant: Variant | None = None

    @property
    def family(self) -> str:
        return (self.variant and self.variant.extends) or self.name


def find_agent(given: AgentLike) -> NamedAgent:
    """Only for what the user gave, since it imports the file or module that is named."""
    if not isinstance(given, str):
        return _named(given)
    if not is_variant(given):
        return NamedAgent(given, agent_spec(given))
    from zoo.envs.sources.modules import import_named

    source, _, name = given.rpartition(":")
    module = import_named(source)
    members = vars(sys.modules[module])
    if name not in members:
        hint = suggestion(name, [key for key, member in members.items() if _is_agent(member)])
        raise UsageError(f"{printable(source)} has no {quoted(name)}.{hint}")
    return _named(members[name], f"{module}:{name}")


def saved_agent(
    config: Mapping[str, Any], given: AgentLike | None, allowed: Collection[str], for_training: bool
) -> NamedAgent:
    """The agent that a config names. A file never causes an import, so a variant's code must be here already."""
    name, saved = config["agent"], variant_in(config)
    found = find_agent(given) if given is not None else _among_imported(name, allowed) if saved else None
    if found:
        is_same_family = found.family == family_of(config) or not (saved and saved.extends)
        if not (is_same_family and found.variant if saved else found.name == name):
            raise UsageError(
                f"That model belongs to {printable(name)}, not to {found.name}. To go on from its weights with "
                "another agent, use `zoo train --from` (in Python, start_from=)."
            )
        return found
    if not saved:
        return NamedAgent(name, model_spec(name))
    if saved.is_needed or for_training:
        raise needs_code(name)
    spec = agent_spec(family_of(config))
    unread = {key: value for key, value in config["settings"].items() if key not in declared(spec.settings)}
    return NamedAgent(name, spec, saved._replace(unread_settings=unread))


def _among_imported(name: str, allowed: Collection[str]) -> NamedAgent | None:
    """A script is `__main__` only while it runs, so the modules that the user names are searched too."""
    own_module, _, attribute = name.partition(":")
    for module in (own_module, *allowed):
        member = vars(sys.modules[module]).get(attribute) if sys.modules.get(module) else None
        if _is_agent(member):
            return _named(member, f"{module}:{attribute}")
    return None


def _is_agent(member: object) -> bool:
    from zoo.agent import Agent

    return isinstance(member, AgentSpec) or (isinstance(member, type) and issubclass(member, Agent))


def _reference(agent_class: type) -> str:
    return f"{agent_class.__module__}:{agent_class.__name__}"


def _named(given: Any, name: str | None = None) -> NamedAgent:
    from zoo.base.digest import read_contents

    if not _is_agent(given):
        raise UsageError(f"{name or quoted(given)} is neither a subclass of zoo.Agent nor an AgentSpec.")
    is_spec = isinstance(given, AgentSpec)
    agent_class = given.agent_class() if is_spec else given
    installed = {installed: agent_spec(installed) for installed in agent_names()}
    for installed_name, spec in installed.items():
        if given is spec or (not is_spec and _reference(given) == spec.agent):
            return NamedAgent(installed_name, spec)
    if missing := sorted(agent_class.__abstractmethods__):
        raise UsageError(f"{agent_class.__name__} is no complete agent: it lacks {', '.join(missing)}.")

    bases = map(_reference, agent_class.__mro__)
    extends = next((key for base in bases for key, spec in installed.items() if spec.agent == base), None)
    parent = installed[extends] if extends else None
    spec = given if is_spec else _inherited_spec(agent_class, parent)
    _require_settings(spec.settings, parent.settings if parent else Settings)
    code = read_contents({"agent": agent_class, "settings": spec.settings}, [agent_class.__module__])
    variant = Variant(extends, not (parent and _acts_as(parent, agent_class, spec.settings)), code.digest())
    if is_spec:
        return NamedAgent(name or _name_of_spec(spec, agent_class), spec, variant)
    return NamedAgent(_reference(agent_class), spec, variant)


def _inherited_spec(agent_class: Any, parent: AgentSpec | None) -> AgentSpec:
    base = parent or AgentSpec(agent_class.__name__, "", Settings, agent_class)
    return replace(base, agent=agent_class, settings=agent_class.settings_class or base.settings)


def _name_of_spec(spec: AgentSpec, agent_class: type) -> str:
    """Its variable, if it is one in its agent's module or in the script."""
    for module in (agent_class.__module__, "__main__"):
        for name, member in vars(sys.modules[module]).items():
            if member is spec:
                return f"{module}:{name}"
    return f"{_reference(agent_class)}Spec"


def _require_settings(settings: Any, base: type) -> None:
    if not (isinstance(settings, type) and issubclass(settings, base)):
        raise UsageError(f"The agent's settings must be a subclass of {base.__module__}.{base.__name__}.")
    if "__dataclass_fields__" not in vars(settings):
        raise UsageError(f"Put @dataclass(frozen=True, kw_only=True) above {settings.__name__}.")


def _acts_as(parent: AgentSpec, agent_class: type, settings: type) -> bool:
    """Whether it overrides nothing that builds the policy or acts, and its settings are ones that `parent` takes."""
    from zoo.models.model import Model

    parent_class = parent.agent_class()
    own_classes = [base for base in agent_class.__mro__ if base not in parent_class.__mro__]
    of_a_model = {name for name in vars(Model) if not name.startswith(("__", "_abc_"))} | {"__init__", "policy_class"}
    if any(of_a_model & vars(base).keys() for base in own_classes):
        return False
    own, theirs = declared(settings), declared(parent.settings)
    return all(own[name]._replace(default=field.default, help=field.help) == field for name, field in theirs.items())
