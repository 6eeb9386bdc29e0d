"""Gymnasium's spaces as JSON, and back."""

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Sequence, Space, Tuple

from zoo.errors import quoted
from zoo.spaces.sentences import Sentence, is_sentence_space

LONGEST_LIST = 4096
"""More bounds than this are packed. As text, each takes some twenty bytes."""
MAX_AXES = 16


def _stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype.newbyteorder("<")


def _pack(values: np.ndarray) -> str:
    """Every number's first byte, then every second one and so on, because those of neighbours are alike."""
    planes = values.astype(_stored_type(values.dtype)).view(np.uint8).reshape(len(values), -1).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()


def _unpack(text: str, dtype: np.dtype[Any], count: int) -> np.ndarray:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), count * dtype.itemsize)
    except zlib.error as error:
        raise ValueError("bad packed bounds") from error
    planes = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, count)
    return planes.T.copy().view(_stored_type(dtype)).ravel()


def _bounds(array: np.ndarray) -> Any:
    values = array.ravel()[:1] if array.size and (array == array.flat[0]).all() else array.ravel()
    if len(values) > LONGEST_LIST:
        return {"packed": _pack(values)}
    return [value if math.isfinite(value) else str(value) for value in values.tolist()]


def space_to_json(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": [[key, space_to_json(child)] for key, child in space.spaces.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(child) for child in space.spaces]}
    if isinstance(space, Sequence):
        return {"type": "Sequence", "item": space_to_json(space.feature_space), "stack": space.stack}
    if isinstance(space, Graph):
        edge = None if space.edge_space is None else space_to_json(space.edge_space)
        return {"type": "Graph", "node": space_to_json(space.node_space), "edge": edge}
    if is_sentence_space(space):
        return {"type": "Sentence"}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    array = {"shape": [int(side) for side in space.shape or ()], "dtype": str(space.dtype)}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", **array, "nvec": _bounds(space.nvec), "start": _bounds(space.start)}
    if isinstance(space, Box):
        return {"type": "Box", **array, "low": _bounds(space.low), "high": _bounds(space.high)}
    return {"type": "MultiBinary", **array}


def space_from_json(data: Mapping[str, Any], allowance: list[int]) -> Space[Any]:
    """`allowance` holds how many more elements may be allocated, so that a hostile file cannot exhaust memory."""
    kind = data["type"]
    if kind == "Dict":
        return Dict([(key, space_from_json(child, allowance)) for key, child in data["spaces"]])
    if kind == "Tuple":
        return Tuple([space_from_json(child, allowance) for child in data["spaces"]])
    if kind == "Sequence":
        return Sequence(space_from_json(data["item"], allowance), stack=bool(data["stack"]))
    if kind == "Graph":
        parts: list[Any] = [data[name] and space_from_json(data[name], allowance) for name in ("node", "edge")]
        return Graph(*parts)
    if kind == "Sentence":
        return Sentence()
    if kind == "Discrete":
        return Discrete(data["n"], start=data["start"])
    shape = tuple(data["shape"])
    dtype = np.dtype(str(data["dtype"]))
    if len(shape) > MAX_AXES or not all(type(side) is int and side >= 0 for side in shape) or dtype.kind not in "biuf":
        raise ValueError(f"bad shape or type {quoted(shape)}")
    allowance[0] -= math.prod(side or 1 for side in shape)
    if allowance[0] < 0:
        raise ValueError("the spaces are too large")

    def array(name: str) -> np.ndarray:
        count = math.prod(shape)
        values = _unpack(data[name]["packed"], dtype, count) if isinstance(data[name], dict) else data[name]
        return np.broadcast_to(np.array(values, dtype), count).reshape(shape).copy()

    if kind == "Box":
        return Box(array("low"), array("high"), dtype=dtype.type)
    if kind == "MultiDiscrete":
        return MultiDiscrete(array("nvec"), dtype=dtype.type, start=array("start"))
    if kind == "MultiBinary":
        return MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise ValueError(f"unknown space {quoted(kind)}")
