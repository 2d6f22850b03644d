"""Classify a photograph with ResNet-18, every convolution on OpenCL by the selected method."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from safetensors.numpy import load_file
from skimage.data import chelsea
from skimage.io import imread
from skimage.transform import resize

import convsel
from convsel import (
    ActivationFunction,
    ActivationLayerInfo,
    Conv2dInfo,
    ConvProblem,
    DataType,
    PadStrideInfo,
    QuantizationInfo,
    Tensor,
)

MODEL = "timm/resnet18.a1_in1k"
CAT_CLASSES = {
    281: "tabby",
    282: "tiger cat",
    283: "Persian cat",
    284: "Siamese cat",
    285: "Egyptian cat",
}

Array = NDArray[Any]
Convolve = Callable[[str, Array, Array, Array, Conv2dInfo], Array]


def preprocess(photo: Array) -> Array:
    """The central 224x224 of a photograph, normalised as the model was trained, in NHWC."""
    rgb = np.broadcast_to(np.atleast_3d(photo)[..., :3], (*photo.shape[:2], 3))
    side = round(0.95 * min(rgb.shape[:2]))
    top, left = ((size - side) // 2 for size in rgb.shape[:2])
    square = resize(rgb[top : top + side, left : left + side], (224, 224), order=3)
    return np.asarray((square - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225), np.float32)[None]


def forward(weights: dict[str, Array], x: Array, convolve: Convolve) -> Array:
    """The network's logits. Batch normalisation is folded into each convolution."""

    def conv(name: str, norm: str, x: Array, stride: int = 1, relu: bool = False) -> Array:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        w = weights[f"{name}.weight"].transpose(0, 2, 3, 1) * gain[:, None, None, None]
        b = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        pad, act = w.shape[1] // 2, ActivationLayerInfo(ActivationFunction.RELU if relu else None)
        return convolve(
            name, x, w, b, Conv2dInfo(PadStrideInfo(stride, stride, pad, pad), act_info=act)
        )

    x = np.pad(conv("conv1", "bn1", x, 2, relu=True), [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = sliding_window_view(x, (3, 3), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
    for block in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = conv(f"{block}.conv1", f"{block}.bn1", x, 2 if shrinks else 1, relu=True)
        if shrinks:
            x = conv(f"{block}.downsample.0", f"{block}.downsample.1", x, 2)
        x = np.maximum(x + conv(f"{block}.conv2", f"{block}.bn2", y), 0)
    return np.asarray(x.mean(axis=(1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]).ravel()


class Oracle:
    """Convolves in float64, and notes the range of each output for quantization."""

    def __init__(self) -> None:
        self.ranges: dict[str, QuantizationInfo] = {}

    def __call__(self, name: str, x: Array, w: Array, b: Array, info: Conv2dInfo) -> Array:
        problem = ConvProblem.from_args(x.shape, w.shape, conv_info=info, data_layout="nhwc")
        y = convsel.testing.reference(problem, x, w, b)
        self.ranges[name] = covering(y)
        return y


def covering(values: Array) -> QuantizationInfo:
    """The QASYMM8 quantization that just holds these values and zero."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 1e-6)
    return QuantizationInfo((high - low) / 255, round(-low / (high - low) * 255))


def on_device(dtype: str, ranges: dict[str, QuantizationInfo]) -> Convolve:
    """Convolves with convsel in one data type; the values between layers stay float32."""

    def convolve(name: str, x: Array, w: Array, b: Array, info: Conv2dInfo) -> Array:
        if dtype == "int8":
            layer = quantized_layer(x, w, b, info, ranges[name])
            y = convsel.dequantize(layer.run().numpy(), ranges[name])
        else:
            x, w, b = (each.astype(DataType(dtype).dtype) for each in (x, w, b))
            layer = convsel.configure(x, w, b, conv_info=info, data_layout="nhwc")
            y = layer.run().astype(np.float32)
        print(f"{name:<22}{layer.method:<10}{layer.selection.variant}")
        return y

    return convolve


def quantized_layer(
    x: Array, w: Array, b: Array, info: Conv2dInfo, output: QuantizationInfo
) -> convsel.ConvolutionLayer:
    """A layer with a QASYMM8 input and output, and weights scaled per channel."""
    per_tensor = covering(x)
    # A filter that is nearly zero must not make its bias overflow.
    floor = np.maximum(np.abs(b) / per_tensor.scales[0] / 2**24, 1e-12)
    scales = np.maximum(np.abs(w).max(axis=(1, 2, 3)) / 127, floor)
    src, filters = (
        Tensor.from_numpy(
            convsel.quantize(values, own, kind), data_layout="nhwc", quantization_info=own
        )
        for values, own, kind in (
            (x, per_tensor, DataType.QASYMM8),
            (w, QuantizationInfo(tuple(scales.tolist())), DataType.QSYMM8_PER_CHANNEL),
        )
    )
    biases = np.rint(b / (per_tensor.scales[0] * scales)).astype(np.int32)
    return convsel.configure(src, filters, biases, conv_info=info, dst_quantization=output)


def main() -> None:
    """The example."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="by default, scikit-image's cat")
    parser.add_argument("--dtype", choices=("f32", "f16", "int8"), default="f32")
    options = parser.parse_args()
    try:
        x = preprocess(imread(options.photo) if options.photo else chelsea())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.photo} as one photograph: {error}")
    weights, oracle = load_file(hf_hub_download(MODEL, "model.safetensors")), Oracle()
    expected = forward(weights, x, oracle)
    print("Device:", convsel.ConvolutionLayer().device.name)
    logits = forward(weights, x, on_device(options.dtype, oracle.ranges))

    odds = np.exp(logits - logits.max())
    print()
    for index in np.argsort(-logits)[:3]:
        name = CAT_CLASSES.get(int(index), "")
        print(f"ImageNet class {index} {name}: {odds[index] / odds.sum():.1%}")
    difference = abs(logits - expected).max()
    print(f"The oracle's top class is {expected.argmax()}; logits differ by {difference:.1e}")


if __name__ == "__main__":
    main()
