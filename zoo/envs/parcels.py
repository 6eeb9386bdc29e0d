"""A task whose code another process could not import, packed with the variables that the code reads.

A class in a script or a notebook, a lambda and a closure have no name to import. A module of the user's has one, but a
fresh import would lack whatever the script has since set in it. So all of the user's own code travels by value.
"""

import site
import sys
import sysconfig
import time
from contextlib import ExitStack, closing
from functools import cache
from types import ModuleType
from typing import Any

import cloudpickle

from zoo.envs.objects import blaming_environment
from zoo.envs.randomness import seeded_globals
from zoo.envs.task import Task
from zoo.envs.trial import play_trial
from zoo.envs.wrappers.multiagent import ParallelGame

OUR_PACKAGES = ("zoo", "zoo_agents", "zoo_cards", "zoo_cli")
WATCHING_SHARE = 0.05
"""Of the run's time, at most, goes into looking for changes."""


@cache
def _installed_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), sys.base_prefix, site.getusersitepackages(), *site.getsitepackages())


def _is_users(name: str, module: object) -> bool:
    file = vars(module).get("__file__") if type(module) is ModuleType and module.__name__ == name else None
    is_source = isinstance(file, str) and file.endswith(".py") and not file.startswith(_installed_folders())
    return is_source and name.partition(".")[0] not in OUR_PACKAGES


class Parcel:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._modules = [module for name, module in list(sys.modules.items()) if _is_users(name, module)]
        self._next_look = 0.0
        self.data = self._packed()
        """None if it holds something that cannot travel, such as an open file."""

    def _contents(self) -> dict[str, Any]:
        return self.task.recipe() | {"env": self.task.source.by_value()}

    def _packed(self) -> bytes | None:
        with ExitStack() as stack:
            for module in self._modules:
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                return cloudpickle.dumps(self._contents())
            except Exception:  # An object's own `__reduce__` may raise anything.
                return None

    def is_self_contained(self) -> bool:
        """False if making or stepping a copy changes shared variables. A worker would change only its own."""
        if self.data is None:
            return False
        with blaming_environment(), seeded_globals(0), closing(self.task.make()) as env:
            if not isinstance(env, ParallelGame):
                play_trial(env)
        return self._packed() == self.data

    def is_outdated(self) -> bool:
        started = time.monotonic()
        if started < self._next_look:
            return False
        has_changed = self._packed() != self.data
        self._next_look = started + (time.monotonic() - started) / WATCHING_SHARE
        return has_changed
