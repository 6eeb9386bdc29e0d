"""Keeping the `info` of each step, for learning that needs more than the back ends pass on."""

import json
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

LARGEST_VALUE = 256
"""Elements or characters. A larger one, such as a picture, is left out."""


class KeepInfos(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It keeps nothing until `take_infos` is first called."""

    _kept: list[bytes] | None = None

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        if self._kept is not None:
            self._kept.append(json.dumps(_plain(info or {})).encode())
        return *outcome, info

    def take_infos(self) -> list[bytes]:
        """Those of the steps since the last call, for `decode_info`."""
        kept, self._kept = self._kept or [], []
        return kept


def _plain(info: Mapping[Any, Any]) -> dict[str, Any]:
    """The entries that JSON can hold."""
    plain: dict[str, Any] = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            plain[str(key)] = _plain(value)
        elif value is None or (isinstance(value, str) and len(value) <= LARGEST_VALUE):
            plain[str(key)] = value
        elif (numbers := _numbers(value)) is not None:
            plain[str(key)] = numbers
    return plain


def _numbers(value: Any) -> Any:
    try:
        array = np.asarray(value)
    except ValueError:  # A ragged list.
        return None
    return array.tolist() if array.dtype.kind in "biuf" and array.size <= LARGEST_VALUE else None


def decode_info(text: bytes) -> dict[str, Any]:
    """Lists come back as arrays."""

    def with_arrays(info: dict[str, Any]) -> dict[str, Any]:
        return {key: np.array(value) if isinstance(value, list) else value for key, value in info.items()}

    return json.loads(text, object_hook=with_arrays)
