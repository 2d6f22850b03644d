"""Resize and Upsample, as tables of the inputs that each output reads and of their weights."""

import math
from collections.abc import Mapping
from operator import eq
from typing import Any, TypeAlias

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
from convsel.plan.symbolic import derive

_Resized: TypeAlias = tuple[Array, Array]
"""The new size and the scale of each resized axis."""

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
    before, attributes = [x.shape[axis] for axis in axes], b.node.attributes
    if sizes and sizes.size:
        resized = derive(_from_sizes, before, b.traced_contents(sizes), attributes)
    else:
        stated = b.traced_contents(scales) if scales else b.get("scales")
        resized = derive(_from_scales, before, stated)
    after = [derive(_size_along, resized, number) for number in range(len(axes))]
    if before == after:
        return x  # ONNX Runtime copies the input, even if the scales are not quite 1.
    is_nearest, tables = b.get("mode", "nearest") == "nearest", []
    for number, (axis, size, count) in enumerate(zip(axes, before, after, strict=True)):
        scale = derive(_scale_along, resized, number)
        if count == size and (b.get("antialias") or derive(eq, scale, 1)):
            continue
        if not is_nearest:
            float_type(x)
        given_taps = size, count, scale, transform, is_old, attributes
        tables.append(TapTable.derived(axis, _taps, *given_taps))
    return apply_tables(b, x, tables, "PICK" if is_nearest else "WEIGHTED_SUM")


def _from_sizes(before: list[int], after: Array, attributes: Mapping[str, Any]) -> _Resized:
    factors = (after / before).astype(np.float32)
    if (policy := attributes.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
        factors[:] = factors.min() if policy == "not_larger" else factors.max()
        after = np.floor(factors * np.array(before, np.float32) + 0.5)
    return _checked(after, factors, len(before))


def _from_scales(before: list[int], scales: Any) -> _Resized:
    factors = np.array(scales, np.float32).ravel()
    return _checked(np.floor(factors * np.array(before, np.float32)), factors, len(before))


def _checked(after: Array, factors: Array, count: int) -> _Resized:
    if not (factors > 0).all() or len(factors) != count:
        raise ArgumentError(
            f"its scales are {factors.tolist()}, but must be {count} positive numbers"
        )
    return after, factors


def _size_along(resized: _Resized, number: int) -> int:
    return int(resized[0][number])


def _scale_along(resized: _Resized, number: int) -> Any:
    return resized[1][number]


def _taps(
    size: int,
    count: int,
    scale: np.float32,
    transform: str,
    is_old: bool,
    attributes: Mapping[str, Any],
) -> tuple[Array, Array | None]:
    check_table_size(count, 4)
    positions = _source_positions(transform, size, count, scale)
    if attributes.get("mode", "nearest") != "nearest":
        return _interpolation(attributes, positions, size, float(scale))
    rule = attributes.get("nearest_mode", ("floor" if scale >= 1 else "ceil") if is_old else "")
    return np.clip(_nearest(positions, rule), 0, size - 1)[:, None], None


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


def _interpolation(
    attributes: Mapping[str, Any], positions: Array, size: int, scale: float
) -> tuple[Array, Array]:
    """With `antialias`, the filter is stretched over all the inputs that an output stands for."""
    radius, squeeze = (
        _FILTER_RADIUS[attributes["mode"]],
        min(scale, 1) if attributes.get("antialias") else 1,
    )
    reach = math.ceil(radius / squeeze)
    check_table_size(len(positions), 2 * reach)
    indices = np.floor(positions).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    d, a = np.abs(indices - positions[:, None]) * squeeze, attributes.get("cubic_coeff_a", -0.75)
    near, far = ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    weights = np.where(d >= radius, 0, 1 - d if radius == 1 else np.where(d <= 1, near, far))
    if attributes.get("exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < size))
    return np.clip(indices, 0, size - 1), weights / weights.sum(1, keepdims=True)


RULES: dict[str, Rule] = {"Resize": _resize, "Upsample": _resize}
