"""What an environment asks to have kept in checkpoints, such as the level of a curriculum. It is data, never code."""

import json
from typing import Any

import numpy as np
import torch

from zoo.envs.backends.batch import GET_STATE
from zoo.errors import UsageError, first_line

_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "dict": dict}


def _tagged(value: Any) -> Any:
    """JSON alone would turn tuples into lists and numbered keys into text."""
    if isinstance(value, np.generic):
        return _tagged(value.item())
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, torch.Tensor):
        return {"tensor": _tagged(value.detach().cpu().numpy())}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": [value.ravel().tolist(), value.dtype.name, value.shape]}
    for name, kind in _CONTAINERS.items():
        if isinstance(value, kind):
            items: Any = value.items() if isinstance(value, dict) else value
            return {name: [_tagged(item) for item in items]}
    raise UsageError(
        f"{GET_STATE} returned a {type(value).__name__}, which a checkpoint cannot hold. "
        "Return numbers, text, arrays and tensors, alone or in lists, tuples, sets and dicts."
    )


def _untagged(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    if name == "tensor":
        return torch.from_numpy(_untagged(content))
    if name == "array":
        numbers, dtype, shape = content
        return np.array(numbers, dtype).reshape(shape)
    return _CONTAINERS[name](map(_untagged, content))


def as_text(states: list[Any]) -> str:
    return json.dumps(_tagged(states))


def from_text(text: str) -> list[Any]:
    try:
        return _untagged(json.loads(text))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"The saved state of the environments is damaged ({first_line(error)}).") from error
