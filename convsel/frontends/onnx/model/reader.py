"""`read_model`: from a file, bytes or ONNX's objects to a `Model`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from convsel.errors import ArgumentError, ConvselError
from convsel.frontends.onnx.model.conversion import convert
from convsel.frontends.onnx.model.structure import Model
from convsel.frontends.onnx.model.tensors import unread_tensor
from convsel.graph.values import Value
from convsel.workloads.model_formats import refuse_other_model_format

MAX_MODEL_BYTES = 2**31 - 1
"""Protobuf's own limit. Larger models keep their weights in other files."""


def read_model(source: Any, load_weights: bool = True) -> Model:
    """Read a path, a file's bytes, an `onnx.ModelProto` or an `onnx_ir.Model`.

    The source is not changed. With `load_weights` the result has a copy of every tensor, and no
    longer depends on the source. Without it, a tensor is read when it is used.
    """
    path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
    label = os.fspath(source) if path else "the model"
    try:
        model = convert(*_normal_form(_parse(path or source, label), path), path)
    except Exception as error:  # Damage that protobuf lets pass can raise nearly anything.
        if path and path.exists():
            refuse_other_model_format(label)
        if isinstance(error, ConvselError | OSError | MemoryError):
            raise
        if isinstance(error, DecodeError):
            raise ArgumentError(f"{label} is truncated, or is not an ONNX model: {error}") from None
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ArgumentError(f"{label} is not a valid model: {cause}") from None
    if not load_weights:
        return model
    constants = {name: Value.constant(np.asarray(v.data)) for name, v in model.constants.items()}
    return replace(model, constants=constants)


def _parse(source: Any, label: str) -> Any:
    """Return an `onnx.ModelProto`, or the source if it is of no kind that is known here."""
    if isinstance(source, Path):
        if source.stat().st_size > MAX_MODEL_BYTES:
            raise ArgumentError(f"{label} is larger than the limit of {MAX_MODEL_BYTES:,} bytes")
        proto = onnx.load(source, "protobuf", load_external_data=False)
    elif isinstance(source, bytes):
        proto = onnx.load_from_string(source)
    elif isinstance(source, onnx.ModelProto):
        proto = source
    else:
        return source
    if not (proto.HasField("graph") and proto.opset_import and proto.graph.output):
        raise DecodeError("it lacks its graph, its operator set or its outputs")
    return _with_dense_initializers(proto)


def _with_dense_initializers(proto: Any) -> Any:
    """Return the model, or a copy without sparse initializers."""
    if not proto.graph.sparse_initializer:
        return proto
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    for sparse in proto.graph.sparse_initializer:
        values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
        dense = np.zeros(sparse.dims, values.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
        dense.flat[flat] = values
        copy.graph.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))
    copy.graph.ClearField("sparse_initializer")
    return copy


def _normal_form(source: Any, path: Path | None) -> tuple[Any, dict[str, Value]]:
    """Return the model in the form that `convert` takes, and its initializers."""
    if isinstance(source, onnx.ModelProto) and _is_normal(source):
        tensors = source.graph.initializer
        return source, {each.name: unread_tensor(each.name, each, path) for each in tensors}
    from convsel.frontends.onnx.model.normalization import normalize  # slow to import

    return normalize(source, path)


def _is_normal(proto: Any) -> bool:
    """Whether a model is a single graph, in which each tensor is given once before it is read."""
    graph = proto.graph
    if proto.functions or any(each.domain == "ai.onnx" for each in proto.opset_import):
        return False
    given = {each.name for each in (*graph.input, *graph.initializer)}
    for node in graph.node:
        results = list(filter(None, node.output))
        if (
            node.domain == "ai.onnx"
            or any(each.HasField("g") or each.graphs for each in node.attribute)
            or not given.issuperset(filter(None, node.input))
            or len(set(results) - given) < len(results)
        ):
            return False
        given.update(results)
    return "" not in given
