"""`Route`: running a correlation on a device, once the method and the arithmetic are settled."""

import math
import pickle
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convsel.engine import BoundExecutable as Executor
from convsel.engine import compile_plan
from convsel.frontends.scipy.engine import pieces
from convsel.frontends.scipy.engine.correlation import Correlation, Geometry
from convsel.frontends.scipy.engine.layouts import copy_into, layout_of
from convsel.frontends.scipy.engine.non_finite import localized
from convsel.frontends.scipy.programs import taps, transforms
from convsel.frontends.scipy.programs.shape import FLOAT64, STORED, DType, Shape, Values
from convsel.frontends.scipy.programs.taps import Order
from convsel.plan.steps import Array
from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.device import Device

PLANS_KEPT = 32
_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)
_TAPS_COUNTED_IN_FLOATS = 2**16


@lru_cache(PLANS_KEPT)
def _executor(device: Device, plan: bytes) -> Executor:
    """A plan has no hash, so it comes pickled."""
    return compile_plan(pickle.loads(plan), device)


@lru_cache(PLANS_KEPT)
def _prepared(
    device: Device, facts: DeviceFacts, method: str, s: Shape, values: Values
) -> tuple[Executor, list[Array]]:
    plan, tables = (transforms if method == "fft" else taps).plan(s, values, facts)
    return _executor(device, pickle.dumps(plan)), tables


class Route(NamedTuple):
    """How a device is to compute a correlation."""

    device: Device
    facts: DeviceFacts
    method: str
    real: DType
    first: Geometry
    """That of its largest piece."""
    order: Order = Order.FUSED

    def run(self, c: Correlation, out: Array | None = None) -> Array:
        """The result, which is written to `out` if that is given."""
        if out is None:
            out = np.empty(c.geometry.outputs, c.dtype)
        elif np.may_share_memory(out, c.x) or np.may_share_memory(out, c.w):
            out[...] = self.run(c)
            return out
        if self.first == c.geometry:
            self._by_parts(c, out)
            return out
        exact = c.dtype.kind in "biu"
        for place, terms in pieces.pieces(c, self.first):
            if self.first.taps == c.geometry.taps:
                self._by_parts(next(terms), out[place])
                continue
            total = np.zeros(
                out[place].shape, _INT64 if exact else np.result_type(c.dtype, self.real)
            )
            term = np.empty_like(total)
            for each in terms:
                if c.among_zeros and each.geometry.is_beside_input:
                    continue
                self._by_parts(each._replace(dtype=total.dtype), term)
                with np.errstate(invalid="ignore"):
                    total += term
            np.copyto(out[place], total, casting="unsafe")
        return out

    def _by_parts(self, c: Correlation, out: Array) -> None:
        """Complex values as up to four correlations of real ones."""
        if c.dtype.kind != "c":
            return self._locally(c, out)
        own = c._replace(dtype=self.real)
        xs = [(np.ascontiguousarray(c.x.real), c.fill.real)]
        xs += [(np.ascontiguousarray(c.x.imag), c.fill.imag)] if c.x.dtype.kind == "c" else []
        ws = [c.w.real, c.w.imag] if c.w.dtype.kind == "c" else [c.w]
        sums = {}
        for i, (x, fill) in enumerate(xs):
            for j, w in enumerate(ws):
                sums[i, j] = np.empty(out.shape, self.real)
                self._locally(own._replace(x=x, w=w, fill=fill), sums[i, j])
        with np.errstate(invalid="ignore"):
            np.subtract(sums[0, 0], sums.get((1, 1), 0), out=out.real)
            np.add(sums.get((0, 1), 0), sums.get((1, 0), 0), out=out.imag)

    def _locally(self, c: Correlation, out: Array) -> None:
        """A weight that is not finite must meet only the input: times the border it is NaN."""
        direct = self.method == "direct"
        if (not direct or np.isfinite(c.w).all()) and self._once(c, out):
            return
        many = math.prod(c.geometry.taps) > _TAPS_COUNTED_IN_FLOATS and self.facts.doubles
        counter = self._replace(real=FLOAT64) if many else self

        def sums(x: Array, w: Array) -> Array:
            own = c._replace(x=x, w=w)
            if not self._once(own, out):  # the transform overflowed
                self._replace(method="direct")._once(own, out)
            return out

        def meets(x: Array, w: Array) -> Array:
            found = np.empty(out.shape, _BOOL)
            counter._once(c._replace(x=x, w=w, dtype=_BOOL, fill=0), found)
            return found

        localized(c.x, c.w, sums, meets, c.skips_zeros)

    def _once(self, c: Correlation, out: Array) -> bool:
        """One run of a plan. False if a transform gave values that are not finite."""
        layout, real = layout_of(c.geometry, self.method, c.among_zeros), self.real
        x, weights = layout.source(c.x), np.asarray(layout.arranged(c.w), real, order="C")
        if x.dtype == _BOOL:
            x = x.view(np.uint8)
        elif x.dtype not in STORED or x.dtype.itemsize > real.itemsize:
            x = x.astype(x.dtype.newbyteorder("=") if x.dtype.kind in "iu" else real, copy=False)
        flags = out.flags
        in_place = flags.c_contiguous and flags.aligned and not layout.order
        y = (
            out
            if in_place and out.dtype.isnative
            else np.empty(layout.arranged(out).shape, c.dtype)
        )
        rounds = self.order is Order.FUSED
        values = Values(real, x.dtype, c.dtype, c.border, float(c.fill.real), rounds)
        executor, tables = _prepared(self.device, self.facts, self.method, layout.shape, values)
        spoilt = np.zeros(1, np.int32)
        if self.method == "fft":
            executor.run([x, transforms.spread(layout.shape, weights), *tables], [y, spoilt])
        else:
            lists = taps.listed(
                layout.shape, self.facts, tables[0], weights, self.order, c.skips_zeros
            )
            executor.run([x, *lists], [y])
        if y is not out:
            copy_into(out, y.transpose(np.argsort(layout.order)) if layout.order else y)
        return not spoilt[0]
