"""Importing EnvPool registers its seventeen families of simulators, and loads matplotlib for one of them.

That takes over a second. A process in which nobody else can want EnvPool registers only the two that we use.
EnvPool has no way to ask for that, so an empty module takes the place of `envpool.entry`. This relies on the layout of
version 1.2, which the extra `fast` keeps to.
"""

import sys
from importlib import import_module
from types import ModuleType

from zoo.errors import import_extra

FAMILIES = ("box2d", "classic_control")
_REGISTERS_ALL = "envpool.entry"

is_ours_alone = False
"""The `zoo` command sets it. A user's own program may go on to use any family."""


def import_envpool(is_compared_id: bool) -> ModuleType:
    """The ids that have been compared with Gymnasium's are all in FAMILIES. One that the user insists on may not be."""
    if is_ours_alone and is_compared_id:
        sys.modules.setdefault(_REGISTERS_ALL, ModuleType(_REGISTERS_ALL))
    envpool = import_extra("envpool", "fast", "The envpool back end")
    for family in FAMILIES:
        import_module(f"envpool.{family}.registration")
    return envpool
