"""The few messages of ONNX's protobuf format that a graph needs. Importing the `onnx` package takes 0.6 s."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from zoo.accelerator.runtime import Place

IR_VERSION = 9
OPSET = 20
TYPE_CODES = {"float32": 1, "uint8": 2, "int32": 6, "int64": 7, "bool": 9, "float64": 11}


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    data = bytearray()
    while number > 127:
        data.append(number & 127 | 128)
        number >>= 7
    return bytes([*data, number])


def _message(*fields: tuple[int, Any]) -> bytes:
    """From each field's number and value. A list is a repeated field."""
    parts = []
    for number, values in fields:
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                parts += [_varint(number << 3), _varint(int(value))]
            elif isinstance(value, float):
                parts += [_varint(number << 3 | 5), struct.pack("<f", value)]
            else:
                data = value.encode() if isinstance(value, str) else value
                parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


def _attribute(name: str, value: Any) -> bytes:
    field, kind = {float: (2, 1), int: (3, 2), str: (4, 3), tuple: (8, 7)}[type(value)]
    return _message((1, name), (field, list(value) if isinstance(value, tuple) else value), (20, kind))


def node(operator: str, inputs: Sequence[str], output: str, attributes: Mapping[str, Any]) -> bytes:
    return _message(
        (1, list(inputs)), (2, output), (4, operator), (5, [_attribute(*one) for one in attributes.items()])
    )


def _constant(name: str, array: np.ndarray) -> bytes:
    return _message((1, list(array.shape)), (2, TYPE_CODES[array.dtype.name]), (8, name), (9, array.tobytes()))


def _declaration(name: str, place: Place) -> bytes:
    shape = _message((1, [_message((1, length)) for length in place.shape]))
    tensor_type = _message((1, TYPE_CODES[place.array.dtype.name]), (2, shape))
    return _message((1, name), (2, _message((1, tensor_type))))


def model(
    nodes: Iterable[bytes],
    constants: Mapping[str, np.ndarray],
    inputs: Mapping[str, Place],
    outputs: Mapping[str, Place],
) -> bytes:
    graph = _message(
        (1, list(nodes)),
        (2, "step"),
        (5, [_constant(*one) for one in constants.items()]),
        (11, [_declaration(*one) for one in inputs.items()]),
        (12, [_declaration(*one) for one in outputs.items()]),
    )
    return _message((1, IR_VERSION), (7, graph), (8, _message((2, OPSET))))
