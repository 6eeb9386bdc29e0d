"""A GPU that is not there. Its tensors live on the CPU, and it refuses what a real device would.

It calls itself MPS, the strictest device that users have. It cannot see into a backward pass, nor judge speed.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("mps", 0)
MISSING = {"pdist"}
READS = {"item", "tolist", "nonzero", "equal", "unique", "__bool__", "__int__", "__float__", "__index__"}
"""Calls that wait for the device."""
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as"}


class Generator(torch.Generator):
    """Stands for `torch.Generator`, which no mode can intercept."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_pretended = torch.device(device).type == DEVICE.type


def _require_own_generator(name, kwargs):
    if (generator := kwargs.get("generator")) is not None and not getattr(generator, "is_pretended", False):
        raise RuntimeError(f"{name} was given the CPU's generator.")


def is_on_device(tensor):
    """The mark is on the storage, so views and parameters share it."""
    return getattr(tensor.untyped_storage(), "is_pretended", False)


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _marked(result):
    for tensor in _tensors(result):
        if tensor.dtype == torch.float64:
            raise TypeError("The device has no float64.")
        tensor.untyped_storage().is_pretended = True
    return result


class PretendDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.reads = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        tensors = _tensors((args, kwargs))
        if name in ("to", "cpu", "type_as"):
            return self._move(name, *args, **kwargs)
        if kwargs.get("device") is not None and name != "_parse_to":
            return self._create(function, args, kwargs)
        if not any(map(is_on_device, tensors)):
            return function(*args, **kwargs)

        if function == Tensor.device.__get__:
            return DEVICE
        if function == Tensor.is_cpu.__get__:
            return False
        self._check(name, args, kwargs, tensors)
        self.reads += name in READS or self._selects_by_mask(name, args)
        result = function(*args, **kwargs)
        if name in MAY_MIX and not is_on_device(args[0]):
            self.reads += name == "copy_"
            return result
        return _marked(result)

    def _check(self, name, args, kwargs, tensors):
        if name in MISSING:
            raise NotImplementedError(f"The device has no {name}.")
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the device cannot become an array. Call cpu() first.")
        _require_own_generator(name, kwargs)
        if name in ("__getitem__", "__setitem__"):  # Indices may stay on the CPU, and a slice is assigned by a copy.
            is_copy = name == "__setitem__" and not _tensors(args[1])
            tensors = [] if is_copy else [args[0], *_tensors(args[2:])]
        on_cpu = [tensor for tensor in tensors if not is_on_device(tensor)]
        changes_cpu_scalar = name.endswith("_") and name[-2] != "_" and on_cpu and on_cpu[0] is args[0]
        if name not in MAY_MIX and (changes_cpu_scalar or any(tensor.ndim for tensor in on_cpu)):
            raise RuntimeError(f"{name} was given tensors on two devices.")

    def _selects_by_mask(self, name, args):
        masks = [index for index in _tensors(args[1:2]) if index.dtype == torch.bool and is_on_device(index)]
        return name == "__getitem__" and bool(masks)

    def _place(self, tensor, on_device):
        if on_device == is_on_device(tensor):
            return tensor
        self.reads += not on_device
        return _marked(tensor.clone()) if on_device else tensor.clone()

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name == "cpu":
            return self._place(tensor, False)
        if args and isinstance(args[0], Tensor):
            on_device, dtype = is_on_device(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            if device and device.type == "meta":
                return tensor.to(device)
            on_device = device.type == DEVICE.type if device else is_on_device(tensor)
        # As on MPS, a tensor is converted on the device, where there is one.
        converted = tensor.to(dtype or tensor.dtype, copy=copy)
        return self._place(_marked(converted) if is_on_device(tensor) else converted, on_device)

    def _create(self, function, args, kwargs):
        on_device = torch.device(kwargs["device"]).type == DEVICE.type
        if not on_device:
            return self._place(function(*args, **kwargs), False)
        _require_own_generator(function.__name__, kwargs)
        return self._place(function(*args, **kwargs | {"device": "cpu"}), True)
