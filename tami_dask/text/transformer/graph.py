"""Write an ONNX graph. The few messages of onnx.proto that it takes are not worth a dependency."""

import struct

import numpy as np

from tami_dask.data.bags import Array

_IR_VERSION, _OPERATOR_SET = 9, 20
_ELEMENT_TYPES = {"float32": 1, "int64": 7}

Attribute = int | float | list[int]


class Graph:
    """Each method that adds a value returns the value's name."""

    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        self._fields: list[bytes] = []

    def input(self, name: str, dtype: str) -> str:
        self._fields.append(_field(11, _value_info(name, dtype)))
        return name

    def weight(self, array: Array) -> str:
        """A constant that stays outside the serialised graph, in ``weights``."""
        name = f"weight{len(self.weights)}"
        self.weights[name] = np.require(array, np.float32, ["C", "A", "E"])
        shape = b"".join(_field(1, size) for size in array.shape)
        external = _field(13, _field(1, "location") + _field(2, name)) + _field(14, 1)
        tensor = shape + _field(2, _ELEMENT_TYPES["float32"]) + _field(8, name) + external
        self._fields.append(_field(5, tensor))
        return name

    def apply(self, operator: str, *inputs: str, **attributes: Attribute) -> str:
        name = f"value{len(self._fields)}"
        node = [_field(1, value) for value in inputs] + [_field(2, name), _field(4, operator)]
        node += [_field(5, _attribute(*item)) for item in attributes.items()]
        self._fields.append(_field(1, b"".join(node)))
        return name

    def serialise(self, output: str) -> bytes:
        graph = [*self._fields, _field(2, "graph"), _field(12, _value_info(output, "float32"))]
        versions = _field(1, _IR_VERSION) + _field(8, _field(2, _OPERATOR_SET))
        return versions + _field(7, b"".join(graph))


def _value_info(name: str, dtype: str) -> bytes:
    return _field(1, name) + _field(2, _field(1, _field(1, _ELEMENT_TYPES[dtype])))


def _attribute(name: str, value: Attribute) -> bytes:
    """The name, the value in the field for its type, and that type's number."""
    if isinstance(value, float):
        return _field(1, name) + _field(2, value) + _field(20, 1)
    if isinstance(value, int):
        return _field(1, name) + _field(3, value) + _field(20, 2)
    return _field(1, name) + b"".join(_field(8, item) for item in value) + _field(20, 7)


def _field(number: int, value: int | float | str | bytes) -> bytes:
    """One field in the wire format of Protocol Buffers."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
