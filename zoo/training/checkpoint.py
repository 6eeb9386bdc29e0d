"""A run's state on disk: all that resuming needs, as state.json and the tensors that it refers to."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from zoo.base.files import CHECKSUM, paired_tensors, read_json, write_pair
from zoo.errors import UsageError, first_line
from zoo.models.folder import current_config
from zoo.models.tensors import read_tensors, tensor_writer
from zoo.policy import Tensors
from zoo.training.best import frozen_names
from zoo.training.pages import Page, PageWriter, read_page
from zoo.training.run_folder import STATE, STATE_TENSORS, state_files

if TYPE_CHECKING:
    from zoo.agent import AnyAgent

_TENSOR_REFERENCE = "$tensor"
_PAGE_REFERENCE = "$page"


def _split(value: Any, name: str, tensors: Tensors, pages: PageWriter | None = None) -> Any:
    if pages and isinstance(value, Page):
        return {_PAGE_REFERENCE: pages.write(value)}
    if isinstance(value, Tensor):
        tensors[name] = value
        return {_TENSOR_REFERENCE: name}
    if isinstance(value, Mapping):
        return {key: _split(item, f"{name}/{key}", tensors, pages) for key, item in value.items()}
    return value


def _join(value: Any, tensors: Tensors, run: Path | None = None) -> Any:
    if not isinstance(value, dict):
        return value
    if _TENSOR_REFERENCE in value:
        return tensors[value[_TENSOR_REFERENCE]]
    if run and _PAGE_REFERENCE in value:
        return read_page(run, value[_PAGE_REFERENCE])
    return {key: _join(item, tensors, run) for key, item in value.items()}


def _stateful(agent: "AnyAgent") -> dict[str, Any]:
    return {"history": agent.run_state.history, "curve": agent.run_state.curve, **agent.learning_state()}


def snapshot(agent: "AnyAgent") -> dict[str, Any]:
    """All that resuming needs. It includes the best weights, so it does not depend on model/ being as new."""
    run = agent.run_state
    state: dict[str, Any] = {"policy": run.latest_weights or agent.weights(), "best": run.best_weights}
    state["opponents"] = run.opponents
    state["frozen"] = frozen_names(agent.policy)
    if run.ratings.points:
        state["ratings"] = run.ratings.state_dict()
    if run.environments:  # As bytes, because state.json has a limit on its size.
        state["environments"] = torch.frombuffer(bytearray(run.environments.encode()), dtype=torch.uint8)
    return state | {name: part.state_dict() for name, part in _stateful(agent).items()}


def shared_snapshot(agent: "AnyAgent") -> dict[str, Any]:
    """What all of a run's processes have in common, ready to be sent to them."""
    own = agent.own_parts()
    tensors: Tensors = {}
    state = _split({name: part for name, part in snapshot(agent).items() if name not in own}, "state", tensors)
    on_host = {name: tensor.cpu() for name, tensor in tensors.items()}
    return _join(state, on_host) | {"reward_unit": agent.reward_unit}


def _load(agent: "AnyAgent", state: Mapping[str, Any], without: Collection[str] = ()) -> None:
    agent.policy.load_state_dict(state["policy"])
    if "frozen" in state:  # Formats 1 and 2 do not say.
        for name, weight in agent.policy.named_parameters():
            weight.requires_grad_(name not in state["frozen"])
    agent.run_state.frozen = frozen_names(agent.policy)
    agent.run_state.best_weights = state["best"]
    agent.run_state.opponents = state["opponents"]
    if "ratings" in state:
        agent.run_state.ratings.load_state_dict(state["ratings"])
    if "environments" in state:
        agent.run_state.environments = state["environments"].numpy().tobytes().decode()
        agent.run_state.is_environment_restored = False
    for name, part in _stateful(agent).items():
        if name not in without:
            part.load_state_dict(state[name])


def load_snapshot(agent: "AnyAgent", state: Mapping[str, Any]) -> None:
    agent.begin_learning()
    _load(agent, state)


def load_shared(agent: "AnyAgent", state: Mapping[str, Any]) -> None:
    _load(agent, state, without=agent.own_parts())
    agent.reward_unit = state["reward_unit"]


def save_state(agent: "AnyAgent", run: Path) -> None:
    """Each process writes files of its own, so it can save when the others are gone."""
    tensors: Tensors = {}
    pages = PageWriter(run, agent.team.rank)
    document = {
        **agent.describe(),
        "backend": agent.setup.backend,
        "device": agent.setup.device,
        "processes": agent.team.size,
        "origin": agent.origin,
        "state": _split(snapshot(agent), "state", tensors, pages),
    }
    json_path, tensors_path = state_files(run, agent.team.rank)
    agent.run_state.saved_checksum = write_pair(json_path, document, tensors_path, tensor_writer(tensors))
    pages.remove_old()


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise UsageError(f"{path} is damaged ({first_line(error)}).") from error


def restore_state(agent: "AnyAgent", document: dict[str, Any], run: Path) -> None:
    tensors = read_tensors(paired_tensors(document, run / STATE_TENSORS))
    agent.begin_learning()  # Outside the block below, because its refusals are no sign of damage.
    with _as_damage(run / STATE):
        load_snapshot(agent, _join(document["state"], tensors, run))
        agent.origin = document["origin"]
    agent.run_state.saved_checksum = document[CHECKSUM]
    agent.run_state.lacks_rank_zero_state = not (run / STATE).exists()
    if not agent.team.is_rank_zero and not agent.run_state.lacks_rank_zero_state:
        del tensors  # They may hold rank 0's whole replay buffer.
        _restore_own_parts(agent, run)


def _restore_own_parts(agent: "AnyAgent", run: Path) -> None:
    """A process that the run did not have before keeps its copy of rank 0's."""
    json_path, tensors_path = state_files(run, agent.team.rank)
    if agent.own_parts() and json_path.exists():
        document = current_config(read_json(json_path), json_path)
        tensors = read_tensors(paired_tensors(document, tensors_path))
        with _as_damage(json_path):
            for name, part in agent.own_parts().items():
                part.load_state_dict(_join(document["state"][name], tensors, run))
