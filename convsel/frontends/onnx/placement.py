"""Deciding, by estimate, which nodes a CPU leaves to ONNX Runtime although they have kernels.

The nodes that have no kernel divide a model into regions. A region stays on the device if what its
convolutions save exceeds what its launches and its hand-over cost. The estimate reads only the
model, so the sizes that have run cannot change it. Nor can the machine, in the default precision.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnx

from convsel.frontends.onnx.model.structure import Model, Node, NodeArg, live_nodes, nested_nodes
from convsel.frontends.onnx.rules import RULES

NO_KERNEL = "there is no kernel for this operator"
NO_GAIN = "the kernels would not speed up this part of the model"

# Rough figures for two cores with AVX2. Only their ratios matter.
_SECONDS_PER_PRODUCT = 2e-11
_DEPTHWISE_SLOWDOWN = 5
_POINTWISE_SAVING, _WINDOW_SAVING, _MATRIX_SAVING = 0.1, 0.4, -0.1
"""The share of ONNX Runtime's time that the kernels save on a large tensor."""
_PAIRS_SAVING = 0.35
"""The further share that is saved where the CPU multiplies two BF16 numbers at once."""
_CONV_INTEGER_SAVING, _MATMUL_INTEGER_SAVING = 0.7, -0.4
"""ONNX Runtime packs the weights of the second, and fuses what surrounds it, but not the first."""
_DYNAMIC_QUANTIZATION_LAUNCHES = 4
_HALF_SAVING_POSITIONS = 256
_NODE_SECONDS, _BATCHED_PRODUCT_SECONDS = 5e-6, 1e-4
_HAND_OVER_SECONDS = 1e-3
"""The cost of binding a region's sizes, and of changing from one pool of threads to another."""
_TOLERATED_SECONDS = 1e-4
"""A convolutional model that needs no host stays on the device unless it loses more than this."""
_TYPICAL_SIZE, _TYPICAL_TOKENS = 320, 128

