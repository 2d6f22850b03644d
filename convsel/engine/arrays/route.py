"""`Route`: running a correlation on a device, once the method and the arithmetic are settled."""

import math
from typing import NamedTuple

import numpy as np

from convsel.engine.arrays import pieces
from convsel.engine.arrays.estimates import Approach
from convsel.engine.arrays.extremes import localized, without_overflow
from convsel.engine.arrays.running import run_once
from convsel.plan.sizes import ceil_div
from convsel.plan.steps import Array
from convsel.problem.correlation import FLOAT64, Correlation, Geometry, SumOrder
from convsel.runtime.device import Device

_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)
_MOST_COUNTED_IN_FLOATS = 2**16
"""FFT in floats still rounds a count of up to this many ones to the right integer."""


class Route(NamedTuple):
    """How a device is to compute a correlation."""

    device: Device
    approach: Approach
    first: Geometry
    """The geometry of its largest piece."""
    order: SumOrder = SumOrder.ANY
    seconds: float = math.inf
    """An estimate for NumPy arrays."""

    def piece_count(self, g: Geometry) -> int:
        """The number of pieces that a geometry is cut into."""
        return math.prod(map(ceil_div, g.outputs + g.taps, self.first.outputs + self.first.taps))

    def run(self, c: Correlation, out: Array | None = None) -> Array:
        """The result, which is written to `out` if that is given."""
        if out is None:
            out = np.empty(c.geometry.outputs, c.dtype)
        elif np.may_share_memory(out, c.x) or np.may_share_memory(out, c.w):
            out[...] = self.run(c)
            return out
        if self.first == c.geometry:
            self._run_piece(c, out)
            return out
        exact = c.dtype.kind in "biu"
        total_type = _INT64 if exact else np.result_type(c.dtype, self.approach.real)
        for place, terms in pieces.pieces(c, self.first):
            if self.first.taps == c.geometry.taps:
                self._run_piece(next(terms), out[place])
                continue
            total = np.zeros(out[place].shape, total_type)
            term = np.empty_like(total)
            for each in terms:
                if c.zero_padded and each.geometry.misses_input:
                    continue
                self._run_piece(each._replace(dtype=total_type), term)
                with np.errstate(invalid="ignore"):
                    total += term
            np.copyto(out[place], total, casting="unsafe")
        return out

    def _run_piece(self, c: Correlation, out: Array) -> None:
        """Complex values take up to four correlations of real ones."""
        if c.dtype.kind != "c":
            return self._run_real(c, out)
        real = self.approach.real
        xs = [(np.ascontiguousarray(c.x.real), c.fill.real)]
        xs += [(np.ascontiguousarray(c.x.imag), c.fill.imag)] if c.x.dtype.kind == "c" else []
        ws = [c.w.real, c.w.imag] if c.w.dtype.kind == "c" else [c.w]
        sums = {}
        for i, (x, fill) in enumerate(xs):
            for j, w in enumerate(ws):
                sums[i, j] = np.empty(out.shape, real)
                self._run_real(c._replace(x=x, w=w, dtype=real, fill=fill), sums[i, j])
        with np.errstate(invalid="ignore", over="ignore"):
            np.subtract(sums[0, 0], sums.get((1, 1), 0), out=out.real)
            np.add(sums.get((0, 1), 0), sums.get((1, 0), 0), out=out.imag)

    def _run_real(self, c: Correlation, out: Array) -> None:
        """One run, or several if extreme values would otherwise leave their windows.

        A plain FFT spreads them over a block. Direct sums only go wrong with a weight that is not
        finite, which they would multiply by the border.
        """
        approach = self.approach
        spreads = approach.method == "fft" and not approach.guarded
        if (spreads or np.isfinite(c.w).all()) and self._run_once(c, approach, out):
            return

        def sums(x: Array, w: Array) -> Array:
            part, y = c._replace(x=x, w=w), np.empty(out.shape, c.dtype)
            if not self._run_once(part, approach, y):  # a huge `fill` overflowed the transform
                self._run_once(part, approach._replace(method="direct"), y)
            return y

        def meets(x: Array, w: Array) -> Array:
            found = np.empty(out.shape, _BOOL)
            many = min(np.count_nonzero(x), np.count_nonzero(w)) > _MOST_COUNTED_IN_FLOATS
            real = FLOAT64 if many and approach.facts.doubles else approach.real
            counting = approach._replace(real=real, guarded=False)
            self._run_once(c._replace(x=x, w=w, dtype=_BOOL, fill=0), counting, found)
            return found

        def finite_sums(x: Array, w: Array) -> Array:
            return without_overflow(x, w, sums, meets) if spreads and not c.fill else sums(x, w)

        out[...] = localized(c.x, c.w, finite_sums, meets, c.skips_zeros)

    def _run_once(self, c: Correlation, approach: Approach, out: Array) -> bool:
        return run_once(c, self.device, approach, self.order, out)
