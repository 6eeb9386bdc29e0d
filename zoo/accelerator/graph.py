"""A graph that is cut into segments, between which torch may run. Values pass from one to the next in arrays."""

import numpy as np

from zoo.accelerator import onnx_format
from zoo.accelerator.branches import stages
from zoo.accelerator.runtime import Place, Segment, SideBySide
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
        if value.ndim == 1 and (cut := value.as_slice()) and cut[0].array is None:
            source, _, start = cut
            return self.export_to_read(source)[start : start + value.size]
        return self.export(value).reshape(-1)

    def steps(self, threads: int) -> list[list[Segment | SideBySide]]:
        """For each segment, what computes all that is needed of it."""
        return [self._steps(index, threads) for index in reversed(range(self.segment + 1))][::-1]

    def _steps(self, index: int, threads: int) -> list[Segment | SideBySide]:
        """Later ones must have been made, since they export what they need from this one."""
        exported = {value: array for value, array in self._exported.items() if value.segment == index}
        own = Values()
        computed: dict[Value, Value] = {}
        for value in self.needed_for(exported, index):
            if value.operator == "Constant" and value.array is not None:
                computed[value] = own.constant(value.array)
            elif value.segment < index:
                computed[value] = own.input(self.export_to_read(value), 0, value.shape)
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
        return _as_steps(own, outputs, threads)


def _as_steps(values: Values, arrays: dict[Value, np.ndarray], threads: int) -> list[Segment | SideBySide]:
    """`arrays` hold the outputs. Whatever passes between branches is added to them."""
    nodes = [value for value in values.needed_for(arrays) if value.array is None]
    steps: list[Segment | SideBySide] = []
    for stage in reversed(stages(nodes)):
        own_threads = max(1, threads // len(stage))
        segments = [_as_segment(nodes, set(branch), arrays, own_threads) for branch in stage if arrays.keys() & branch]
        steps += [SideBySide(*segments)] if len(segments) == 2 else segments
    return steps[::-1]


def _is_free(node: Value) -> bool:
    """ONNX Runtime folds these into whatever reads them, so each branch gets its own."""
    is_flipped = node.operator == "Transpose" and node.attributes["perm"][:-2] == tuple(range(node.ndim - 2))
    return node.operator == "Reshape" or is_flipped


def _as_segment(nodes: list[Value], branch: set[Value], arrays: dict[Value, np.ndarray], threads: int) -> Segment:
    outputs = {node.name: Place(arrays[node], 0, node.shape) for node in nodes if node in branch and node in arrays}
    needed = branch & arrays.keys()
    inputs = {}
    constants = {}
    written = []
    for node in filter(needed.__contains__, reversed(nodes)):
        if node not in branch and not _is_free(node):
            inputs[node.name] = Place(arrays.setdefault(node, np.zeros(node.shape, node.dtype)), 0, node.shape)
            continue
        needed.update(node.inputs)
        names = [operand.name for operand in node.inputs]
        written.append(onnx_format.node(node.operator, names, node.name, node.attributes))
        for operand in node.inputs:
            if operand.array is not None and operand.operator == "Input":
                inputs[operand.name] = Place(operand.array, operand.offset, operand.shape)
            elif operand.array is not None:
                constants[operand.name] = operand.array
    return Segment(onnx_format.model(written[::-1], constants, inputs, outputs), inputs, outputs, threads)
