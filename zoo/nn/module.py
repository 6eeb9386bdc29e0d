"""A torch module whose parts are quick to reach."""

from typing import Any

from torch import nn


class Module(nn.Module):
    """nn.Module finds its children and tensors in a Python fallback, which takes a fifth of a small network's
    time to act. This one keeps what it finds as an ordinary attribute.
    """

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = super().__getattr__(name)
        return found

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        for name in (*self._buffers, *self._parameters):  # Moving to another device replaces tensors.
            vars(self).pop(name, None)
        return super()._apply(fn, recurse)
