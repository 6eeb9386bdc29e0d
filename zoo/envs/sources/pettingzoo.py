"""A PettingZoo module, named as `pettingzoo:MODULE`."""

import pkgutil
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from zoo.envs.rendering import call_with_render_mode
from zoo.envs.sources.base import Source, cannot_make
from zoo.errors import UsageError, ZooError, missing_extra, quoted, suggestion

PETTINGZOO = "pettingzoo:"
_LIBRARY_GAMES = re.compile(r"(mpe2|pettingzoo\.[a-z]+)\.[a-z][a-z0-9_]*_v\d+")


def is_library_game(module: str) -> bool:
    """Whether a module is one of those that the extra `pettingzoo` installs."""
    return bool(_LIBRARY_GAMES.fullmatch(module))


def _make(module_name: str, args: dict[str, Any]) -> Any:
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        package = sys.modules.get(module_name.rpartition(".")[0])
        if error.name != module_name or not hasattr(package, "__path__"):
            raise
        games = pkgutil.iter_modules(vars(package)["__path__"], f"pettingzoo:{vars(package)['__name__']}.")
        hint = suggestion(f"pettingzoo:{module_name}", [game.name for game in games if "_v" in game.name])
        raise UsageError(f"There is no PettingZoo environment {quoted(module_name)}.{hint}") from None
    if not hasattr(module, "env") and not hasattr(module, "parallel_env"):
        raise UsageError(f"{module_name} is not a PettingZoo environment: it has no env() or parallel_env().")
    return module.parallel_env(**args) if hasattr(module, "parallel_env") else module.env(**args)


class PettingZooModule(Source):
    is_found_by_name = True

    def __init__(self, module: str, args: Mapping[str, Any]) -> None:
        super().__init__(args)
        self.module = module
        self.reference = PETTINGZOO + module
        self.is_library = is_library_game(module)

    @property
    def definition(self) -> Any:
        module = None if self.is_library else sys.modules.get(self.module)
        return self.reference, getattr(module, "parallel_env", None), getattr(module, "env", None)

    def _create(self, render_mode: str | None) -> Any:
        try:
            return call_with_render_mode(lambda **mode: _make(self.module, {**self.args, **mode}), render_mode, True)
        except ZooError:
            raise
        except Exception as error:
            if isinstance(error, ImportError) and error.name in ("pettingzoo", "mpe2"):
                raise missing_extra(self.name, "pettingzoo") from error
            raise cannot_make(self, error) from error
