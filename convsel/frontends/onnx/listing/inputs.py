"""Giving sizes to a model's inputs from the command line's options."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.onnx.host.shape_inference import Inferred
from convsel.frontends.onnx.model.structure import Model, NodeArg
from convsel.graph.values import Array
from convsel.workloads.model_sizes import Sizes


def named_samples(model: Model, samples: Mapping[str, Array], path: Path) -> dict[str, Array]:
    """Return a sample for each input, cast to that input's type."""
    inputs = {each.name: each for each in model.inputs}
    only = next(iter(inputs)) if len(inputs) == 1 else ""
    found = {name or only: array for name, array in samples.items()}
    if found.keys() != inputs.keys():
        wanted = " ".join(f"--sample {name}=FILE.npy" for name in inputs)
        raise ArgumentError(f"{path} needs one sample for each of its inputs: {wanted}")
    for name, array in found.items():
        if (dtype := inputs[name].dtype) is not None:
            if not np.can_cast(array.dtype, dtype, "same_kind"):
                raise ArgumentError(f"the sample of {name!r} is {array.dtype}, not {dtype}")
            found[name] = array.astype(dtype)
    return found


def sized_inputs(model: Model, sizes: Sizes, path: Path) -> tuple[dict[str, Inferred], bool]:
    """Return the inputs with all their sizes, and whether those agree with the declared ones."""
    symbols = {size for each in model.inputs for size in each.shape or () if isinstance(size, str)}
    names = {each.name for each in model.inputs}
    for flag, given, known in (("--dim", sizes.dims, symbols), ("--shape", sizes.shapes, names)):
        if unknown := [name for name in given if name not in known]:
            listed = ", ".join(map(repr, sorted(known))) or "none"
            raise ArgumentError(f"{flag} names {unknown[0]!r}, but {path} has {listed}")
    inputs, missing_flags, as_declared = {}, [], True
    for each in model.inputs:
        declared = Inferred(model.declared_types.get(each.name) or Inferred().type)
        if each.dtype is None or (each.shape is None and each.name not in sizes.shapes):
            inputs[each.name] = declared
            continue
        shape = _shape(each, sizes)
        for size in () if each.name in sizes.samples else shape:
            if isinstance(size, str):
                missing_flags.append(f"--dim {size}=N")
            elif not size:
                missing_flags.append(f"--shape {each.name}=NxCxHxW")
        dims = [size if isinstance(size, int) else None for size in shape]
        inputs[each.name], before = (
            Inferred.tensor(declared.element_type, dims),
            declared.dims or [],
        )
        as_declared &= len(before) == len(dims) and all(
            not old or old == new for old, new in zip(before, dims, strict=True)
        )
    if missing_flags:
        raise ArgumentError(
            f"{path} has symbolic sizes; give {' '.join(dict.fromkeys(missing_flags))}, or a sample"
            " of each input with --sample NAME=FILE.npy"
        )
    return inputs, as_declared


def _shape(declared: NodeArg, sizes: Sizes) -> list[int | str | None]:
    """`--batch` fills an open first axis, and replaces a fixed one if the input is an image."""
    given = sizes.shapes.get(declared.name, declared.shape or ())
    shape = [sizes.dims.get(size, size) if isinstance(size, str) else size for size in given]
    if sizes.batch and shape and given[0] not in sizes.dims:
        is_fixed = isinstance(shape[0], int) and shape[0] > 0
        shape[0] = shape[0] if is_fixed and len(shape) <= 2 else sizes.batch
    return shape
