"""Environment ids: their full form, and what to tell a user whose id does not work."""

import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from zoo.envs.rendering import choose_opengl
from zoo.envs.sources import variants
from zoo.errors import UsageError, first_line, import_extra, missing_extra, quoted, suggestion

PETTINGZOO = "pettingzoo:"


def canonical_id(given: str) -> str:
    """The id with its version. Imports the module of a `module:Name-v0` id."""
    if given.startswith(PETTINGZOO):
        return given
    module, _, name = given.rpartition(":")
    variants.register()
    if name.startswith("ALE/"):
        import_extra("ale_py", "atari", name)
    if name.startswith("dm_control/"):
        choose_opengl()
        with warnings.catch_warnings(action="ignore"):  # GLFW warns of a missing display, drawn or not.
            for package in ("dm_control", "shimmy"):
                import_extra(package, "dm-control", name)
    if module:
        try:
            import_module(module)
        except (ImportError, ValueError, TypeError) as error:
            raise UsageError(f"Cannot import {quoted(module)} for {quoted(given)} ({first_line(error)}).") from error
    try:
        namespace, stem, version = parse_env_id(name)
    except gymnasium.error.Error:
        hint = " To train from pictures, add --pixels and perhaps --set distractor=video." * ("+" in given)
        raise UsageError(f"{quoted(given)} is not an environment id; they look like LunarLander-v3.{hint}") from None
    highest = find_highest_version(namespace, stem)
    newest = get_env_id(namespace, stem, highest)
    if version is None:
        name = newest
    if name not in gymnasium.registry:
        hint = f" Use {newest}." if highest is not None else suggestion(name, gymnasium.registry)
        raise UsageError(
            f"There is no environment {quoted(name)}.{hint or ' For one of your own, write MODULE:Name-v0.'}"
        )
    return f"{module}:{name}" if module else name


def explain_failure(env_id: str, args: Mapping[str, Any], error: Exception) -> UsageError:
    """Why a registered environment could not be made."""
    spec = gymnasium.registry.get(env_id)
    if isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled):
        if env_id.startswith(PETTINGZOO):
            if getattr(error, "name", None) in ("pettingzoo", "mpe2"):
                return missing_extra(env_id, "pettingzoo")
        elif spec and spec.version != (highest := find_highest_version(spec.namespace, spec.name)):
            return UsageError(f"{env_id} cannot be made here. Use {get_env_id(spec.namespace, spec.name, highest)}.")
        elif spec and "mujoco" in str(spec.entry_point):
            return missing_extra(env_id, "mujoco")
    cause = first_line(error).partition(" was raised from the environment creator")[0]
    return UsageError(f"Cannot make {env_id} ({cause}).{' Check its arguments.' if args else ''}")
