"""Arguments and results as their tensors, and the structure around those."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from zoo.accelerator.recording import Unsupported

_FIXED = (type(None), bool, int, str)


def flatten(tree: Any, leaves: list[Any]) -> Any:
    """Add its tensors and floats to `leaves`, and give all else about it as something that can be hashed."""
    kind = type(tree)
    if kind in _FIXED:
        return None, tree
    if isinstance(tree, Tensor):
        if not tree.is_cpu:
            raise Unsupported("it does not run on the CPU")
        leaves.append(tree)
        return Tensor, tree.shape, tree.dtype
    if isinstance(tree, float):
        leaves.append(tree)
        return (float,)
    if kind is dict:
        return dict, tuple(tree), *[flatten(item, leaves) for item in tree.values()]
    if isinstance(tree, tuple | list):
        return kind, None, *[flatten(item, leaves) for item in tree]
    if dataclasses.is_dataclass(tree):
        return kind, tuple(vars(tree)), *[flatten(item, leaves) for item in vars(tree).values()]
    raise Unsupported(f"it takes or gives a {kind.__name__}")


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    kind = structure[0]
    if kind is None:
        return structure[1]
    if kind is Tensor or kind is float:
        return next(leaves)
    items = [unflatten(item, leaves) for item in structure[2:]]
    if structure[1] is None:
        return kind(items) if kind in (tuple, list) else kind(*items)
    named = dict(zip(structure[1], items, strict=True))
    return named if kind is dict else kind(**named)
