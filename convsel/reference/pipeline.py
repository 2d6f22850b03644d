"""What surrounds a NumPy algorithm: layout, offsets, padding, groups and the epilogue."""

from typing import Any

import numpy as np

from convsel.problem.enums import DataLayout, DataType
from convsel.problem.problem import ConvProblem
from convsel.reference.activations import activate
from convsel.reference.algorithms import Algorithm, Array
from convsel.reference.quantization import OutputStage, offsets_of


def convolve(algorithm: Algorithm, p: ConvProblem, x: Array, w: Array, b: Array) -> Array:
    """Run one algorithm on whole tensors. Float32 sums floats; float64 sums integers exactly."""
    work: type[np.floating[Any]] = np.float64 if p.data_type.is_quantized else np.float32
    images = x.reshape(p.src_shape).astype(work) - offsets_of(p.src_quantization).astype(work)
    filters = w.astype(work) - offsets_of(p.weights_quantization).astype(work).reshape(-1, 1, 1, 1)
    if p.data_layout is DataLayout.NCHW:
        images, filters = np.moveaxis(images, 1, 3), np.moveaxis(filters, 1, 3)
    images = np.pad(images, [(0, 0), (p.pad_top, p.pad_bottom), (p.pad_left, p.pad_right), (0, 0)])
    groups = list(zip(np.split(images, p.groups, 3), np.split(filters, p.groups), strict=True))
    sums = np.empty((p.batch, p.out_height, p.out_width, p.out_channels), work)
    with np.errstate(all="ignore"):
        for n in range(p.batch):
            sums[n] = np.concatenate([algorithm(p, src[n], own) for src, own in groups], axis=2)
        result = _epilogue(p, sums + b.astype(work)).astype(p.dst_type.dtype)
    return result if p.data_layout is DataLayout.NHWC else np.moveaxis(result, 3, 1)


def _epilogue(p: ConvProblem, sums: Array) -> Array:
    if not p.data_type.is_quantized:
        return activate(sums, p.act_info)
    saturated: Array = np.clip(sums, -(2**31), 2**31 - 1)
    return saturated if p.dst_type is DataType.S32 else OutputStage.of(p).apply(saturated)
