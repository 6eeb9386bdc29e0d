"""A task as bytes, for a worker process.

A class in a script or a notebook, a lambda and a closure have no name that a worker could import, so they travel by
value. The user's modules then do too, with whatever the script has set in them.
"""

import sys
from contextlib import ExitStack

import cloudpickle

from zoo.base.digest import is_users_module
from zoo.envs.task import Task


def pickled(task: Task) -> bytes | None:
    """Its recipe, or None if it holds something that cannot travel, such as an open file."""
    if task.is_text:
        return cloudpickle.dumps(task.recipe())
    by_value = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if is_users_module(name) and module.__name__ == name and name not in by_value:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(task.recipe() | {"env": task.source.by_value()})
        except Exception:  # An object's own `__reduce__` may raise anything.
            return None
