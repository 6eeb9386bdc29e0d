"""Tensors to and from safetensors files. Nothing is pickled, and loading is strict."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from zoo.base.files import Writer
from zoo.errors import Diverged, UsageError, first_line, quoted
from zoo.policy import Tensors


def _storable(tensors: Mapping[str, Tensor]) -> Tensors:
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and not tensor.isfinite().all():
            raise Diverged(f"{name} is no longer finite, so nothing was saved over the last good checkpoint.")
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def tensor_writer(tensors: Mapping[str, Tensor]) -> Writer:
    """Straight to the file: going through bytes would hold them three times over."""
    storable = _storable(tensors)

    def write(path: Path) -> None:
        path.touch()
        usual_mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone.
        try:
            safetensors.torch.save_file(storable, path)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        with suppress(OSError):  # Some file systems have no modes.
            path.chmod(usual_mode)

    return write


def fingerprint(weights: Tensors) -> str:
    """The checksum that these weights have once saved."""
    return hashlib.sha256(safetensors.torch.save(_storable(weights))).hexdigest()


def stored_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """From the header alone."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise UsageError(f"{path} is not a safetensors file ({first_line(error)}).") from error


def require_shapes(expected: Mapping[str, Tensor], stored: Mapping[str, tuple[int, ...]], path: Path) -> None:
    for name in sorted({*expected, *stored}):
        shape = tuple(expected[name].shape) if name in expected else None
        if shape != stored.get(name):
            raise UsageError(
                f"{path} does not match the settings: {quoted(name)} is {quoted(stored.get(name))} in the file, "
                f"and they need {shape}. Settings that shape a network must stay as it was trained with."
            )


def read_tensors(path: Path) -> Tensors:
    """Into memory of their own, so that the file may be replaced afterwards."""
    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except (safetensors.SafetensorError, KeyError, RuntimeError) as error:
        raise UsageError(f"{path} is not a usable safetensors file ({first_line(error)}).") from error
    if not all(tensor.float().isfinite().all() for tensor in tensors.values() if tensor.is_floating_point()):
        raise UsageError(f"{path} holds numbers that are not finite.")
    return tensors
