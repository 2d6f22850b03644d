"""The convolutions of an ONNX model, from its inferred shapes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convsel.errors import ArgumentError, UnsupportedError
from convsel.problem.problem import ConvProblem
from convsel.workloads.onnx_attributes import problem_of
from convsel.workloads.onnx_core import core
from convsel.workloads.onnx_files import load_outline
from convsel.workloads.workload import Layer, Skipped, Workload

_WEIGHTS_INPUT = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_TYPES = {"FLOAT": "F32", "FLOAT16": "F16", "UINT8": "QASYMM8", "INT8": "QASYMM8_SIGNED"}
_OTHER_CONVOLUTION = re.compile("Conv(?![a-z])")

_Tensors = dict[str, tuple[str, list[int | None] | None]]
"""Each value's element type and shape, as far as they are known."""


@dataclass(frozen=True)
class Sizes:
    """What the user says of a model's symbolic sizes."""

    batch: int | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)


def read_model(path: Path, sizes: Sizes) -> Workload:
    """Every convolution in the order of the graph, those in branches and functions too."""
    model, found = load_outline(path), Workload()
    _bind(model.graph, sizes, path)
    messages, native = core()
    try:
        text = model.SerializeToString()
        text = native.inliner.inline_local_functions(text, False) if model.functions else text
        # Not strict, so that one unknown operator hides only what follows it.
        model = messages.ModelProto.FromString(
            native.shape_inference.infer_shapes(text, False, False, True)
        )
    except (
        native.shape_inference.InferenceError,
        native.checker.ValidationError,
        RuntimeError,
    ) as error:
        raise ArgumentError(f"{path} is not a valid model: {error}") from None
    for node, tensors in _nodes(model.graph, {}):
        if _OTHER_CONVOLUTION.search(node.op_type):
            name = str(node.name or next(iter(node.output), node.op_type))
            try:
                found.layers.append(Layer(name, _problem(node, tensors)))
            except ArgumentError as error:
                found.skipped.append(Skipped(name, str(error)))
    return found


def _bind(graph: Any, sizes: Sizes, path: Path) -> None:
    """Give every size of the inputs its value."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = {v.name: v.type.tensor_type.shape.dim for v in graph.input if v.name not in constants}
    symbols = {dim.dim_param for dims in inputs.values() for dim in dims if dim.dim_param}
    for flag, given, known in (("--dim", sizes.dims, symbols), ("--shape", sizes.shapes, inputs)):
        if unknown := [name for name in given if name not in known]:
            listed = ", ".join(map(repr, sorted(known))) or "none"
            raise ArgumentError(f"{flag} names {unknown[0]!r}, but {path} has {listed}")
    if symbols or sizes.shapes or sizes.batch:
        # Recorded shapes are in the old sizes, and would contradict the inferred ones.
        for value in (*graph.value_info, *graph.output):
            if (
                sizes.shapes
                or sizes.batch
                or any(d.dim_param for d in value.type.tensor_type.shape.dim)
            ):
                value.type.tensor_type.ClearField("shape")
    flags = []
    for name, dims in inputs.items():
        if name in sizes.shapes:
            del dims[:]
            for size in sizes.shapes[name]:
                dims.add().dim_value = size
        for axis, dim in enumerate(dims):
            if dim.dim_value > 0 and not (axis == 0 and sizes.batch and len(dims) > 2):
                continue
            if size := sizes.dims.get(dim.dim_param) or (axis == 0 and sizes.batch) or 0:
                dim.dim_value = size
            else:
                flags.append(
                    f"--dim {dim.dim_param}=N" if dim.dim_param else f"--shape {name}=NxCxHxW"
                )
    if flags:
        raise ArgumentError(f"{path} has symbolic sizes; give {' '.join(dict.fromkeys(flags))}")


def _nodes(graph: Any, outer: _Tensors) -> Iterator[tuple[Any, _Tensors]]:
    name_of, tensors = core().messages.TensorProto.DataType.Name, dict(outer)
    for value in (*graph.output, *graph.value_info, *graph.input):
        own = value.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else None for dim in own.shape.dim]
        if shape or value.name not in tensors:
            tensors[value.name] = name_of(own.elem_type), shape or None
    tensors |= {t.name: (name_of(t.data_type), list(t.dims)) for t in graph.initializer}
    for node in graph.node:
        yield node, tensors
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g, tensors)


def _problem(node: Any, tensors: _Tensors) -> ConvProblem:
    if node.op_type not in _WEIGHTS_INPUT or node.domain not in ("", "ai.onnx"):
        what = "a transposed convolution" if "Transpose" in node.op_type else "this operator"
        raise UnsupportedError(f"{what} ({node.op_type}) is not supported")
    if len(node.input) <= _WEIGHTS_INPUT[node.op_type] or not node.output:
        raise ArgumentError("the node lacks its weights or its output")
    types, shapes = {}, []
    for role, name in (
        ("data_type", node.input[0]),
        ("weights_type", node.input[_WEIGHTS_INPUT[node.op_type]]),
    ):
        kind, shape = tensors.get(name, ("UNDEFINED", None))
        if shape is None or None in shape:
            raise ArgumentError(f"the shape of {name!r} cannot be inferred")
        if kind not in _TYPES:
            raise UnsupportedError(f"the type {kind.lower()} is not supported")
        types[role] = _TYPES[kind]
        shapes.append([size or 0 for size in shape])
    attributes = {each.name: list(each.ints) or each.s or each.i for each in node.attribute}
    attributes = {name: value for name, value in attributes.items() if value or name == "group"}
    dst_type = "S32" if node.op_type == "ConvInteger" else types["data_type"]
    return problem_of(shapes[0], shapes[1], attributes, **types, dst_type=dst_type)
