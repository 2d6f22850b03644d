"""Model formats other than ONNX, which are recognised only to say how to convert them."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from convsel.errors import ArgumentError


class _Format(NamedTuple):
    name: str
    suffixes: str
    remedy: str
    signature: bytes = b"(?!)"
    """A pattern for the first bytes, which identify a file whatever its name."""


_TF2ONNX = "convert it with tf2onnx: python -m tf2onnx.convert {} MODEL --output model.onnx"
_FROM_SOURCE = "export ONNX from the framework that it was made from, or use the .onnx it came from"
_SAVED_MODEL = _Format("TensorFlow SavedModel", "", _TF2ONNX.format("--saved-model"))
_FORMATS = (
    _Format("TensorFlow Lite (LiteRT)", ".tflite .lite", _TF2ONNX.format("--tflite"), b"....TFL3"),
    _Format(
        "TensorFlow GraphDef",
        ".pb .pbtxt",
        _TF2ONNX.format("--inputs X:0 --outputs Y:0 --graphdef"),
    ),
    _Format(
        "Keras",
        ".keras .h5 .hdf5",
        'load it in Keras and call model.export("model.onnx", format="onnx"), or use tf2onnx',
    ),
    _Format("PyTorch", ".pt .pth .pt2 .ptl .ckpt", "load it in PyTorch and call torch.onnx.export"),
    _Format("ExecuTorch", ".pte", "call torch.onnx.export on the PyTorch model that it came from"),
    _Format(
        "safetensors",
        ".safetensors",
        "it holds only weights, so load them into their model and call torch.onnx.export, or run"
        " optimum-cli export onnx",
    ),
    _Format("Core ML", ".mlmodel .mlpackage", "convert it with onnxmltools.convert_coreml"),
    _Format("PaddlePaddle", ".pdmodel .pdiparams", "convert it with paddle2onnx"),
    _Format("Caffe", ".caffemodel .prototxt", "convert it with caffe2onnx"),
    _Format("OpenVINO IR", "", _FROM_SOURCE, rb"<\?xml[^>]*>\s*<net\s"),
    _Format("ncnn", "", _FROM_SOURCE, rb"7767517\s"),
    _Format("ONNX Runtime ORT", ".ort", _FROM_SOURCE, b"....ORTM"),
    _Format("TensorRT", ".engine .trt", _FROM_SOURCE),
    _Format("GGUF", ".gguf", _FROM_SOURCE, b"GGUF"),
    _Format("MNN", ".mnn", _FROM_SOURCE),
    _Format("RKNN", ".rknn", _FROM_SOURCE),
    _Format("Qualcomm DLC", ".dlc", _FROM_SOURCE),
)


def refuse_other_model_format(path: str | os.PathLike[str]) -> None:
    """Raise an error that names the format and a way to ONNX, if the path is such a model."""
    if found := _format_of(Path(path)):
        raise ArgumentError(
            f"{path} is in the {found.name} format, but convsel reads only ONNX models;"
            f" {found.remedy}"
        )


def _format_of(path: Path) -> _Format | None:
    if path.name == "saved_model.pb" or os.path.isfile(path / "saved_model.pb"):
        return _SAVED_MODEL
    start = b""
    if os.path.isfile(path):  # reading from a pipe would consume it
        with suppress(OSError), path.open("rb") as file:
            start = file.read(256)
    if start.startswith(b"\x93NUMPY"):
        return None
    by_content = [each for each in _FORMATS if re.match(each.signature, start, re.DOTALL)]
    by_name = [each for each in _FORMATS if path.suffix.lower() in each.suffixes.split()]
    return next(iter(by_content + by_name), None)
