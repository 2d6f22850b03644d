"""ONNX's message types and shape inference, without the rest of its package.

Importing `onnx` takes seconds, mostly to register number types that reading shapes never needs.
"""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any, NamedTuple

from convsel.errors import ArgumentError


class Core(NamedTuple):
    """The generated protobuf classes, and the compiled extension."""

    messages: Any
    native: Any


@cache
def core() -> Core:
    """Both modules. A later `import onnx` finds them loaded, and goes on as usual."""
    if (package := find_spec("onnx")) is None:
        raise ArgumentError("reading a model needs the onnx extra: pip install 'convsel[onnx]'")
    shell = module_from_spec(package)
    sys.modules.setdefault("onnx", shell)
    try:
        return Core(import_module("onnx.onnx_ml_pb2"), import_module("onnx.onnx_cpp2py_export"))
    finally:
        if sys.modules["onnx"] is shell:
            del sys.modules["onnx"]
