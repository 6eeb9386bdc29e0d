"""A graph that is cut into segments, between which torch may run. Values pass from one to the next in arrays."""

from typing import Any

import numpy as np

from zoo.accelerator import onnx_format
from zoo.accelerator.runtime import Place, Segment
from zoo.accelerator.shapes import rewritten
from zoo.accelerator.values import Value, Values


class Graph(Values):
    def __init__(self) -> None:
        super().__init__()
        self._exported: dict[Value, np.ndarray] = {}

    def export(self, value: Value) -> np.ndarray:
        """The array that will hold a value once its segment has run."""
        if value.array is not None:
            source = value
            value = self._add(("copy", source), source.shape, source.dtype, "Identity", inputs=[source])
            value.segment = source.segment if source.operator == "Input" else value.segment
        return self._exported.setdefault(value, np.zeros(value.shape, value.dtype))

    def export_to_read(self, value: Value) -> np.ndarray:
        """The same, but flat, and perhaps a part of another value's array."""
        if value.operator == "Reshape" and value.inputs[0].array is None:
            return self.export_to_read(value.inputs[0])
        if value.ndim == 1 and (cut := value.as_slice()):
            source, _, start = cut
            return self.export_to_read(source)[start : start + value.size]
        return self.export(value).reshape(-1)

    def segments(self, threads: int) -> list[Segment | None]:
        """None for one that computes nothing that is needed."""
        return [self._segment(index, threads) for index in reversed(range(self.segment + 1))][::-1]

    def _segment(self, index: int, threads: int) -> Segment | None:
        """Later ones must have been made, since they export what they need from this one."""
        exported = {value: array for value, array in self._exported.items() if value.segment == index}
        own = Values()
        computed: dict[Value, Value] = {}
        for value in self.needed_for(exported, index):
            if value.operator == "Constant" and value.array is not None:
                computed[value] = own.constant(value.array)
            elif value.segment < index:
                computed[value] = own.input(self.export(value))
            elif value.array is not None:
                computed[value] = own.input(value.array, value.offset, value.shape)
            else:
                computed[value] = rewritten(value, [computed[operand] for operand in value.inputs], own)

        outputs: dict[Value, np.ndarray] = {}
        for value, array in exported.items():
            result = computed[value]
            while result.array is not None or result in outputs:  # Each output needs a node of its own.
                result = result.apply("Identity")
            outputs[result] = array
        return _as_segment(own.needed_for(outputs), outputs, threads) if outputs else None


def _as_segment(values: list[Value], outputs: dict[Value, np.ndarray], threads: int) -> Segment:
    inputs: dict[str, Any] = {}
    constants = []
    nodes = []
    for value in values:
        if value.array is None:
            names = [operand.name for operand in value.inputs]
            nodes.append(onnx_format.node(value.operator, names, value.name, value.attributes))
        elif value.operator == "Input":
            inputs[value.name] = Place(value.array, value.offset, value.shape)
        else:
            constants.append(onnx_format.constant(value.name, value.array))
    places = {value.name: Place(array, 0, value.shape) for value, array in outputs.items()}
    return Segment(onnx_format.model(nodes, constants, inputs, places), inputs, places, threads)
