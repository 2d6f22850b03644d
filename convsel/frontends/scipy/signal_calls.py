"""`scipy.signal`'s calls as correlations. One that is in any way amiss is left to SciPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convsel.frontends.scipy.calls import AMISS, Call, call_of, too_small
from convsel.frontends.scipy.engine.correlation import Correlation, Geometry
from convsel.frontends.scipy.programs.shape import DType
from convsel.plan.steps import Array
from convsel.problem.enums import Border
from convsel.runtime.lookup import DeviceLike

_MODES = ("full", "same", "valid")
_BOOLEANS = "what SciPy makes of two boolean arrays depends on its method"
_BOUNDARIES = {
    "fill": Border.ZEROS,
    "pad": Border.ZEROS,
    "wrap": Border.CIRCULAR,
    "circular": Border.CIRCULAR,
    "symm": Border.SYMMETRIC,
    "symmetric": Border.SYMMETRIC,
}

# The least that SciPy takes, in seconds of a current CPU.
_NEGLIGIBLE_PRODUCTS = 3000
_FFT_START, _FFT_VALUE = 8e-5, 5e-9
_PRODUCT_ND, _PRODUCT_2D, _OUTPUT_2D = 7e-9, 2e-9, 2e-8
_PRODUCT_1D, _OUTPUT_1D, _UNROLLED_PRODUCT_1D, _MOST_UNROLLED = 1e-10, 8e-9, 4e-10, 11


def _by_fft(a: Array, b: Array) -> float:
    if a.size * b.size < _NEGLIGIBLE_PRODUCTS:
        return _FFT_START
    sizes = [m + n - 1 for m, n in zip(a.shape, b.shape, strict=False)]
    return _transforming(3 * math.prod(sizes), len(sizes), a, b)


def _transforming(values: int, rank: int, a: Array, b: Array) -> float:
    """`values` counts those of all three transforms: of each array, and of their product."""
    single = a.dtype.char in "fF" and b.dtype.char in "fF"
    dearer = (0.6 + 0.4 * min(rank, 3)) * (1 if single else 1.5)
    return _FFT_START + values * _FFT_VALUE * dearer


def _directly(a: Array, b: Array, mode: str) -> float:
    many, few = (a.size, b.size) if a.size > b.size else (b.size, a.size)
    if a.ndim > 1 or (mode == "same" and a.size < b.size):
        return many * few * _PRODUCT_ND
    outputs = many - few + 1 if mode == "valid" else many
    if few <= _MOST_UNROLLED and a.dtype.kind == "f":
        return outputs * few * _UNROLLED_PRODUCT_1D
    return outputs * (_OUTPUT_1D + few * _PRODUCT_1D * (1 if a.dtype.kind == "f" else 4))


def convolution(
    a: Array, b: Array, mode: str, method: str, device: DeviceLike, correlates: bool = False
) -> Call | str:
    """`convolve` or `correlate`."""
    peer = math.inf if method == "fft" else _directly(a, b, mode)
    if reason := too_small(peer, device):
        return reason
    peer = peer if method == "direct" else min(peer, _by_fft(a, b))
    if reason := too_small(peer, device) or _amiss(a, b, mode):
        return reason
    if method not in ("auto", "direct", "fft") or (
        mode == "valid" and not nested(a.shape, b.shape)
    ):
        return AMISS
    if method == "direct" and not np.isfinite(b).all():
        return "the kernel is not finite"
    if (dtype := np.result_type(a, b)).kind == "b":
        return _BOOLEANS
    if correlates:
        b = np.flip(_conjugate(b))
    own = _correlation(a, b, _kept(a.shape, b.shape, mode), dtype)
    return call_of(own, device, peer, None if method == "auto" else method)


def transformed(a: Array, b: Array, mode: str, axes: Any, device: DeviceLike) -> Call | str:
    """`fftconvolve` or `oaconvolve`."""
    peer = _by_fft(a, b)
    if reason := too_small(peer, device) or _amiss(a, b, mode):
        return reason
    given = np.ravel(range(a.ndim) if axes is None else axes)
    if given.dtype.kind not in "iu" or np.ndim(axes) > 1:
        return AMISS
    named = {axis % a.ndim for axis in given.tolist() if -a.ndim <= axis < a.ndim}
    if len(named) < len(given):
        return AMISS
    sizes = list(zip(a.shape, b.shape, strict=True))
    convolved = [axis for axis in sorted(named) if 1 not in sizes[axis]]
    bank = tuple(axis for axis, n in enumerate(b.shape) if axis not in convolved and n > 1)
    if not convolved:
        return "it is only a product of the arrays"
    if any(a.shape[axis] not in (1, b.shape[axis]) for axis in bank):
        return AMISS
    if mode == "valid" and not nested(*zip(*(sizes[axis] for axis in convolved), strict=True)):
        return AMISS
    if mode == "same":  # which also cuts a bank down to the first array's shape
        middle = [slice((n - 1) // 2, (n + 1) // 2) if m == 1 else slice(None) for m, n in sizes]
        b = b[tuple(middle)]
    kept = _kept(a.shape, b.shape, mode)
    for axis in set(range(a.ndim)) - set(convolved):
        kept[axis] = 0, max(a.shape[axis], b.shape[axis])
    kinds = (each.dtype if each.dtype.kind in "fc" else np.float64 for each in (a, b))
    own = _correlation(a, b, kept, np.result_type(*kinds, np.float32), convolved)
    spans = _spans(own)
    values = sum(  # SciPy transforms each array before it broadcasts them
        math.prod([spans[axis] if axis in convolved else n for axis, n in enumerate(shape)])
        for shape in (a.shape, b.shape, spans)
    )
    return call_of(own, device, _transforming(values, len(convolved), a, b))


def _spans(c: Correlation) -> list[int]:
    g = c.geometry
    return [max(n + k - 1, o) for n, k, o in zip(g.size, g.taps, g.outputs, strict=True)]


def in_plane(
    a: Array,
    b: Array,
    mode: str,
    boundary: str,
    fillvalue: Any,
    device: DeviceLike,
    correlates: bool = False,
) -> Call | str:
    """`convolve2d` or `correlate2d`."""
    if reason := too_small(a.size * (_OUTPUT_2D + b.size * _PRODUCT_2D), device):
        return reason
    if reason := _amiss(a, b, mode):
        return reason
    if a.ndim != 2 or not isinstance(boundary, str) or boundary not in _BOUNDARIES:
        return AMISS
    if mode == "valid" and not nested(a.shape, b.shape):
        return AMISS
    dtype, border = np.result_type(a, b), _BOUNDARIES[boundary]
    if dtype.kind == "b":
        return _BOOLEANS
    if not np.isfinite(b).all():
        return "the kernel is not finite"
    fill = _plain_fill(fillvalue, dtype, a.dtype)
    if fill is None:
        return "fillvalue is not a plain number of the arrays' type"
    kept = _kept(a.shape, b.shape, mode)
    if correlates:
        if mode == "valid" and b.size > a.size:  # SciPy swaps the two, and conjugates after that
            a, b = _conjugate(a), np.flip(b)
        else:
            b = np.flip(_conjugate(b))
        if mode == "same":
            kept = [(n // 2, m) for m, n in zip(a.shape, b.shape, strict=True)]
    plain = mode == "valid" or (border is Border.ZEROS and not fill)
    own = _correlation(a, b, kept, dtype, may_swap=plain)
    own = own if plain else own._replace(border=border, fill=fill * (border is Border.ZEROS))
    taps = own.w.size if mode == "valid" else b.size
    return call_of(own, device, math.prod(own.geometry.outputs) * (_OUTPUT_2D + taps * _PRODUCT_2D))


def _plain_fill(value: Any, dtype: DType, src: DType) -> complex | None:
    """The value as the result's type holds it, unless SciPy would refuse or wrap it."""
    if not isinstance(value, int | float | complex | np.number):
        return None
    fill = complex(value)
    if not abs(fill) < 2**53 or (np.iscomplexobj(value) and src.kind != "c"):
        return None
    if dtype.kind not in "iu":
        return fill
    fits = np.iinfo(dtype).min <= fill.real <= np.iinfo(dtype).max
    return fill if fits and fill.real % 1 == 0 else None


