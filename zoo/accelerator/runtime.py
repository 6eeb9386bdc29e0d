"""Running a graph in ONNX Runtime, on arrays that stay in place. Nothing here imports torch."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from zoo.base.machine import threads

Arrays = dict[str, np.ndarray]


def onnx_runtime() -> Any:
    """The library, without its telemetry, which would keep an id of the machine and report to its maker."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # For builds that do not read the variable.
    return onnxruntime


@lru_cache(maxsize=32)
def _session(model: bytes, thread_count: int) -> Any:
    onnxruntime = onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.enable_mem_reuse = False  # Its plan for reuse is slower than the one that a first run gives.
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or its threads would hold the cores.
    # Finding a faster layout for each convolution pays only if the weights are constants, and ours are inputs.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Place(NamedTuple):
    """A stretch of an array, read in some shape. Unlike a view, it is still a part of that array once pickled."""

    array: np.ndarray
    offset: int
    shape: tuple[int, ...]


@dataclass(eq=False)
class Segment:
    """A part of a step that ONNX Runtime runs in one call. A pickled one has copies of the arrays."""

    model: bytes
    inputs: dict[str, Place]
    outputs: dict[str, Place]
    threads: int = 1

    @cached_property
    def bound(self) -> tuple[Any, Any]:
        session = _session(self.model, self.threads)
        binding = session.io_binding()
        for bind, places in ((binding.bind_input, self.inputs), (binding.bind_output, self.outputs)):
            for name, (array, offset, shape) in places.items():
                bind(name, "cpu", 0, array.dtype.type, shape, array.ctypes.data + offset * array.itemsize)
        return session, binding

    def __call__(self) -> None:
        session, binding = self.bound
        session.run_with_iobinding(binding)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "bound"}


@cache
def _second_thread(process: int) -> ThreadPoolExecutor:
    """A forked process needs one of its own."""
    return ThreadPoolExecutor(1, "zoo-accelerator")


class SideBySide:
    """Two segments that do not depend on each other. ONNX Runtime frees Python's lock while it runs one."""

    def __init__(self, longer: Segment, shorter: Segment) -> None:
        self.longer = longer
        self.shorter = shorter
        self.has_second_core = threads() > 1

    def __call__(self) -> None:
        if not self.has_second_core:
            self.longer()
            self.shorter()
            return
        other = _second_thread(os.getpid()).submit(self.shorter)
        try:
            self.longer()
        finally:
            other.result()


@dataclass(eq=False)
class Snapshot:
    """A function of NumPy arrays. Once pickled, it keeps the weights as they were."""

    segment: Segment
    arguments: Arrays
    """The flat arrays among the segment's inputs that take the function's, by name."""
    results: Any
    """As the function gives them, with arrays for tensors."""

    def __call__(self, arguments: Mapping[str, np.ndarray]) -> Any:
        """An argument that is left out stays as it was. The next call overwrites the results."""
        for name in self.arguments.keys() & arguments.keys():
            self.arguments[name][:] = arguments[name].ravel()
        self.segment()
        return self.results
