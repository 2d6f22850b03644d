"""Resize and Upsample, as tables of the inputs that each output reads and of their weights."""

import math

import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.onnx.rules.builder import (
    Builder,
    NoKernel,
    Rule,
    float_type,
    normalize_axis,
    require_elements,
)
from convsel.frontends.onnx.rules.windows import apply_tables, check_table_size
from convsel.graph.operators.window import TapTable
from convsel.graph.values import Array, Value

_FILTER_RADIUS = {"linear": 1, "bilinear": 1, "cubic": 2}
_TIE_TOLERANCE = 1e-6
"""As in ONNX Runtime, a position this near to the middle of two inputs counts as a tie."""


def _resize(b: Builder, x: Value, *given: Value | None) -> Value:
    """Before operator set 11 there is no region of interest, and the defaults differ."""
    is_old = b.node.opset < 11 or b.node.operator == "Upsample"
    scales, sizes = [*given[not is_old :], None, None][:2]
    transform = b.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    if transform == "tf_crop_and_resize":
        raise NoKernel("there is no kernel for cropping as it resizes")
    require_elements(x)
    axes = [normalize_axis(axis, x.rank) for axis in b.get("axes") or range(x.rank)]
    before = np.array([x.shape[axis] for axis in axes])
    after, factors = _output_sizes(b, before, scales, sizes)
    if np.array_equal(before, after):
        return x  # ONNX Runtime copies the input, even if the scales are not quite 1.
    mode, tables = b.get("mode", "nearest"), []
    for axis, count, scale in zip(axes, map(int, after), factors, strict=True):
        size = x.shape[axis]
        if count == size and (scale == 1 or b.get("antialias")):
            continue
        check_table_size(count, 4)
        positions = _source_positions(transform, size, count, scale)
        if mode == "nearest":
            rule = b.get("nearest_mode", ("floor" if scale >= 1 else "ceil") if is_old else "")
            tables.append(TapTable(axis, np.clip(_nearest(positions, rule), 0, size - 1)[:, None]))
        else:
            float_type(x)
            tables.append(_interpolation(b, axis, positions, size, float(scale)))
    return apply_tables(b, x, tables, "PICK" if mode == "nearest" else "WEIGHTED_SUM")


def _output_sizes(
    b: Builder, before: Array, scales: Value | None, sizes: Value | None
) -> tuple[Array, Array]:
    """Return each resized axis's new size and its scale, of which the node gives one."""
    if sizes and sizes.size:
        after = b.contents(sizes)
        factors = (after / before).astype(np.float32)
        if (policy := b.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            factors[:] = factors.min() if policy == "not_larger" else factors.max()
            after = np.floor(factors * before.astype(np.float32) + 0.5)
    else:
        factors = np.array(b.parameter("scales", scales), np.float32)
        after = np.floor(factors * before.astype(np.float32))
    if not (factors > 0).all():
        raise ArgumentError(f"its scales are {factors.tolist()}, but must be positive")
    return after, factors


def _source_positions(transform: str, size: int, count: int, scale: np.float32) -> Array:
    """Return where each output lies in the input, with the roundings that ONNX Runtime makes."""
    i = np.arange(count, dtype=np.float32)
    match transform:
        case "half_pixel":
            return (i + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            offset = np.float32(size / 2) * (1 - np.float32(count) / (scale * np.float32(size)))
            return np.asarray(offset + (i.astype(float) + 0.5) / float(scale) - 0.5, np.float32)
        case "pytorch_half_pixel":
            return (i + 0.5) / scale - 0.5 if count > 1 else i
        case "align_corners":
            return i * (size - 1) / max(count - 1, 1)
        case "asymmetric":
            return i / scale
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
    raise ArgumentError(f"ONNX has no coordinate_transformation_mode {transform!r}")


def _nearest(positions: Array, rule: str) -> Array:
    below = np.floor(positions)
    fraction = positions.astype(float) - below
    rounded = {
        "floor": below,
        "ceil": np.ceil(positions),
        "round_prefer_ceil": below + (fraction >= 0.5 - _TIE_TOLERANCE),
        "round_prefer_floor": below + (fraction > 0.5 + _TIE_TOLERANCE),
    }
    return np.asarray(rounded[rule or "round_prefer_floor"], int)


def _interpolation(b: Builder, axis: int, positions: Array, size: int, scale: float) -> TapTable:
    """With `antialias`, the filter is stretched over all the inputs that an output stands for."""
    radius, squeeze = _FILTER_RADIUS[b.get("mode")], min(scale, 1) if b.get("antialias") else 1
    reach = math.ceil(radius / squeeze)
    check_table_size(len(positions), 2 * reach)
    indices = np.floor(positions).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    d, a = np.abs(indices - positions[:, None]) * squeeze, b.get("cubic_coeff_a", -0.75)
    near, far = ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    weights = np.where(d >= radius, 0, 1 - d if radius == 1 else np.where(d <= 1, near, far))
    if b.get("exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < size))
    return TapTable(axis, np.clip(indices, 0, size - 1), weights / weights.sum(1, keepdims=True))


RULES: dict[str, Rule] = {"Resize": _resize, "Upsample": _resize}
