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
        depth = _depth(stage) if stage else 0
        starts.append(size if depth else -1)
        if stage and depth:
            steps = layers.steps(depth) if _is_paired(stage, layers) else depth
            size += _vectors(stage, layers) * (1 + steps)
    return starts, size


def packed_parameters(stages: WeightedStages, layers: Layers) -> Array:
    """For each stage and chunk of its depth, and each vector of filters, the rows of the chunk."""
    window_chunk = _EXPAND_CHUNK if layers.group_channels > 1 else None
    chunks = _EXPAND_CHUNK, window_chunk, layers.chunk_slabs * 2 * layers.lanes
    pieces = []
    for stage, chunk in zip(stages, chunks, strict=True):
        if stage and (depth := _depth(stage)):
            filters = np.zeros((_vectors(stage, layers) * layers.lanes, 1 + depth), np.float32)
            _fill(filters[: stage.output.shape[1]], stage)
            if chunk and _is_paired(stage, layers):
                filters, depth, chunk = _paired(filters), layers.steps(depth), layers.steps(chunk)
            by_vector = filters.reshape(-1, layers.lanes, 1 + depth).swapaxes(1, 2)
            pieces += np.split(by_vector, range(1, 1 + depth, chunk) if chunk else [], axis=1)
    return np.concatenate(pieces, None)


def _is_paired(stage: Stage, layers: Layers) -> bool:
    return layers.is_paired and stage.kind == "pointwise"


def _paired(filters: Array) -> Array:
    """Round the weights after each bias to BF16, and put two of them in the place of a float."""
    weights = np.pad(filters[:, 1:], ((0, 0), (0, filters[0, 1:].size % 2)))
    return np.hstack([filters[:, :1], weights.astype(DataType.BF16.dtype).view(np.float32)])


def _depth(stage: Stage) -> int:
    """The weights of one filter."""
    taps = math.prod(axis.kernel for axis in stage.axes or ())
    return 0 if stage.kind == "maximum" else taps * stage.group_channels


def _vectors(stage: Stage, layers: Layers) -> int:
    """A window reads the filters of whole slabs."""
    channels = stage.output.shape[1]
    return 2 * layers.slabs(channels) if stage.is_window else ceil_div(channels, layers.lanes)


def _fill(filters: Array, stage: Stage) -> None:
    """Write each filter's bias and then its weights into a row."""
    if not isinstance(conv := stage.operator, Convolution):
        filters[:, 1:] = 1 / _depth(stage)
        return
    filters[:, 0] = 0 if conv.bias is None else conv.bias
    filters[:, 1:] = conv.weights_by_filter()
    if conv.filter_scales is not None:
        filters[:, 1:] *= conv.filter_scales.astype(np.float32)[:, None]
