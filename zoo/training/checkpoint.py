"""A run's state on disk: all that resuming needs, as state.json and the tensors that it refers to."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from zoo.base.files import paired_tensors, write_pair
from zoo.errors import UsageError, first_line
from zoo.models.tensors import read_tensors, tensor_writer
from zoo.policy import Tensors
from zoo.training.run_folder import STATE, STATE_TENSORS
from zoo.training.trainable import Trainable

_TENSOR_REFERENCE = "$tensor"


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


def _stateful(agent: Trainable[Any, Any]) -> dict[str, Any]:
    return {"history": agent.run_state.history, "curve": agent.run_state.curve, **agent.learning_state()}


def snapshot(agent: Trainable[Any, Any]) -> dict[str, Any]:
    """All that resuming needs. It includes the best weights, so it does not depend on model/ being as new."""
    run = agent.run_state
    state = {"policy": run.latest_weights or agent.weights(), "best": run.best_weights, "opponents": run.opponents}
    return state | {name: part.state_dict() for name, part in _stateful(agent).items()}


def load_snapshot(agent: Trainable[Any, Any], state: Mapping[str, Any]) -> None:
    agent.begin_learning()
    agent.policy.load_state_dict(state["policy"])
    agent.run_state.best_weights = state["best"]
    agent.run_state.opponents = state["opponents"]
    for name, part in _stateful(agent).items():
        part.load_state_dict(state[name])


def save_state(agent: Trainable[Any, Any], run: Path) -> None:
    tensors: Tensors = {}
    document = {
        **agent.describe(),
        "backend": agent.setup.backend,
        "device": agent.setup.device,
        "processes": agent.team.size,
        "origin": agent.origin,
        "state": _split(snapshot(agent), "state", tensors),
    }
    write_pair(run / STATE, document, run / STATE_TENSORS, tensor_writer(tensors))


def restore_state(agent: Trainable[Any, Any], document: dict[str, Any], run: Path) -> None:
    tensors = read_tensors(paired_tensors(document, run / STATE_TENSORS))
    agent.begin_learning()  # Outside the block below, because its refusals are no sign of damage.
    try:
        load_snapshot(agent, _join(document["state"], tensors))
        agent.origin = document["origin"]
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{run / STATE} is damaged ({first_line(error)}).") from error
