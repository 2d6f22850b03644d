"""Cutting a correlation into pieces of bounded memory."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from convsel.plan.steps import bordered
from convsel.problem.correlation import Correlation, Geometry, Sizes
from convsel.problem.enums import Border

MOST_ELEMENTS = 2**25
"""Of a piece's input with its border. In doubles that is 256 MiB."""
_KERNEL_SHARE = 4
"""A kernel's block is at most this fraction of a piece, as FFT holds it and its spectrum."""


def first_piece(g: Geometry, most: int) -> Geometry:
    """The first and largest piece of at most `most` elements. A small geometry is its own."""
    outputs, taps = list(g.outputs), list(g.taps)

    def spans(limit: int) -> list[int]:
        return [min(n, limit * k) + k - 1 for n, k in zip(outputs, taps, strict=True)]

    def halve(sizes: list[int], axis: int) -> None:
        sizes[axis] -= sizes[axis] // 2

    axes = range(len(taps))
    while math.prod(taps) > 1 and math.prod(spans(1)) > most // _KERNEL_SHARE:
        halve(taps, max(axes, key=taps.__getitem__))
    while True:
        bank = max(g.bank, key=outputs.__getitem__, default=None)
        kernels = math.prod([outputs[axis] for axis in g.bank])
        if (
            bank is not None
            and kernels > 1
            and kernels * math.prod(spans(1)) > most // _KERNEL_SHARE
        ):
            halve(outputs, bank)
        elif math.prod(spans(most)) > most:
            # Cuts across the outermost axis leave the pieces contiguous.
            roomy = [axis for axis in axes if outputs[axis] >= 8 * taps[axis] - 6]
            widest = max(axes, key=lambda axis: (outputs[axis] - 1) / taps[axis])
            halve(outputs, roomy[0] if roomy else widest)
        else:
            break
    kernel = tuple([outputs[axis] if axis in g.bank else taps[axis] for axis in axes])
    if (kernel, tuple(outputs)) == (g.kernel, g.outputs) and math.prod(g.size) <= most:
        return g
    size = tuple(map(min, g.size, spans(most)))
    return Geometry(size, kernel, g.before, tuple(outputs), g.bank)


def _cuts(sizes: Sizes, steps: Sizes) -> Iterator[tuple[slice, ...]]:
    axes = zip(sizes, steps, strict=True)
    return product(*([slice(i, min(i + step, n)) for i in range(0, n, step)] for n, step in axes))


def pieces(
    c: Correlation, first: Geometry
) -> Iterator[tuple[tuple[slice, ...], Iterator[Correlation]]]:
    """Each part of the result, and the correlations that add up to it."""
    g = c.geometry

    def terms(outputs: tuple[slice, ...]) -> Iterator[Correlation]:
        return (_piece(c, outputs, taps) for taps in _cuts(g.taps, first.taps))

    return ((outputs, terms(outputs)) for outputs in _cuts(g.outputs, first.outputs))


def _piece(c: Correlation, outputs: tuple[slice, ...], taps: tuple[slice, ...]) -> Correlation:
    g, inputs, weights, before, gathered = c.geometry, [], [], [], {}
    for axis, (span, part, size) in enumerate(zip(outputs, taps, g.size, strict=True)):
        start = span.start + part.start - g.before[axis]
        stop = span.stop + part.stop - 1 - g.before[axis]
        kept = slice(min(max(start, 0), size - 1), max(min(stop, size), 1))
        if c.border is not Border.ZEROS and (start < 0 or stop > size):
            kept = slice(0, size)
            if stop - start < size:
                gathered[axis] = bordered(np.arange(start, stop), size, c.border)
        inputs.append(kept)
        weights.append(span if axis in g.bank else part)
        before.append(0 if axis in g.bank or axis in gathered else kept.start - start)
    x, w = c.x[tuple(inputs)], c.w[tuple(weights)]
    if gathered:
        x = x[np.ix_(*(gathered.get(axis, np.arange(n)) for axis, n in enumerate(x.shape)))]
    counts = tuple([span.stop - span.start for span in outputs])
    return c._replace(x=x, w=w, geometry=Geometry(x.shape, w.shape, tuple(before), counts, g.bank))
