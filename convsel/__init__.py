"""Convolution on any OpenCL device, with a reason for the method it picks.

The names listed here and in `convsel.testing` are the public API; submodules are not.
"""

from convsel import testing
from convsel.config.arguments import calculate_same_pad
from convsel.config.enums import (
    ActivationFunction,
    ConvolutionMethod,
    DataLayout,
    DataType,
    DimensionRoundingType,
)
from convsel.config.errors import (
    AccuracyError,
    ArgumentError,
    ConvselError,
    DeviceError,
    StateError,
    UnsupportedError,
)
from convsel.config.infos import (
    ActivationLayerInfo,
    Conv2dInfo,
    PadStrideInfo,
    QuantizationInfo,
    Size2D,
    TensorInfo,
    WeightsInfo,
)
from convsel.config.problem import ConvProblem
from convsel.functional import conv2d
from convsel.layer.convolution_layer import ConvolutionLayer, configure
from convsel.queries import Status, explain, get_convolution_method, validate
from convsel.reference.quantization import dequantize, quantize
from convsel.runtime.device import Device
from convsel.runtime.lookup import devices
from convsel.runtime.tensor import Tensor
from convsel.selection.result import Candidate, Rejection, Selection

__all__ = [
    "AccuracyError",
    "ActivationFunction",
    "ActivationLayerInfo",
    "ArgumentError",
    "Candidate",
    "Conv2dInfo",
    "ConvProblem",
    "ConvolutionLayer",
    "ConvolutionMethod",
    "ConvselError",
    "DataLayout",
    "DataType",
    "Device",
    "DeviceError",
    "DimensionRoundingType",
    "PadStrideInfo",
    "QuantizationInfo",
    "Rejection",
    "Selection",
    "Size2D",
    "StateError",
    "Status",
    "Tensor",
    "TensorInfo",
    "UnsupportedError",
    "WeightsInfo",
    "calculate_same_pad",
    "configure",
    "conv2d",
    "dequantize",
    "devices",
    "explain",
    "get_convolution_method",
    "quantize",
    "testing",
    "validate",
]
