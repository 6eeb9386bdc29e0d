"""Gymnasium's own environments as it ships them, to tell whether a program has since changed one."""

import sys
from functools import cache
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from zoo.base.digest import are_alike, read_contents


@cache
def _fresh(name: str) -> ModuleType:
    """A second copy of a module that has been imported."""
    spec: Any = sys.modules[name].__spec__
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _shipped_registry() -> dict[str, EnvSpec]:
    registry = gymnasium.registry
    current = dict(registry)
    registry.clear()
    try:
        _fresh("gymnasium.envs")
        return dict(registry)
    finally:
        registry.clear()
        registry.update(current)


def registration(spec: EnvSpec) -> tuple[Any, ...]:
    """What a registration says of the task."""
    return spec.entry_point, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers


def has_shipped_registration(spec: EnvSpec) -> bool:
    """True also for an id that Gymnasium does not ship."""
    return are_alike(registration(spec), registration(_shipped_registry().get(spec.id, spec)))


def patched_module(spec: EnvSpec) -> str | None:
    """The module of Gymnasium's that holds this environment, if a method or a constant in it has been replaced."""
    module, _, name = str(spec.entry_point).partition(":")
    if not (module.startswith("gymnasium.envs.") and module in sys.modules):
        return None
    current, shipped = (
        read_contents({name: getattr(one, name)}, [module]) for one in (sys.modules[module], _fresh(module))
    )
    changes = [variable for variable in current.differences(shipped) if not variable.endswith(".metadata")]
    return module if changes else None
