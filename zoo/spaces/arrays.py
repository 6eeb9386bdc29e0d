"""Numbers in the forms that users give them, such as lists, tensors and pandas tables, as NumPy arrays."""

import copy
from collections import deque
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np


def as_array(value: Any) -> np.ndarray:
    """It may share the value's memory. Whether there were only numbers in it, `holds_numbers` says."""
    if hasattr(value, "detach"):  # A tensor, which may need gradients or be on a GPU. NumPy has no bfloat16.
        is_16_bit_float = value.is_floating_point() and value.element_size() == 2
        return (value.float() if is_16_bit_float else value).detach().cpu().numpy()
    try:
        array = np.asarray(value)
        if array.dtype == object:  # As a row is, of a table whose columns have several types.
            array = np.array(array.tolist())
        if array.dtype == object and all(isinstance(item, Number | np.bool_) for item in array.flat):
            array = array.astype(np.float64)  # NumPy has no type for a Decimal or a Fraction.
    except (TypeError, ValueError, RuntimeError):
        return np.asarray(None)
    return array


def holds_numbers(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf"


def as_rows(batch: Any) -> Any:
    """A batch that is indexed by position. A pandas table goes by its labels, and iterates over its columns' names."""
    if not hasattr(batch, "to_numpy"):
        return batch
    array = as_array(batch)
    return array if holds_numbers(array) else batch.to_numpy().tolist()


def copied(value: Any) -> Any:
    """Copies arrays and their containers. Another object, such as a simulator's handle, may be impossible to copy."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: copied(item) for key, item in value.items()}
    if type(value) in (list, tuple, set, deque):
        return type(value)(map(copied, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):  # A named tuple.
        return value._make(map(copied, value))
    if not hasattr(value, "__array__"):
        return value
    return value.detach().clone() if hasattr(value, "detach") else copy.copy(value)