_WEIGHTS_INDEX = {"Conv": 1, "ConvTranspose": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_CONSTANT_SECOND_INPUT = ("Gather", "ConvInteger", "MatMulInteger")
_FUSED = frozenset(
    """QuantizeLinear DequantizeLinear QLinearAdd QLinearSigmoid QLinearLeakyRelu Cast Add Mul
    BatchNormalization Relu Clip LeakyRelu Sigmoid HardSigmoid HardSwish Concat Split Slice Reshape
    Transpose Flatten""".split()  # noqa: SIM905
)
"""After a convolution, these mostly become part of it and cost no launch."""
_GIVE_INDICES = ("ArgMax", "ArgMin", "NonZero", "NonMaxSuppression")


class _Tensor(NamedTuple):
    """What the estimate knows of a tensor that depends on the inputs' elements."""

    region: int = 0
    """The first region that can read it."""
    positions: float = 1.0
    """About how many pixels, samples or tokens it has."""
    is_int64: bool = False
    follows_convolution: bool = False
    """Whether it is a convolution's result, after any nodes that are fused into that."""


def nodes_for_host(model: Model, in_pairs: bool = False) -> dict[Node, str]:
    """Return the nodes to leave to ONNX Runtime, each with the reason.

    These are all of `model.nodes` if no region gains, and none if every region does. With
    `in_pairs`, the device multiplies two BF16 numbers in the place of each float.
    """
    nodes, estimate = live_nodes(model.nodes, model.output_names), _Estimate(model, in_pairs)
    if any(map(_is_dilated_same_pool, model.all_nodes)):
        return {}
    for node in nodes:
        estimate.visit(node)
    convolves = any(node.op_type in _WEIGHTS_INDEX for node in nested_nodes(nodes))
    cost = -_TOLERATED_SECONDS if convolves and not estimate.without_kernel else _HAND_OVER_SECONDS
    gaining = {region for region, seconds in estimate.savings.items() if seconds > cost}
    if not gaining:
        return {node: estimate.without_kernel.get(node, NO_GAIN) for node in model.nodes}
    if len(gaining) == len(estimate.savings):
        return {}
    on_device = {node for node, region in estimate.regions.items() if region in gaining}
    # The arithmetic on shapes goes with the device if that needs it, and otherwise with the host.
    needed = set[str]()
    for node in reversed(nodes):
        is_static = node not in estimate.regions and node not in estimate.without_kernel
        if node in on_device or (is_static and not needed.isdisjoint(node.results)):
            on_device.add(node)
            needed.update(node.reads)
    return {n: estimate.without_kernel.get(n, NO_GAIN) for n in nodes if n not in on_device}


def _is_dilated_same_pool(node: Node) -> bool:
    """ONNX Runtime pads such a pool otherwise than ONNX defines."""
    is_same = str(node.attributes.get("auto_pad")).startswith("SAME")
    return "Pool" in node.op_type and is_same and _product_of(node, "dilations") > 1


def _product_of(node: Node, attribute: str) -> float:
    """The model has not been checked yet, so an attribute may be of any kind."""
    values = node.attributes.get(attribute, ())
    return max(math.prod(values), 1) if isinstance(values, list | tuple) else 1


def _input_tensor(declared: NodeArg) -> _Tensor:
    is_int64 = declared.dtype == np.int64
    typical = _TYPICAL_TOKENS if is_int64 else _TYPICAL_SIZE
    shape = [None] * 4 if declared.shape is None else declared.shape
    sizes = [n if isinstance(n, int) else typical if axis else 1 for axis, n in enumerate(shape)]
    channels = min(sizes[1], sizes[-1]) if len(sizes) > 2 else 1
    return _Tensor(0, math.prod(sizes) / max(channels, 1), is_int64)


class _Estimate:
    """Follows the tensors through a model, and adds up what each region saves."""

    def __init__(self, model: Model, in_pairs: bool) -> None:
        self._float_saving = _PAIRS_SAVING * in_pairs
        self._weights = {name: value.shape for name, value in model.constants.items()}
        self._tensors = {each.name: _input_tensor(each) for each in model.inputs}
        self._shape_regions: dict[str, int] = {}
        self.regions: dict[Node, int] = {}
        self.without_kernel: dict[Node, str] = {}
        self.savings = defaultdict[int, float](float)

    def visit(self, node: Node) -> None:
        """Add the next node to its region."""
        operands = [self._tensors[name] for name in node.reads if name in self._tensors]
        regions = [self._shape_regions.get(name, 0) for name in node.reads]
        region = max([0, *regions, *(each.region for each in operands)])
        if node.operator in ("Shape", "Size") or not (operands or "Random" in node.op_type):
            if node.reads and all(name in self._weights for name in node.reads):
                self._weights |= dict.fromkeys(node.results, self._weights[node.reads[0]])
            self._shape_regions |= dict.fromkeys(node.results, region)
            return
        positions = self._positions(node, max((each.positions for each in operands), default=1))
        is_int64 = any(self._tensors.get(name, _Tensor()).is_int64 for name in node.inputs[:1])
        is_fused = node.op_type in _FUSED and any(each.follows_convolution for each in operands)
        if reason := self._refusal(node, is_int64):
            self.without_kernel[node] = reason
            region += 1
        else:
            self.regions[node] = region
            launched = [] if is_fused else nested_nodes([node])
            self.savings[region] += sum(self._saving(each, positions) for each in launched)
        if node.operator == "Cast":
            is_int64 = node.attributes.get("to") == onnx.TensorProto.INT64
        elif node.operator in _COMPARISONS or node.operator in _GIVE_INDICES:
            is_int64 = node.operator in _GIVE_INDICES
        follows = not reason and (is_fused or node.op_type in _WEIGHTS_INDEX)
        self._tensors |= dict.fromkeys(node.results, _Tensor(region, positions, is_int64, follows))
        if node.op_type == "DynamicQuantizeLinear":
            self._tensors |= dict.fromkeys(filter(None, node.outputs[1:]), _Tensor(region))

    def _refusal(self, node: Node, is_int64: bool) -> str | None:
        """Return why a node is expected to have no kernel, whatever its sizes."""
        is_computed = [name in self._tensors for name in node.inputs]
        if node.operator == "If" and not any(is_computed):
            return None
        if node.operator not in RULES:
            return NO_KERNEL
        if is_int64:
            return "there is no kernel for int64"
        if node.operator in _CONSTANT_SECOND_INPUT and any(is_computed[1::2]):
            return "its parameters are computed"
        return None

    def _weights_of(self, node: Node) -> tuple[int, ...]:
        index = _WEIGHTS_INDEX.get(node.op_type, 3 if node.op_type == "QLinearMatMul" else 1)
        return self._weights.get(node.inputs[index], ()) if index < len(node.inputs) else ()

    def _positions(self, node: Node, given: float) -> float:
        """Return about how many positions the result has."""
        if node.op_type.startswith("Global") or node.op_type in ("Gemm", "QGemm"):
            return 1
        if node.op_type == "ConvTranspose":
            return max(given, *self._weights_of(node)[2:], 1) * _product_of(node, "strides")
        if node.op_type in ("Resize", "Upsample", "DepthToSpace"):
            return 4 * given
        return max(given / _product_of(node, "strides"), 1)

    def _saving(self, node: Node, positions: float) -> float:
        """Return the seconds that a node takes less on the device. They are mostly negative."""
        weights = self._weights_of(node)
        seconds = math.prod(weights) * positions * _SECONDS_PER_PRODUCT
        if "MatMul" in node.op_type:
            share = _MATRIX_SAVING + self._float_saving * (node.op_type == "MatMul")
            share = _MATMUL_INTEGER_SAVING if node.op_type == "MatMulInteger" else share
            return seconds * share if weights else -_BATCHED_PRODUCT_SECONDS
        if node.op_type == "DynamicQuantizeLinear":
            return -_DYNAMIC_QUANTIZATION_LAUNCHES * _NODE_SECONDS
        if node.op_type not in _WEIGHTS_INDEX:
            return -_NODE_SECONDS
        if len(weights) < 3:  # The weights are computed, and may be of any size.
            return _HAND_OVER_SECONDS
        if node.op_type == "ConvTranspose":
            seconds /= _product_of(node, "strides")
        elif weights[1] == 1:
            seconds *= _DEPTHWISE_SLOWDOWN
        share = _WINDOW_SAVING if math.prod(weights[2:]) > 1 else _POINTWISE_SAVING
        share += self._float_saving * (node.op_type == "Conv")
        share = _CONV_INTEGER_SAVING if node.op_type == "ConvInteger" else share
        return seconds * share * positions / (positions + _HALF_SAVING_POSITIONS) - _NODE_SECONDS
