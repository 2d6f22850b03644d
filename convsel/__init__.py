"""Convolution on any OpenCL device, with a reason for the method it picks.

The public API is the names listed here and in `convsel.grad`, `convsel.testing`, `convsel.scipy`,
`convsel.signal`, `convsel.onnx` and `convsel.torch`. No other submodule is part of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from convsel.engine.trace import Stage, Trace
from convsel.errors import (
    AccuracyError,
    ArgumentError,
    ConvselError,
    DeviceError,
    KernelFault,
    StateError,
    UnsupportedError,
    WorkerError,
)
from convsel.frontends.acl.convolution_layer import ConvolutionLayer, configure
from convsel.frontends.acl.queries import Status, explain, get_convolution_method, validate
from convsel.frontends.acl.together import configure_all
from convsel.frontends.functional.forward import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from convsel.problem.data_types import DataType
from convsel.problem.enums import (
    ActivationFunction,
    ConvolutionMethod,
    DataLayout,
    DimensionRoundingType,
    TuningMode,
)
from convsel.problem.geometry import calculate_same_pad
from convsel.problem.infos import (
    ActivationLayerInfo,
    Conv2dInfo,
    PadStrideInfo,
    QuantizationInfo,
    Size2D,
    TensorInfo,
    WeightsInfo,
)
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import dequantize, quantize
from convsel.problem.volume_infos import Conv3dInfo, Padding3D, Size3D
from convsel.runtime.device import Device
from convsel.runtime.lookup import devices
from convsel.runtime.tensors.tensor import Tensor
from convsel.runtime.threads import get_num_threads, set_num_threads
from convsel.selection.result import Candidate, Rejection, Selection
from convsel.tuning.store import export_records, merge_records
from convsel.tuning.tuner import tune

if TYPE_CHECKING:
    from convsel import grad, scipy, signal, testing
    from convsel.diagnostics.diagnose import Diagnosis, diagnose, replay
    from convsel.diagnostics.fuzz import fuzz
    from convsel.diagnostics.fuzzing.result import FuzzFailure, FuzzResult

__all__ = [
    "AccuracyError",
    "ActivationFunction",
    "ActivationLayerInfo",
    "ArgumentError",
    "Candidate",
    "Conv2dInfo",
    "Conv3dInfo",
    "ConvProblem",
    "ConvolutionLayer",
    "ConvolutionMethod",
    "ConvselError",
    "DataLayout",
    "DataType",
    "Device",
    "DeviceError",
    "Diagnosis",
    "DimensionRoundingType",
    "FuzzFailure",
    "FuzzResult",
    "KernelFault",
    "PadStrideInfo",
    "Padding3D",
    "QuantizationInfo",
    "Rejection",
    "Selection",
    "Size2D",
    "Size3D",
    "Stage",
    "StateError",
    "Status",
    "Tensor",
    "TensorInfo",
    "Trace",
    "TuningMode",
    "UnsupportedError",
    "WeightsInfo",
    "WorkerError",
    "calculate_same_pad",
    "configure",
    "configure_all",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dequantize",
    "devices",
    "diagnose",
    "explain",
    "export_records",
    "fuzz",
    "get_convolution_method",
    "get_num_threads",
    "grad",
    "merge_records",
    "quantize",
    "replay",
    "scipy",
    "set_num_threads",
    "signal",
    "testing",
    "tune",
    "validate",
]

_LAZY_MODULES = ("grad", "onnx", "scipy", "signal", "testing", "torch")
_LAZY_NAMES = {
    "Diagnosis": "diagnostics.diagnose",
    "FuzzFailure": "diagnostics.fuzzing.result",
    "FuzzResult": "diagnostics.fuzzing.result",
    "diagnose": "diagnostics.diagnose",
    "fuzz": "diagnostics.fuzz",
    "replay": "diagnostics.diagnose",
}


def __getattr__(name: str) -> Any:
    """Import at first use what most programs do not need, and what needs an extra."""
    if name in _LAZY_MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        return getattr(import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
