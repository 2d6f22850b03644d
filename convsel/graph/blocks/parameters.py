"""The weights and biases of a block, in the one buffer that cl_kernels/block/block.cl reads."""

import math

import numpy as np

from convsel.graph.blocks.stages import Stage
from convsel.graph.blocks.tiling import Layers
from convsel.graph.operators.convolution import Convolution
from convsel.graph.values import Array
from convsel.plan.sizes import ceil_div
from convsel.problem.data_types import DataType

_EXPAND_CHUNK = 512
"""MOST_DEPTH in the kernel."""

WeightedStages = tuple[Stage | None, Stage | None, Stage | None]
"""The expansion, the window and the projection."""


def parameter_starts(stages: WeightedStages, layers: Layers) -> tuple[list[int], int]:
    """Where each stage's parameters start, or -1, and their total size. Both count vectors."""
    starts, size = [], 0
    for stage in stages:
        depth = _depth(stage, layers) if stage else 0
        starts.append(size if depth else -1)
        if stage and depth:
            size += _vectors(stage, layers) * (1 + depth)
    return starts, size


def packed_parameters(stages: WeightedStages, layers: Layers) -> Array:
    """For each stage and chunk of its depth, and each vector of filters, the rows of the chunk."""
    window_chunk = _EXPAND_CHUNK if layers.group_channels > 1 else None
    expand_chunk = _EXPAND_CHUNK if layers.stem else layers.steps(_EXPAND_CHUNK)
    chunks = expand_chunk, window_chunk, layers.steps(layers.chunk_slabs * 2 * layers.lanes)
    pieces = []
    for stage, chunk in zip(stages, chunks, strict=True):
        if stage and (depth := _depth(stage, layers)):
            filters = np.zeros((_vectors(stage, layers) * layers.lanes, 1 + depth), np.float32)
            _fill(filters[: stage.output.shape[1]], stage, layers)
            by_vector = filters.reshape(-1, layers.lanes, 1 + depth).swapaxes(1, 2)
            pieces += np.split(by_vector, range(1, 1 + depth, chunk) if chunk else [], axis=1)
    return np.concatenate(pieces, None)


def _depth(stage: Stage, layers: Layers) -> int:
    """The steps of one filter, each of which has a float or a pair of BF16."""
    taps = math.prod(axis.kernel for axis in stage.axes or ())
    return 0 if stage.kind == "maximum" else taps * layers.steps(stage.group_channels)


def _vectors(stage: Stage, layers: Layers) -> int:
    """A window reads the filters of whole slabs."""
    channels = stage.output.shape[1]
    return 2 * layers.slabs(channels) if stage.is_window else ceil_div(channels, layers.lanes)


def _fill(filters: Array, stage: Stage, layers: Layers) -> None:
    """Write each filter's bias and then its weights into a row."""
    if not isinstance(conv := stage.operator, Convolution):
        filters[:, 1:] = 1 / _depth(stage, layers)
        return
    filters[:, 0] = 0 if conv.bias is None else conv.bias
    weights = conv.weights_by_filter().astype(np.float32, copy=False)
    if conv.filter_scales is not None:
        weights = weights * conv.filter_scales.astype(np.float32)[:, None]
    if layers.is_paired and stage.kind != "depthwise":
        weights = _paired(weights.reshape(len(weights), stage.group_channels, -1))
    filters[:, 1:] = weights


def _paired(weights: Array) -> Array:
    """Round [filter][channel][tap] to BF16, with each two channels in the place of a float."""
    filters, channels, taps = weights.shape
    even = np.pad(weights, ((0, 0), (0, channels % 2), (0, 0))).astype(DataType.BF16.dtype)
    pairs = np.ascontiguousarray(even.reshape(filters, -1, 2, taps).swapaxes(2, 3))
    return pairs.view(np.float32).reshape(filters, -1)
