"""Runs a step that is written in torch as one call into ONNX Runtime. Only `graph` and `runtime` work without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo.accelerator.recording import plain
    from zoo.accelerator.step import accelerated

__all__ = ["accelerated", "plain"]
_HOMES = {"accelerated": "step", "plain": "recording"}


def __getattr__(name: str) -> Any:
    """Looked up on first use, since a worker that runs a snapshot must not import torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'zoo.accelerator' has no attribute {name!r}")
    return getattr(import_module(f"zoo.accelerator.{_HOMES[name]}"), name)
