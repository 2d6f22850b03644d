"""ONNX models on convsel.

`InferenceSession` runs a whole model. `ReferenceEvaluator(model, new_ops=convsel.onnx.OPS)` puts
only its convolutions on the device.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if not all(map(find_spec, ("onnx", "onnx_ir", "onnxruntime"))):
    raise ImportError("convsel.onnx needs the onnx extra: pip install 'convsel[onnx]'")

from convsel.frontends.onnx.model.structure import ModelMetadata, NodeArg
from convsel.frontends.onnx.report import NodeReport, Report
from convsel.frontends.onnx.session import InferenceSession

if TYPE_CHECKING:
    from convsel.frontends.onnx.operators import OPS

__all__ = ["OPS", "InferenceSession", "ModelMetadata", "NodeArg", "NodeReport", "Report"]


def __getattr__(name: str) -> Any:
    """`OPS` needs ONNX's reference evaluator, which is slow to import."""
    if name == "OPS":
        from convsel.frontends.onnx.operators import OPS

        return OPS
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
