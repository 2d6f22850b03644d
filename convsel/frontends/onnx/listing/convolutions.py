"""Recognizing convolutions: ONNX's operators, and ONNX Runtime's fused and reordered ones."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import TensorProto

from convsel.errors import ArgumentError, UnsupportedError
from convsel.frontends.onnx.host.shape_inference import Inferred
from convsel.frontends.onnx.model.attributes import description_of
from convsel.frontends.onnx.model.structure import Model, Node
from convsel.problem.notations.description import Description

_BLOCKED, _CHANNELS_LAST = "com.microsoft.nchwc", "com.ms.internal.nhwc"
_DOMAINS = ("", "com.microsoft", _BLOCKED, _CHANNELS_LAST)
_WEIGHTS_INPUT = {
    **dict.fromkeys(("Conv", "ConvInteger", "FusedConv", "NhwcConv", "NhwcFusedConv"), 1),
    "ConvTranspose": 1,
    **dict.fromkeys(("QLinearConv", "QLinearConvTranspose"), 3),
}
_OUTPUT_ZERO_POINT = 7
_TYPE_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()} | {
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


def may_convolve(node: Node) -> bool:
    """Judge by the name, so that an unknown operator is reported. ATen's name is an attribute."""
    name = str(node.attributes.get("operator")) if node.op_type == "ATen" else node.op_type
    return name == "EPContext" or bool(re.search("conv(?!er|ex)", name, re.IGNORECASE))


def weights_index(node: Node) -> int:
    """Return which input holds the weights. Raise an error if this is no known convolution."""
    if node.op_type == "EPContext":
        raise ArgumentError("this part of the model is compiled, which hides its convolutions")
    if node.op_type not in _WEIGHTS_INPUT or node.domain not in _DOMAINS:
        raise UnsupportedError(f"this operator ({node.op_type}) is not supported")
    if len(node.inputs) <= _WEIGHTS_INPUT[node.op_type] or not node.outputs:
        raise ArgumentError("the node lacks its weights or its output")
    return _WEIGHTS_INPUT[node.op_type]


def geometry(node: Node, x: Sequence[int], w: Sequence[int]) -> Description:
    """Return the convolution for operands of these shapes, without its types."""
    last = node.op_type.startswith("Nhwc") or node.domain == _CHANNELS_LAST
    last = last or bool(node.attributes.get("channels_last"))
    try:
        x = (x[0], x[-1], *x[1:-1]) if last else x
        w = (w[0], w[-1], *w[1:-1]) if node.op_type == "NhwcConv" else w
        if node.domain == _BLOCKED:
            # The channels are padded to the vector width of the machine that saved the model.
            x = (x[0], w[1] * node.attributes.get("group", 1), *x[2:])
        found = description_of(x, w, node.attributes, transposed="Transpose" in node.op_type)
    except (TypeError, IndexError) as error:
        raise ArgumentError(f"the node's attributes or ranks are not valid: {error}") from None
    return replace(found, channels_last=last)


def output(node: Node, tensors: Mapping[str, Inferred]) -> Inferred | None:
    """Return the result of a convolution, if the shapes of its operands are known."""
    try:
        w = tensors[node.inputs[weights_index(node)]].shape
        found = w and (x := tensors[node.inputs[0]].shape) and geometry(node, x, w)
    except ArgumentError:
        return None
    if not found or not all(axis.stride for axis in found.axes):
        return None
    sizes = [axis.transposed_outputs if found.transposed else axis.outputs for axis in found.axes]
    shape = (*sizes, found.out_channels) if found.channels_last else (found.out_channels, *sizes)
    return Inferred.tensor(_output_type(node, tensors), (found.batch, *shape))


def _output_type(node: Node, tensors: Mapping[str, Inferred]) -> int:
    if node.op_type == "ConvInteger":
        return int(TensorProto.INT32)
    zero_point = node.inputs[_OUTPUT_ZERO_POINT:][:1] if node.op_type.startswith("QLinear") else ()
    types = (tensors[name].element_type for name in (*zero_point, node.inputs[0]))
    return next(filter(None, types), 0)


class TypeFinder:
    """Between DequantizeLinear and QuantizeLinear, a float Conv stands for an integer one."""

    def __init__(self, model: Model, tensors: Mapping[str, Inferred]) -> None:
        self._tensors = tensors
        self._producers = {name: node for node in model.all_nodes for name in node.results}
        self._consumers = defaultdict[str, list[Node]](list)
        for node in model.all_nodes:
            for name in node.inputs:
                self._consumers[name].append(node)

    def types(self, node: Node) -> tuple[str, str, str]:
        """Return the types of a convolution's input, weights and output, as oneDNN spells them."""
        names = node.inputs[0], node.inputs[weights_index(node)]
        x, w = (self._tensors[name].element_type for name in names)
        found = [x, w, _output_type(node, self._tensors)]
        if None not in (stored := list(map(self._type_before_dequantizing, names))):
            sums = self._type_after_quantizing(node.outputs[0]) or TensorProto.INT32
            found = [stored[0] or 0, stored[1] or 0, sums]
        elif not node.op_type.startswith(("QLinear", "ConvInteger")):
            found = [x or w] * 3
        if not all(found):
            raise ArgumentError("the types of the node's operands cannot be inferred")
        src, weights, dst = (_TYPE_NAMES.get(each, f"number {each}") for each in found)
        return src, weights, dst

    def _type_before_dequantizing(self, name: str) -> int | None:
        while (node := self._producers.get(name)) and node.inputs:
            name = node.inputs[0]
            if node.op_type == "DequantizeLinear":
                return self._tensors[name].element_type
            if node.op_type not in _MOVES:
                break
        return None

    def _type_after_quantizing(self, name: str) -> int | None:
        for node in (each for each in self._consumers[name] if each.results):
            if node.op_type == "QuantizeLinear":
                typed = (self._tensors[each] for each in (node.results[0], *node.inputs[2:]))
                return next(filter(None, (v.element_type for v in typed)), int(TensorProto.UINT8))
            passes_on = node.op_type in _CLAMPS + _MOVES
            if passes_on and (found := self._type_after_quantizing(node.results[0])):
                return found
        return None
