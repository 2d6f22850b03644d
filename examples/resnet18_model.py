"""What resnet18.py runs: timm's trained ResNet-18 as an ONNX model, and a photograph for it."""

import argparse
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx.parser
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnxruntime.quantization import QuantType, quantize_static
from safetensors.numpy import load_file
from skimage.data import chelsea
from skimage.io import imread
from skimage.transform import resize

CAT_CLASSES = dict(enumerate(("tabby", "tiger cat", "Persian", "Siamese", "Egyptian cat"), 281))


def photograph(path: str) -> NDArray[np.float32]:
    """The central 224x224 of a file, or of scikit-image's cat, normalised as for training."""
    try:
        photo = imread(path) if path else chelsea()
        rgb = np.broadcast_to(np.atleast_3d(photo)[..., :3], (*photo.shape[:2], 3))
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path} as one photograph: {error}") from None
    side = round(0.95 * min(rgb.shape[:2]))
    top, left = ((size - side) // 2 for size in rgb.shape[:2])
    square = resize(rgb[top : top + side, left : left + side], (224, 224), order=3)
    return np.asarray((square - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225), np.float32)[None]


def resnet18(dtype: str, sample: NDArray[np.float32]) -> Any:
    """From a photograph to each class's odds. An 8-bit model takes its ranges from the sample."""
    trained = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights, kind = (
        {"fc_w": trained["fc.weight"], "fc_b": trained["fc.bias"]},
        10 if dtype == "f16" else 1,
    )
    lines = [f"cast = Cast <to = {kind}> (photo)", "x = Transpose <perm = [0,3,1,2]> (cast)"]

    def node(name: str, call: str) -> str:
        lines.append(f"{name} = {call}")
        return name

    def conv(layer: str, norm: str, x: str, stride: int = 1) -> str:
        gain = trained[f"{norm}.weight"] / np.sqrt(trained[f"{norm}.running_var"] + 1e-5)
        name, w = layer.replace(".", "_"), trained[f"{layer}.weight"] * gain[:, None, None, None]
        weights[f"{name}_w"] = w
        weights[f"{name}_b"] = trained[f"{norm}.bias"] - gain * trained[f"{norm}.running_mean"]
        window = f"strides = {[stride] * 2}, pads = {[w.shape[2] // 2] * 4}"
        return node(name, f"Conv <{window}> ({x}, {name}_w, {name}_b)")

    x = node("relu", f"Relu ({conv('conv1', 'bn1', 'x', 2)})")
    x = node("pool", f"MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> ({x})")
    for block in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
        shrinks, name = f"{block}.downsample.0.weight" in trained, block.replace(".", "_")
        y = node(f"{name}_relu", f"Relu ({conv(f'{block}.conv1', f'{block}.bn1', x, 1 + shrinks)})")
        x = conv(f"{block}.downsample.0", f"{block}.downsample.1", x, 2) if shrinks else x
        x = node(f"{name}_sum", f"Add ({x}, {conv(f'{block}.conv2', f'{block}.bn2', y)})")
        x = node(name, f"Relu ({x})")
    lines += f"mean = GlobalAveragePool ({x})", "flat = Flatten (mean)"
    lines += "fc = Gemm <transB = 1> (flat, fc_w, fc_b)", "logits = Cast <to = 1> (fc)"
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 19]> resnet18 (float[1,224,224,3] photo)'
        f" => (float[1,1000] odds) {{ {' '.join(lines)} odds = Softmax (logits) }}"
    )
    for name, values in weights.items():
        stored = values.astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
        model.graph.initializer.append(onnx.numpy_helper.from_array(stored, name))
    return _quantized(model, sample) if dtype == "int8" else model


def _quantized(model: Any, sample: NDArray[np.float32]) -> Any:
    feeds = iter([{"photo": sample}, None])
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        quantize_static(
            path,
            path,
            SimpleNamespace(get_next=feeds.__next__),
            op_types_to_quantize=["Conv", "Relu", "MaxPool", "Add", "Gemm"],
            per_channel=True,
            activation_type=QuantType.QUInt8,
        )
        return onnx.load(path)
