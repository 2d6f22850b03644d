"""Calls on Dask arrays. Each block is filtered with the halo that its outputs need."""

import math
import sys
from collections.abc import Iterator
from copy import deepcopy
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from convsel.engine import DeviceLike, find_device
from convsel.errors import ArgumentError
from convsel.frontends.scipy.function import Arguments, Function
from convsel.frontends.scipy.reading.calls import (
    UNUSUAL,
    Array,
    ComposedCall,
    CorrelationCall,
    SeparableCall,
    prefers_device,
)
from convsel.plan.sizes import round_up
from convsel.problem.correlation import DType
from convsel.problem.enums import Border
from convsel.problem.placeholder import Placeholder
from convsel.problem.separable import Extrapolation, Pass

_SURELY_ON_DEVICE = 1e-3
"""Of SciPy's seconds. The whole array would go to the device, so even its small blocks do."""


class Reach(NamedTuple):
    """How the outputs along an axis depend on the inputs. Output i lies at input i * down / up."""

    outputs: int
    depth: int = 0
    """How far from its own place an output's inputs lie, at most."""
    least_chunk: float = 1
    """Infinite if the axis cannot be split."""
    wraps: bool = False
    up: int = 1
    down: int = 1

    def chunks(self, given: tuple[int, ...]) -> tuple[int, ...]:
        """The nearest chunks that are long enough, and that start at the place of an output."""
        size, cuts = sum(given), [0]
        least = max(self.least_chunk, self.depth)
        for cut in accumulate(given):
            cut = round_up(cut, self.down)
            if cut - cuts[-1] >= least and size - cut >= least:
                cuts.append(cut)
        return tuple([end - start for start, end in pairwise([*cuts, size])])

    def kept(self, chunks: tuple[int, ...]) -> Iterator[slice]:
        """For each chunk, its own outputs among those of the chunk with its halo."""
        starts = [start * self.up // self.down for start in accumulate(chunks[:-1], initial=0)]
        halo = self.depth * self.up // self.down if len(chunks) > 1 else 0
        for start, end in pairwise([*starts, self.outputs]):
            skipped = halo if start or self.wraps else 0
            yield slice(skipped, skipped + end - start)


class BlockFilter(NamedTuple):
    """Runs a call on one block, in whichever process holds it."""

    module: str
    name: str
    array: str
    given: Arguments
    kept: list[list[slice]]
    on_device: bool

    def filtered(self, block: Array, block_id: tuple[int, ...]) -> Array:
        """The block's own outputs."""
        function = getattr(import_module(f"convsel.{self.module}"), self.name)
        token = prefers_device.set(self.on_device)
        try:
            result: Array = function(**self.given, **{self.array: block})
        finally:
            prefers_device.reset(token)
        return result[tuple([slices[i] for slices, i in zip(self.kept, block_id, strict=True)])]


def is_lazy(value: object) -> bool:
    """Whether something is a Dask array."""
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def run(function: Function, given: Arguments) -> Any:
    """The result, as a Dask array. A second array, which is the kernel, is computed at once."""
    array, read = with_placeholder(function, given)
    x, call = given[array], function.read(**read)
    if isinstance(call, ComposedCall):
        return call.run(x)
    if isinstance(call, str):
        reaches, dtype = _along_whole_lines(function, read, array, call)
    elif isinstance(call, SeparableCall):
        reaches, dtype = _separable_reaches(call), call.filter.dtype
    else:
        reaches, dtype = (
            _correlation_reaches(call, array == function.arrays[0]),
            call.correlation.dtype,
        )
    chunks = tuple(map(Reach.chunks, reaches, x.chunks))
    if chunks != x.chunks:  # axes that had to be joined leave less room for the others
        grown = math.prod(map(max, chunks)) > 4 * math.prod(x.chunksize)
        free = {
            a: "auto" for a, reach in enumerate(reaches) if grown and reach == Reach(x.shape[a])
        }
        x = x.rechunk(dict(enumerate(chunks)) | free)
    kept = [list(reach.kept(sizes)) for reach, sizes in zip(reaches, x.chunks, strict=True)]
    others = {name: value for name, value in read.items() if name != array}
    # The caller may change a kernel or a list before the blocks are computed.
    others = deepcopy(others | {"device": _name_of(others.get("device"))})
    on_device = isinstance(call, SeparableCall) and call.scipy_seconds >= _SURELY_ON_DEVICE
    block_filter = BlockFilter(function.module, function.name, array, others, kept, on_device)
    return sys.modules["dask.array"].map_overlap(
        block_filter.filtered,
        x,
        depth=tuple([r.depth * (n > 1) for r, n in zip(reaches, x.numblocks, strict=True)]),
        boundary=tuple(["periodic" if reach.wraps else "none" for reach in reaches]),
        trim=False,
        allow_rechunk=False,
        chunks=tuple([tuple([each.stop - each.start for each in slices]) for slices in kept]),
        meta=np.empty_like(x._meta, dtype),
    )


def with_placeholder(function: Function, given: Arguments) -> tuple[str, Arguments]:
    """The name of the array that stays lazy, and the arguments with a placeholder for it."""
    array = next(name for name in function.arrays if is_lazy(given[name]))
    x, output = given[array], given.get("output")
    if any(map(math.isnan, x.shape)):
        raise ArgumentError(f"{array} has chunks of unknown size; call compute_chunk_sizes() first")
    if hasattr(output, "shape") and not isinstance(output, type | np.dtype):
        raise ArgumentError(
            f"output must be a dtype, as {array} is a Dask array and so is the result"
        )
    read = {
        name: np.asarray(value)
        if name != array and (name in function.arrays or (is_lazy(value) and name != "zi"))
        else value
        for name, value in given.items()
    }
    return array, read | {array: Placeholder.of(array, x.shape, x.dtype)}


def _name_of(device: DeviceLike) -> str | None:
    """The name by which a worker finds the device."""
    return device if device is None or isinstance(device, str) else find_device(device).name


def _separable_reaches(call: SeparableCall) -> list[Reach]:
    f = call.filter
    reaches = []
    for axis, outputs in enumerate(f.outputs):
        terms = [[p for p in term if p.axis == axis] for term in f.terms]
        if not (passes := [p for term in terms for p in term]):
            reaches.append(Reach(outputs))
            continue
        first, borders = passes[0], {p.border for p in passes}
        depth = round_up(max(sum(map(_depth, term)) for term in terms), first.down)
        wraps = Border.CIRCULAR in borders
        is_whole = Extrapolation.LINE in borders or (wraps and len(borders) > 1)
        least = math.inf if is_whole else max(call.least_size, first.taps)
        reaches.append(Reach(outputs, depth, least, wraps, first.up, first.down))
    return reaches


def _depth(p: Pass) -> int:
    return max(abs(p.before), abs(p.taps - 1 - p.before)) + p.resamples


def _correlation_reaches(call: CorrelationCall, is_first: bool) -> list[Reach]:
    c, g = call.correlation, call.correlation.geometry
    splits = is_first and isinstance(c.x, Placeholder)
    return [
        Reach(
            outputs,
            _depth(Pass(axis, taps, before, outputs)),
            taps,
            c.border is Border.CIRCULAR and taps > 1,
        )
        if splits and axis not in g.bank
        else Reach(outputs, least_chunk=math.inf)
        for axis, (taps, before, outputs) in enumerate(
            zip(g.kernel, g.before, g.outputs, strict=True)
        )
    ]


def _along_whole_lines(
    function: Function, read: Arguments, array: str, reason: str
) -> tuple[list[Reach], DType]:
    """For a filter along one axis that SciPy runs, such as a recursive one. One line shows it."""
    x, parameter = read[array], function.signature.parameters.get("axis")
    is_along_axis = parameter and function.module == "scipy.signal" and read.get("zi") is None
    if reason is UNUSUAL or not parameter or not is_along_axis:
        function.refuse(read, reason, "a Dask array")
    axis = np.lib.array_utils.normalize_axis_index(read.get("axis", parameter.default), x.ndim)
    line = np.zeros([n if a == axis else 1 for a, n in enumerate(x.shape)], x.dtype)
    result = function.by_scipy(read | {array: line})
    whole = Reach(result.shape[axis], least_chunk=math.inf)
    return [whole if a == axis else Reach(n) for a, n in enumerate(x.shape)], result.dtype
