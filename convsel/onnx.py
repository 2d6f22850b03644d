"""ONNX's convolutions on convsel: `ReferenceEvaluator(model, new_ops=convsel.onnx.OPS)`."""

try:
    import onnx  # noqa: F401
except ImportError as error:
    raise ImportError("convsel.onnx needs the onnx extra: pip install 'convsel[onnx]'") from error

from convsel.integrations.onnx.operators import OPS

__all__ = ["OPS"]
