"""Checking what a caller gives a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.onnx.model.structure import NodeArg
from convsel.graph.values import Value
from convsel.runtime.tensors.arrays import DeviceArray, clean
from convsel.runtime.tensors.tensor import Tensor


def check_names(kind: str, given: Iterable[str], known: Sequence[NodeArg]) -> None:
    """Refuse a name that the model does not have."""
    names = [each.name for each in known]
    if unknown := [name for name in given if name not in names]:
        raise ArgumentError(f"the model has no {kind} {unknown[0]!r}; it has {names}")


def checked_feed(inputs: Sequence[NodeArg], feed: Mapping[str, Any]) -> dict[str, Any]:
    """Every input, once its type and shape are known to be the model's. Nothing is cast."""
    if not isinstance(feed, Mapping):
        raise ArgumentError(f"the inputs go in a dict by their names, not a {type(feed).__name__}")
    check_names("input", feed, inputs)
    found, shapes = {}, {}
    for each in inputs:
        if each.name not in feed and not each.type.startswith("optional"):
            raise ArgumentError(f"the input {each.name!r} is missing")
        found[each.name] = given = feed.get(each.name)
        if each.dtype is None:
            continue
        if isinstance(given, list | tuple):
            try:
                given = np.array(given, each.dtype)
            except (ValueError, TypeError, OverflowError) as error:
                raise ArgumentError(f"the input {each.name!r} is no array: {error}") from None
        if isinstance(given, np.ndarray | np.generic):
            given = clean(np.asarray(given))
        elif not isinstance(given, Tensor):
            raise ArgumentError(
                f"the input {each.name!r} must be a NumPy array or a Tensor,"
                f" not {type(given).__name__}"
            )
        found[each.name], value = given, describe(given)
        if value.dtype != each.dtype:
            raise ArgumentError(
                f"the input {each.name!r} has dtype {value.dtype}, but the model takes"
                f" {each.dtype}; cast it with .astype('{each.dtype}')"
            )
        shapes[each.name] = value.shape
    _check_shapes(inputs, shapes)
    return found


def describe(data: Any) -> Value:
    """The shape and type of anything that passes between nodes."""
    if isinstance(data, Tensor):
        return Value(data.info.shape, data.info.data_type.dtype)
    if isinstance(data, np.ndarray | DeviceArray):
        return Value(data.shape, data.dtype)
    return Value((), np.dtype(object))


def sized_inputs(
    inputs: Sequence[NodeArg], dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Value]:
    """The inputs, with their symbolic sizes from `dims` unless they have whole `shapes`."""
    check_names("input", shapes, inputs)
    symbols = sorted({d for each in inputs for d in each.shape or () if isinstance(d, str)})
    if unknown := dims.keys() - set(symbols):
        raise ArgumentError(f"the model has no symbolic size {min(unknown)!r}; it has {symbols}")
    found = {}
    for each in inputs:
        if each.dtype is None:
            raise ArgumentError(f"the input {each.name!r} is a {each.type}, which has no shape")
        own: Any = shapes.get(each.name, each.shape)
        sizes: list[Any] = [None] if own is None else [dims.get(size, size) for size in own]
        if wrong := [n for n in sizes if not (isinstance(n, int | np.integer) and n >= 0)]:
            remedy = (
                f"--dim {wrong[0]}=N" if wrong[0] in symbols else f"--shape {each.name}=NxCxHxW"
            )
            raise ArgumentError(
                f"the input {each.name!r} has the shape {own}, which leaves a size open;"
                f" give {remedy}"
            )
        found[each.name] = Value(tuple(map(int, sizes)), each.dtype)
    _check_shapes(inputs, {name: value.shape for name, value in found.items()})
    return found


def _check_shapes(inputs: Sequence[NodeArg], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """As in ONNX Runtime, two inputs may differ in a symbol, since exporters reuse them freely."""
    for each in inputs:
        if each.shape is None or (shape := shapes.get(each.name)) is None:
            continue
        pairs = zip(each.shape, shape, strict=False)
        if len(shape) != len(each.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise ArgumentError(
                f"the input {each.name!r} has shape {shape}, but the model takes"
                f" {tuple(each.shape)}"
            )