def _conjugate(array: Array) -> Array:
    return array.conj() if array.dtype.kind == "c" else array


def _amiss(a: Array, b: Array, mode: str) -> str | None:
    if a.ndim != b.ndim or not isinstance(mode, str) or mode not in _MODES:
        return AMISS
    if a.dtype.kind not in "biufc" or b.dtype.kind not in "biufc":
        return f"no device computes with {a.dtype} and {b.dtype}"
    return None if a.size and b.size and a.ndim else "an array is empty, or a scalar"


def nested(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether one shape is at least the other along every axis."""
    excess = [m - n for m, n in zip(first, second, strict=True)]
    return min(excess) >= 0 or max(excess) <= 0


def _kept(first: Sequence[int], second: Sequence[int], mode: str) -> list[tuple[int, int]]:
    """For each axis, the start and length of the part of the full result that a mode keeps."""
    sizes = zip(first, second, strict=True)
    if mode == "full":
        return [(0, m + n - 1) for m, n in sizes]
    if mode == "same":
        return [((n - 1) // 2, m) for m, n in sizes]
    return [(min(m, n) - 1, abs(m - n) + 1) for m, n in sizes]


def _correlation(
    a: Array,
    b: Array,
    kept: list[tuple[int, int]],
    dtype: DType,
    axes: Sequence[int] | None = None,
    may_swap: bool = True,
) -> Correlation:
    """A part of the convolution along `axes`. That commutes, so the smaller is the kernel."""
    axes = range(a.ndim) if axes is None else axes
    first, second = (math.prod([each.shape[axis] for axis in axes]) for each in (a, b))
    if may_swap and second > first:
        a, b = b, a
    bank = tuple([axis for axis, n in enumerate(b.shape) if axis not in axes and n > 1])
    before = [n - 1 - kept[axis][0] if axis in axes else 0 for axis, n in enumerate(b.shape)]
    geometry = Geometry(a.shape, b.shape, tuple(before), tuple([n for _, n in kept]), bank)
    flips = [slice(None, None, -1 if axis in axes else 1) for axis in range(a.ndim)]
    return Correlation(a, b[tuple(flips)], geometry, dtype.newbyteorder("="))
