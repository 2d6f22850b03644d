"""One convolution from NumPy arrays to a NumPy array, outside any graph.

The kernels between a graph's convolutions have no float64, and ONNX Runtime has no convolution in
float64 or bfloat16. Such a node therefore runs as a layer of its own.
"""

from dataclasses import replace
from typing import Any

from onnx import TensorProto

from convsel import engine
from convsel.engine import DeviceLike
from convsel.errors import ArgumentError
from convsel.frontends.onnx.model.attributes import problem_of
from convsel.frontends.onnx.model.structure import Node
from convsel.graph.values import Array
from convsel.problem.describe import data_type_of
from convsel.problem.problem import ConvProblem

_compile = engine.memoize(engine.compile_problem)


def runs_as_layer(node: Node, element_type: int) -> bool:
    """Whether a node is a convolution that ONNX Runtime lacks for an input of this type."""
    is_missing = element_type in (TensorProto.DOUBLE, TensorProto.BFLOAT16)
    return is_missing and node.operator in ("Conv", "ConvTranspose")


class LayerPiece:
    """Takes the place of a `Piece` for such a node."""

    def __init__(self, node: Node, device: DeviceLike) -> None:
        self.nodes, self.inputs, self._device = (node,), node.reads, device

    def run(self, feed: Any) -> dict[str, Array]:
        """Return the output by its name."""
        (node,) = self.nodes
        x, w, bias, *_ = *(feed.get(name) for name in node.inputs), None
        try:
            transposed, data_type = node.operator == "ConvTranspose", data_type_of("X", x.dtype)
            problem = problem_of(x.shape, w.shape, node.attributes, transposed, data_type=data_type)
            return {node.outputs[0]: convolve(problem, x, w, bias, self._device)}
        except ArgumentError as error:
            raise type(error)(f"{node.label}: {error}") from None


def convolve(
    problem: ConvProblem, x: Array, w: Array, bias: Array | None = None, device: DeviceLike = None
) -> Array:
    """Run a problem on ONNX's operands. The weights are packed at every call."""
    p, on = replace(problem, dynamic_weights=True), engine.find_device(device)
    operands = {"x": (x, p.data_type), "w": (w, p.weights_type), "the bias": (bias, p.bias_type)}
    for name, (array, expected) in operands.items():
        if array is not None and array.dtype != expected.dtype:
            raise ArgumentError(f"{name} has dtype {array.dtype}, but {expected.dtype} is expected")
    inputs = [x.reshape(p.src_shape), w.reshape(p.weights_shape)]
    if bias is not None:
        if bias.shape != p.bias_shape:
            raise ArgumentError(f"the bias has shape {bias.shape}, but {p.bias_shape} is expected")
        engine.check_bias_range(p, bias)
        inputs.append(bias)
    executable = _compile(p, on, bias_input=bias is not None, sizes_vary=True)
    y = engine.aligned(p.dst_shape, p.dst_type.dtype)
    executable.run(list(map(engine.native_contiguous, inputs)), [y])
    return y[:, :, 0] if x.ndim == 3 else y
