"""`zoo doctor`: what a bug report needs. It works when torch does not, and names neither the user nor the machine."""

import platform
import re
import sys
from importlib import metadata
from typing import Any

import zoo
from zoo.base.machine import hardware, has_display, memory
from zoo.base.text import size_in_bytes
from zoo.errors import first_line
from zoo.models.folder import LIBRARY
from zoo.registry import agent_names
from zoo_cli import options as o
from zoo_cli.output import Report

_FOR_CONTRIBUTORS = ("dev", "docs")
Versions = dict[str, str | None]
"""None for a package that is not installed."""


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _required(package: str, extra: str = "") -> Versions:
    """What a package, or one of its extras, needs on this system. The extras that it asks of those count too."""
    from packaging.requirements import Requirement

    versions: Versions = {}
    for requirement in map(Requirement, metadata.requires(package) or ()):
        marker = requirement.marker
        is_for_extra = bool(marker and re.search(r"\bextra\b", str(marker)))
        if is_for_extra != bool(extra) or (marker and not marker.evaluate({"extra": extra})):
            continue
        versions[requirement.name] = _version(requirement.name)
        for inner in requirement.extras if versions[requirement.name] else ():
            versions |= _required(requirement.name, inner)
    return versions


def _devices() -> list[str]:
    try:
        import torch

        gpus = [f"cuda:{index} ({torch.cuda.get_device_name(index)})" for index in range(torch.cuda.device_count())]
        return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]
    except Exception as error:  # A broken install is what this command is for.
        return [f"unknown, since torch fails with {first_line(error)}"]


def _listed(versions: Versions) -> str:
    return ", ".join(f"{name} {version or 'MISSING'}" for name, version in versions.items())


def doctor(as_json: o.Json = False) -> None:
    """Print the versions, devices, extras and display that a bug report needs."""
    report = Report(as_json)
    extras = [
        name for name in metadata.metadata(LIBRARY).get_all("Provides-Extra", []) if name not in _FOR_CONTRIBUTORS
    ]
    facts: dict[str, Any] = {
        "version": zoo.__version__,
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "system": platform.platform(),
        "hardware": hardware(),
        "memory": memory(),
        "devices": _devices(),
        "display": has_display(),
        "encoding": sys.stdout.encoding,
        "agents": agent_names(),
        "packages": _required(LIBRARY),
        "extras": {name: _required(LIBRARY, name) for name in extras},
    }
    report.json(facts)
    needed_here = {name: versions for name, versions in facts["extras"].items() if versions}
    installed = {name: versions for name, versions in needed_here.items() if all(versions.values())}
    in_words = {
        "memory": size_in_bytes(facts["memory"]),
        "devices": ", ".join(facts["devices"]),
        "display": "yes" if facts["display"] else "none, so `zoo enjoy` records a video instead",
        "agents": ", ".join(facts["agents"]),
        "packages": _listed(facts["packages"]),
        "extras": ", ".join(f"{name} ({_listed(versions)})" for name, versions in installed.items()) or "none",
        "absent extras": ", ".join(name for name in needed_here if name not in installed),
    }
    report.facts(facts | in_words)
