"""The networks with their weights, and their ONNX files."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime import quantization

from benchmarks.networks.architectures import NETWORKS
from benchmarks.networks.trained import load_trained


def module_of(name: str) -> Any:
    """Return a network with seeded random weights, or `NAME_trained` with published ones.

    The batch norms of a random network have seen one input, so its values keep their scale.
    """
    if name.endswith("_trained"):
        return load_trained(name.removesuffix("_trained"))
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    module = make()
    if norms := [each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
            torch.nn.init.uniform_(norm.weight, 0.3, 0.8)
            torch.nn.init.normal_(norm.bias, 0.2, 0.2)
        with torch.no_grad():
            module(torch.randn(1, *shape))
    return module.eval()


def write(name: str, batch: int, path: Path, free_sizes: bool = False) -> None:
    """Export a network.

    ONNX Runtime quantizes `NAME_int8` statically, to the QDQ form, and `NAME_dynamic_int8`
    dynamically.
    """
    plain = name.removesuffix("_int8").removesuffix("_dynamic")
    shape = NETWORKS[plain.removesuffix("_trained")][1]
    x = torch.randn(batch, *shape, generator=torch.Generator().manual_seed(1))
    free = {"x": {0: "batch", 2: "height", 3: "width"}} if free_sizes else None
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module_of(plain), (x,), path, input_names=["x"], dynamic_axes=free, dynamo=False
        )
    unsigned = quantization.QuantType.QUInt8
    if name.endswith("_dynamic_int8"):
        quantization.quantize_dynamic(path, path, weight_type=unsigned)
    elif name.endswith("_int8"):
        samples = _Samples([{"x": x.numpy()}])
        quantization.quantize_static(
            path, path, samples, per_channel=True, activation_type=unsigned
        )


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: list[dict[str, np.ndarray[Any, Any]]]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Any:
        return next(self._feeds, None)
