"""Resize and Upsample, as tables of places and weights."""

import math

import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.onnx.rules.builder import Builder, OnHost, Rule, axis_of, floats
from convsel.frontends.onnx.rules.windows import check_table, windowed
from convsel.graph.operators.window import TapTable
from convsel.graph.values import Array, Value

_RADIUS = {"linear": 1, "bilinear": 1, "cubic": 2}


def _resize(b: Builder, x: Value, *given: Value | None) -> Value:
    """Before operator set 11 there is no region, and places count from the first's own."""
    old = b.node.opset < 11 or b.node.operator == "Upsample"
    scales, sizes = [*given[not old :], None, None][:2]
    transform = b.get("coordinate_transformation_mode", "asymmetric" if old else "half_pixel")
    if transform == "tf_crop_and_resize" or not x.size:
        raise OnHost("there is no kernel for cropping as it resizes" if x.size else "it is empty")
    axes = [axis_of(axis, x.rank) for axis in b.get("axes") or range(x.rank)]
    before, mode, tables = np.array([x.shape[axis] for axis in axes]), b.get("mode", "nearest"), []
    if sizes and sizes.size:
        after = b.contents(sizes)
        factors = (after / before).astype(np.float32)
        if (policy := b.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            factors[:] = factors.min() if policy == "not_larger" else factors.max()
            after = np.floor(factors * before + 0.5)
    else:
        factors = np.array(b.listed("scales", scales), np.float32)
        after = np.floor(factors * before.astype(np.float32))
    if not (factors > 0).all():
        raise ArgumentError(f"its scales are {factors.tolist()}, but must be positive")
    for axis, count, scale in zip(axes, map(int, after), factors, strict=True):
        if (count, scale) == (size := x.shape[axis], 1):
            continue
        check_table(count, 4)
        places = _sources(transform, size, count, scale)
        if mode == "nearest":
            rule = b.get("nearest_mode", ("floor" if scale >= 1 else "ceil") if old else "")
            tables.append(TapTable(axis, np.clip(_nearest(places, rule), 0, size - 1)[:, None]))
        else:
            floats(x)
            tables.append(_interpolation(b, axis, places, size, float(scale)))
    return windowed(b, x, tables, "PICK" if mode == "nearest" else "WEIGHTED_SUM")


def _sources(transform: str, size: int, count: int, scale: np.float32) -> Array:
    """Where each output lies in the input. In floats, so that ties fall as in ONNX Runtime."""
    i = np.arange(count, dtype=np.float32)
    match transform:
        case "half_pixel":
            return (i + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return size / 2 * (1 - count / (scale * size)) + (i + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return (i + 0.5) / scale - 0.5 if count > 1 else i
        case "align_corners":
            return i * (size - 1) / max(count - 1, 1)
        case "asymmetric":
            return i / scale
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
    raise ArgumentError(f"ONNX has no coordinate_transformation_mode {transform!r}")


def _nearest(places: Array, rule: str) -> Array:
    rounded = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_ceil": np.floor(places + 0.5),
        "round_prefer_floor": np.ceil(places - 0.5),
    }
    return np.asarray(rounded[rule or "round_prefer_floor"], int)


def _interpolation(b: Builder, axis: int, sources: Array, size: int, scale: float) -> TapTable:
    """Against aliasing, the filter is stretched over all the inputs that an output stands for."""
    radius, squeeze = _RADIUS[b.get("mode")], min(scale, 1) if b.get("antialias") else 1
    reach = math.ceil(radius / squeeze)
    check_table(len(sources), 2 * reach)
    places = np.floor(sources).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    d, a = np.abs(places - sources[:, None]) * squeeze, b.get("cubic_coeff_a", -0.75)
    near, far = ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    weights = np.where(d >= radius, 0, 1 - d if radius == 1 else np.where(d <= 1, near, far))
    if b.get("exclude_outside"):
        weights = weights * ((places >= 0) & (places < size))
    return TapTable(axis, np.clip(places, 0, size - 1), weights / weights.sum(1, keepdims=True))


RULES: dict[str, Rule] = {"Resize": _resize, "Upsample": _resize}
