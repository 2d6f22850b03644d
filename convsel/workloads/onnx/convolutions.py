"""Which nodes convolve, and what: ONNX's operators, and ONNX Runtime's fused and reordered ones."""

import re
from collections.abc import Sequence
from dataclasses import replace

from onnx import TensorProto

from convsel.errors import ArgumentError, UnsupportedError
from convsel.problem.notations.description import Description
from convsel.workloads.onnx.attributes import description_of
from convsel.workloads.onnx.values import Step, Value

_BLOCKED, _CHANNELS_LAST = "com.microsoft.nchwc", "com.ms.internal.nhwc"
_DOMAINS = ("", "ai.onnx", "com.microsoft", _BLOCKED, _CHANNELS_LAST)
_WEIGHTS_INPUT = {
    **dict.fromkeys(("Conv", "ConvInteger", "FusedConv", "NhwcConv", "NhwcFusedConv"), 1),
    "ConvTranspose": 1,
    **dict.fromkeys(("QLinearConv", "QLinearConvTranspose"), 3),
}
_OUTPUT_ZERO_POINT = 7
_TYPES = {
    TensorProto.FLOAT: "f32",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.DOUBLE: "f64",
    TensorProto.UINT8: "u8",
    TensorProto.INT8: "s8",
    TensorProto.INT32: "s32",
}
_MOVES = ("Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Pad")
_CLAMPS = ("Relu", "Clip")


def may_convolve(step: Step) -> bool:
    """By its name, so that an unknown operator is at least named. ATen's is an attribute."""
    name = step.node.op_type
    name = str(step.attributes.get("operator")) if name == "ATen" else name
    return name == "EPContext" or bool(re.search("conv(?!er|ex)", name, re.IGNORECASE))


def operands(step: Step) -> tuple[Value, Value]:
    """The input and the weights of a known convolution."""
    node = step.node
    if node.op_type == "EPContext":
        raise ArgumentError("this part of the model is compiled, which hides its convolutions")
    if node.op_type not in _WEIGHTS_INPUT or node.domain not in _DOMAINS:
        raise UnsupportedError(f"this operator ({node.op_type}) is not supported")
    if len(node.input) <= _WEIGHTS_INPUT[node.op_type] or not node.output:
        raise ArgumentError("the node lacks its weights or its output")
    return step.inputs[0], step.inputs[_WEIGHTS_INPUT[node.op_type]]


def geometry(step: Step, x: Sequence[int], w: Sequence[int]) -> Description:
    """The convolution for operands of these shapes, without its types."""
    node, attributes = step.node, step.attributes
    last = node.op_type.startswith("Nhwc") or node.domain == _CHANNELS_LAST
    last = last or bool(attributes.get("channels_last"))
    try:
        x = (x[0], x[-1], *x[1:-1]) if last else x
        w = (w[0], w[-1], *w[1:-1]) if node.op_type == "NhwcConv" else w
        if node.domain == _BLOCKED:
            # The channels are padded to the vector width of the machine that saved the model.
            x = (x[0], w[1] * attributes.get("group", 1), *x[2:])
        found = description_of(x, w, attributes, transposed="Transpose" in node.op_type)
    except (TypeError, IndexError) as error:
        raise ArgumentError(f"the node's attributes or ranks are not valid: {error}") from None
    return replace(found, channels_last=last)


def output(step: Step) -> Value | None:
    """The result of a convolution, if its operands' shapes are known."""
    try:
        x, w = operands(step)
        found = x.shape and w.shape and geometry(step, x.shape, w.shape)
    except ArgumentError:
        return None
    if not found or not all(axis.stride for axis in found.axes):
        return None
    sizes, filters = [axis.outputs for axis in found.axes], found.out_channels
    if found.transposed:
        sizes = [axis.transposed_outputs for axis in found.axes]
    shape = (*sizes, filters) if found.channels_last else (filters, *sizes)
    return Value.tensor(_output_type(step), (found.batch, *shape))


def is_malformed(step: Step) -> bool:
    """Whether it is a known convolution whose input and weights differ in rank."""
    at = _WEIGHTS_INPUT.get(step.node.op_type, len(step.inputs))
    ranks = {len(each.dims) for each in step.inputs[: at + 1 : at or 1] if each.dims is not None}
    return len(ranks) > 1


def types(step: Step) -> tuple[str, str, str]:
    """Between DequantizeLinear and QuantizeLinear, a float Conv stands for an integer one."""
    x, w = operands(step)
    found = [x.element_type, w.element_type, _output_type(step)]
    if (stored_x := _dequantized(x)) and (stored_w := _dequantized(w)):
        sums = _quantized(step.outputs[0]) or TensorProto.INT32
        found = [stored_x.element_type, stored_w.element_type, sums]
    elif not step.node.op_type.startswith(("QLinear", "ConvInteger")):
        found = [x.element_type or w.element_type] * 3
    if not all(found):
        raise ArgumentError("the types of the node's operands cannot be inferred")
    names = {number: name.lower() for name, number in TensorProto.DataType.items()} | _TYPES
    src, weights, dst = (names.get(each, f"number {each}") for each in found)
    return src, weights, dst


def _output_type(step: Step) -> int:
    if step.node.op_type == "ConvInteger":
        return int(TensorProto.INT32)
    stated = step.inputs[_OUTPUT_ZERO_POINT:] if step.node.op_type.startswith("QLinear") else []
    return next(filter(None, (each.element_type for each in (*stated[:1], step.inputs[0]))), 0)


def _dequantized(value: Value) -> Value | None:
    while (step := value.producer) and step.inputs:
        if step.node.op_type == "DequantizeLinear":
            return step.inputs[0]
        if step.node.op_type not in _MOVES:
            break
        value = step.inputs[0]
    return None


def _quantized(value: Value) -> int | None:
    """The type that a result is stored in, if it is quantized at once."""
    for step in value.consumers:
        if step.node.op_type == "QuantizeLinear" and step.outputs:
            zero_point = step.inputs[2].element_type if len(step.inputs) > 2 else 0
            return step.outputs[0].element_type or zero_point or int(TensorProto.UINT8)
        through = step.node.op_type in _CLAMPS + _MOVES and step.outputs
        if through and (found := _quantized(step.outputs[0])):
            return found
    return None
