"""Writing and reading the tensors of models and runs. Nothing is pickled, and loading is strict."""

import hashlib
import platform
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import safetensors
import safetensors.torch
import torch
from torch import Tensor

import zoo
from zoo.base.files import CHECKSUM, Writer, paired_tensors, write_json, write_pair
from zoo.errors import Diverged, UsageError, first_line, quoted
from zoo.models.folder import (
    CARD,
    CONFIG,
    CURVE,
    FORMAT_VERSION,
    LIBRARY,
    REPLAY,
    RESULTS,
    SCORE_KEYS,
    WEIGHTS,
    config_to_replace,
    is_generated_card,
)
from zoo.policy import Tensors
from zoo.training.run_folder import STATE, STATE_TENSORS

if TYPE_CHECKING:
    from zoo.agent import Agent

_TENSOR_REFERENCE = "$tensor"


def _storable(tensors: Mapping[str, Tensor]) -> Tensors:
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and not tensor.isfinite().all():
            raise Diverged(f"{name} is no longer finite, so nothing was saved over the last good checkpoint.")
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def _writer(tensors: Mapping[str, Tensor]) -> Writer:
    """Straight to the file: going through bytes would hold a replay buffer three times over."""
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


def describe(agent: "Agent[Any, Any]") -> dict[str, Any]:
    """The contents of config.json, but for the checksum."""
    versions = {LIBRARY: zoo.__version__, "torch": str(torch.__version__), "gymnasium": gymnasium.__version__}
    return {
        "library": LIBRARY,
        "format_version": FORMAT_VERSION,
        "agent": agent.name,
        **agent.setup.environment,
        "spaces": agent.spaces.to_json(),
        "settings": agent.settings.to_json(),
        "seed": agent.seed,
        "custom_parts": sorted(agent.parts),
        "versions": {**versions, "python": platform.python_version()},
    }


def save_model(agent: "Agent[Any, Any]", folder: Path, weights: Tensors) -> Path:
    previous = config_to_replace(folder, (CONFIG, WEIGHTS, RESULTS))
    digest = write_pair(folder / CONFIG, describe(agent), folder / WEIGHTS, _writer(weights))
    is_scored = agent.results.get(CHECKSUM) == digest
    results = {key: value for key, value in agent.results.items() if is_scored or key not in SCORE_KEYS}
    write_json(
        folder / RESULTS, results | {"agent": agent.name, "env": agent.setup.environment["env"], CHECKSUM: digest}
    )
    if previous and previous.get(CHECKSUM) != digest and is_generated_card(folder / CARD):
        for name in (CARD, CURVE, REPLAY):  # They show the model that was here before.
            (folder / name).unlink(missing_ok=True)
    return folder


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


def _split(value: Any, name: str, tensors: Tensors) -> Any:
    if isinstance(value, Tensor):
        tensors[name] = value
        return {_TENSOR_REFERENCE: name}
    if isinstance(value, Mapping):
        return {key: _split(item, f"{name}/{key}", tensors) for key, item in value.items()}
    return value


def _join(value: Any, tensors: Tensors) -> Any:
    if not isinstance(value, dict):
        return value
    if _TENSOR_REFERENCE in value:
        return tensors[value[_TENSOR_REFERENCE]]
    return {key: _join(item, tensors) for key, item in value.items()}


def _stateful(agent: "Agent[Any, Any]") -> dict[str, Any]:
    return {"history": agent.history, "curve": agent.curve, **agent.learning_state()}


def learning_state(agent: "Agent[Any, Any]") -> dict[str, Any]:
    """All that resuming needs. It includes the best weights, so it does not depend on model/ being as new."""
    state = {
        "policy": agent.latest_weights or agent.weights(),
        "best": agent.best_weights,
        "opponents": agent.opponents,
    }
    return state | {name: part.state_dict() for name, part in _stateful(agent).items()}


def take_learning_state(agent: "Agent[Any, Any]", state: Mapping[str, Any]) -> None:
    agent.begin_learning()
    agent.policy.load_state_dict(state["policy"])
    agent.best_weights, agent.opponents = state["best"], state["opponents"]
    for name, part in _stateful(agent).items():
        part.load_state_dict(state[name])


def save_state(agent: "Agent[Any, Any]", run: Path) -> None:
    tensors: Tensors = {}
    document = {
        **describe(agent),
        "backend": agent.setup.backend,
        "device": agent.setup.device,
        "processes": agent.team.size,
        "origin": agent.origin,
        "state": _split(learning_state(agent), "state", tensors),
    }
    write_pair(run / STATE, document, run / STATE_TENSORS, _writer(tensors))


def restore_state(agent: "Agent[Any, Any]", document: dict[str, Any], run: Path) -> None:
    tensors = read_tensors(paired_tensors(document, run / STATE_TENSORS))
    agent.begin_learning()  # Outside the block below, because its refusals are no sign of damage.
    try:
        take_learning_state(agent, _join(document["state"], tensors))
        agent.origin = document["origin"]
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{run / STATE} is damaged ({first_line(error)}).") from error
