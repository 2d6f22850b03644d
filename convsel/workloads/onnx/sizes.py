"""The sizes of a model's inputs, where the user has to give them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from convsel.errors import ArgumentError


@dataclass(frozen=True)
class Sizes:
    """What the user says of a model's sizes."""

    batch: int | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    samples: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Inputs to run the model on. The name of a model's only input may be left empty."""


def free_inputs(graph: Any) -> dict[str, Any]:
    """The inputs that a caller has to give. Old models list their weights as inputs too."""
    constants = {tensor.name for tensor in graph.initializer}
    return {value.name: value for value in graph.input if value.name not in constants}


def bind(graph: Any, sizes: Sizes, path: Path) -> bool:
    """Give every size of the inputs its value. True if the model's recorded shapes still hold."""
    types = {name: value.type.tensor_type for name, value in free_inputs(graph).items()}
    symbols = {dim.dim_param for own in types.values() for dim in own.shape.dim if dim.dim_param}
    for flag, given, known in (("--dim", sizes.dims, symbols), ("--shape", sizes.shapes, types)):
        if unknown := [name for name in given if name not in known]:
            listed = ", ".join(map(repr, sorted(known))) or "none"
            raise ArgumentError(f"{flag} names {unknown[0]!r}, but {path} has {listed}")
    flags, unchanged = [], True
    for name, own in types.items():
        dims = own.shape.dim
        before = [dim.dim_value for dim in dims]
        if name in sizes.shapes:
            del dims[:]
            own.shape.SetInParent()
            for size in sizes.shapes[name]:
                dims.add().dim_value = size
        for axis, dim in enumerate(dims):
            if dim.dim_value > 0 and not (axis == 0 and sizes.batch and len(dims) > 2):
                continue
            if size := sizes.dims.get(dim.dim_param) or (axis == 0 and sizes.batch) or 0:
                dim.dim_value = size
            elif name not in sizes.samples:
                flags.append(
                    f"--dim {dim.dim_param}=N" if dim.dim_param else f"--shape {name}=NxCxHxW"
                )
        unchanged &= len(before) == len(dims) and all(
            old <= 0 or old == dim.dim_value for old, dim in zip(before, dims, strict=True)
        )
    if flags:
        raise ArgumentError(
            f"{path} has symbolic sizes; give {' '.join(dict.fromkeys(flags))}, or a sample of"
            " each input with --sample NAME=FILE.npy"
        )
    return unchanged
