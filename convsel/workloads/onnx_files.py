"""Loading an ONNX model without its weights, by stepping over them in the file."""

import mmap
from pathlib import Path
from typing import Any

from convsel.errors import ArgumentError
from convsel.workloads.onnx_core import core

_KEPT_BYTES = 2**16
"""A tensor up to this size may be a shape or a list of scales, which explaining needs."""

# For each message of onnx.proto that can lead to a tensor: the fields that do, and their messages.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_TENSOR_VALUES = (4, 5, 6, 7, 9, 10, 11)
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def load_outline(path: Path) -> Any:
    """The `ModelProto` of a file, in which large tensors have a shape and type but no values."""
    messages = core().messages
    from google.protobuf.message import DecodeError

    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            model = messages.ModelProto.FromString(_outline(data, 0, len(data), "model"))
        if not (model.HasField("graph") and model.opset_import):
            raise ValueError("it lacks its graph or its operator set")
    except (ValueError, IndexError, DecodeError, RecursionError) as error:
        raise ArgumentError(f"{path} is truncated, or is not an ONNX model: {error}") from None
    return model


def _outline(data: mmap.mmap, start: int, end: int, message: str) -> bytes:
    if end - start <= _KEPT_BYTES:
        return data[start:end]
    parts, position = list[bytes](), start
    while position < end:
        tag, body = _read_varint(data, position)
        field, kind = divmod(tag, 8)
        if kind == _SIZED:
            size, body = _read_varint(data, body)
            after = body + size
        elif kind == _VARINT:
            after = _read_varint(data, body)[1]
        else:
            after = body + _FIXED_BYTES.get(kind, end)
        if after > end or not field:
            raise ValueError(f"the field at byte {position:,} runs past its end")
        if kind == _SIZED and field in _CHILDREN[message]:
            child = _outline(data, body, after, _CHILDREN[message][field])
            parts += _varint(tag), _varint(len(child)), child
        elif not (message == "tensor" and field in _TENSOR_VALUES):
            parts.append(data[position:after])
        position = after
    return b"".join(parts)


def _read_varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[position + index] & 0x7F) << 7 * index
        if data[position + index] < 0x80:
            return value, position + index + 1
    raise ValueError(f"the number at byte {position:,} has no end")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
