"""Checking the inputs that a caller gives a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from convsel import engine
from convsel.engine import Device, Tensor, TensorView
from convsel.errors import ArgumentError
from convsel.frontends.onnx.model.structure import NodeArg
from convsel.frontends.onnx.tensors import shape_and_type, to_host
from convsel.graph.values import Value


def check_names(kind: str, given: Iterable[str], known: Sequence[NodeArg]) -> None:
    """Refuse the name of an input or output that the model does not have."""
    names = [each.name for each in known]
    if unknown := [name for name in given if name not in names]:
        raise ArgumentError(f"the model has no {kind} {unknown[0]!r}; it has {names}")


def checked_feed(
    inputs: Sequence[NodeArg], feed: Mapping[str, Any], device: Device
) -> dict[str, Any]:
    """Return every input, once its type and shape are known to be the model's. Nothing is cast."""
    found = {}
    for each in inputs:
        if each.name not in feed:
            check_names("input", feed, inputs)
            if not each.type.startswith("optional"):
                raise ArgumentError(f"the input {each.name!r} is missing")
        found[each.name] = feed.get(each.name)
        if each.dtype is not None:
            found[each.name] = _as_tensor(each, feed[each.name], device)
            shape, dtype = shape_and_type(found[each.name])
            if dtype != each.dtype:
                raise ArgumentError(
                    f"the input {each.name!r} has dtype {dtype}, but the model takes"
                    f" {each.dtype}; cast it with .astype('{each.dtype}')"
                )
            _check_shape(each, shape)
    if len(feed) > len(inputs):
        check_names("input", feed, inputs)
    return found


def _as_tensor(declared: NodeArg, given: Any, device: Device) -> Any:
    if isinstance(given, (np.ndarray, np.generic)):
        return engine.native_contiguous(np.asarray(given))
    if isinstance(given, Tensor):
        return given
    label = f"the input {declared.name!r}"
    if isinstance(given, list | tuple):
        try:
            return np.array(given, declared.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise ArgumentError(f"{label} is no array: {error}") from None
    if not isinstance(operand := engine.as_operand(label, given), TensorView):
        raise ArgumentError(
            f"{label} must be a NumPy array, a Tensor or have __dlpack__,"
            f" not {type(given).__name__}"
        )
    if (gpu := engine.cuda_device_of(operand)) is None:
        return engine.native_contiguous(to_host(operand))
    if device not in (gpu, engine.NUMPY):
        raise ArgumentError(
            f"{label} is on {gpu.name}, but the session is on {device.name}; open it with"
            f" device='{gpu.name}', or move the input"
        )
    return operand


def sized_inputs(
    inputs: Sequence[NodeArg], dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Value]:
    """Describe the inputs. Those that are not in `shapes` get their symbolic sizes from `dims`."""
    check_names("input", shapes, inputs)
    symbols = sorted({d for each in inputs for d in each.shape or () if isinstance(d, str)})
    if unknown := dims.keys() - set(symbols):
        raise ArgumentError(f"the model has no symbolic size {min(unknown)!r}; it has {symbols}")
    found = {}
    for each in inputs:
        if each.dtype is None:
            raise ArgumentError(f"the input {each.name!r} is a {each.type}, which has no shape")
        stated: Any = shapes.get(each.name, each.shape)
        sizes: list[Any] = [None] if stated is None else [dims.get(size, size) for size in stated]
        if wrong := [n for n in sizes if not (isinstance(n, int | np.integer) and n >= 0)]:
            remedy = (
                f"--dim {wrong[0]}=N" if wrong[0] in symbols else f"--shape {each.name}=NxCxHxW"
            )
            raise ArgumentError(
                f"the input {each.name!r} has the shape {stated}, which leaves a size open;"
                f" give {remedy}"
            )
        found[each.name] = Value(tuple(map(int, sizes)), each.dtype)
        _check_shape(each, found[each.name].shape)
    return found


def _check_shape(declared: NodeArg, shape: tuple[int, ...]) -> None:
    """As in ONNX Runtime, two inputs may differ in a symbol, since exporters reuse them freely."""
    if declared.shape is None or declared.shape == list(shape):
        return
    pairs = zip(declared.shape, shape, strict=False)
    if len(shape) != len(declared.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise ArgumentError(
            f"the input {declared.name!r} has shape {shape}, but the model takes"
            f" {tuple(declared.shape)}"
        )
