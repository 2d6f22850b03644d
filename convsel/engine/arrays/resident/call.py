"""`GpuCall`: the arrays of one call that lie on a GPU, and launches on their stream."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from convsel.engine.arrays.libraries import memory_of
from convsel.engine.arrays.resident.launching import (
    RepeatedLaunch,
    allocator_of,
    lies_ready,
    start_upload,
)
from convsel.engine.arrays.separable import SeparableRoute
from convsel.engine.arrays.targets import planning_facts
from convsel.engine.plans import BoundExecutable, compile_plan
from convsel.errors import ArgumentError
from convsel.methods.arrays.array_plan import with_constants
from convsel.methods.arrays.given_weights import GivenWeights, with_given_weights
from convsel.plan.steps import Array
from convsel.problem.correlation import DType, Sizes
from convsel.problem.placeholder import Placeholder
from convsel.runtime.cache import memoize
from convsel.runtime.cuda.array import CudaArray, dense_strides, unless_dense
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import Current, is_capturing
from convsel.runtime.host import native_contiguous
from convsel.runtime.lookup import DeviceLike, find_device
from convsel.runtime.tensors.libraries import Library, library_of

placeholder_of = lru_cache(1024)(Placeholder.of)


class GpuCall:
    """New arrays are of the library of the first that it took, and work goes on that stream."""

    device: CudaDevice
    _library: Library
    _first: CudaArray

    def __init__(self) -> None:
        self.sources: dict[str, Any] = {}
        """The library's own arrays, by the names of the arguments."""
        self._arrays: dict[str, CudaArray] = {}

    def take(self, name: str, source: Any) -> Placeholder:
        """Note an argument, and return what stands for it."""
        array = memory_of(name, source, library := library_of(source))
        assert isinstance(array, CudaArray)
        if not self._arrays:
            self.device, self._library, self._first, self._like = (
                array.device,
                library,
                array,
                source,
            )
        elif array.device is not self.device:
            raise ArgumentError(f"{name} is on {array.device.name}, not {self.device.name}")
        self.sources[name], self._arrays[name] = source, array
        return placeholder_of(name, array.shape, array.dtype)

    def check_device(self, device: DeviceLike) -> None:
        """Refuse a `device=` other than the arrays' own."""
        if device is not None and (named := find_device(device)) is not self.device:
            raise ArgumentError(
                f"device is {named.name}, but the arrays are on {self.device.name}, and are not"
                " copied from there"
            )

    def view(self, operand: Placeholder | Array) -> CudaArray:
        """The memory that a placeholder stands for, or a copy of a NumPy array."""
        if isinstance(operand, np.ndarray):
            return self.upload(operand)
        array = self._arrays[operand.name]
        if operand is placeholder_of(operand.name, array.shape, array.dtype):
            return array
        steps: Sequence[int] = array.steps
        if operand.ndim > len(steps):  # it has gained axes of length 1
            moving = iter([step for step, n in zip(steps, array.shape, strict=True) if n > 1])
            steps = [next(moving) if n > 1 else 0 for n in operand.shape]
        axes = list(zip(operand.kept, steps, strict=True))
        start = sum(kept.start * step for kept, step in axes) * array.dtype.itemsize
        strides = unless_dense(operand.shape, tuple([kept.step * step for kept, step in axes]))
        return replace(array, address=array.address + start, shape=operand.shape, strides=strides)

    def whole(self, operand: Placeholder) -> CudaArray:
        """The argument as it was given."""
        return self._arrays[operand.name]

    def upload(self, values: Array) -> CudaArray:
        """A copy of a NumPy array, in the order of the stream."""
        values = native_contiguous(values)
        array = self.empty(values.shape, values.dtype)
        start_upload(self.device, array.address, values, array.stream)
        return array

    def is_capturing(self) -> bool:
        """Whether the work goes into a CUDA graph, so that nothing can be read on the host."""
        with Current(self.device.context):
            return is_capturing(self._first.stream)

    def empty(self, shape: Sizes, dtype: DType) -> CudaArray:
        """New memory, from the library's own allocator if it can be had there."""
        library = self._library
        if not library.has_strides:
            return CudaArray.empty(self.device, shape, dtype)
        owner = library.empty(self._like, shape, dense_strides(shape), dtype)
        return CudaArray(
            self.device, library.address(owner), shape, dtype, owner, None, self._first.producer
        )

    def target(self, shape: Sizes, dtype: DType, out: Placeholder | None) -> CudaArray:
        """Where a result goes."""
        return self.empty(shape, dtype) if out is None else self._arrays[out.name]

    def result(self, target: CudaArray, out: Placeholder | None) -> Any:
        """The library's array of a `target` that has been written."""
        return self._library.from_cuda(target) if out is None else self.sources[out.name]

    def launch(
        self, executable: BoundExecutable, inputs: list[CudaArray], outputs: list[CudaArray]
    ) -> None:
        """Start a plan. Arrays that its kernels cannot use as they lie go through scratch."""
        arrays, producer = inputs + outputs, self._first.producer
        is_direct = all(each.producer is producer and lies_ready(each) for each in arrays)
        is_direct &= not executable.is_checked
        if not is_direct or ("output" in self._arrays and _overlap(inputs, outputs[0])):
            return executable.run([*map(as_reals, inputs)], [*map(as_reals, outputs)])
        allocator = allocator_of(self._library, self._like)
        executable.run_at([each.address for each in arrays], self._first.stream, allocator)

    def repeated(
        self, executable: BoundExecutable, inputs: Sequence[Placeholder], shape: Sizes, dtype: DType
    ) -> RepeatedLaunch:
        """For later calls on arrays like these."""
        names = [each.name for each in inputs]
        return RepeatedLaunch(executable, self._library, names, shape, dtype)

    def repeated_passes(
        self, route: SeparableRoute, x: Placeholder, weights: Sequence[Any]
    ) -> RepeatedLaunch:
        """The same for a separable filter. Weights from the host then stay on the GPU."""
        if isinstance(weights[0], Placeholder):
            executable, inputs = _with_given_taps(route, *weights), [x, *weights]
        else:
            plan = with_constants(route.executable().plan, {"weights": route.joined(weights)})
            executable, inputs = compile_plan(plan, self.device), [x]
        return self.repeated(executable, inputs, route.outputs, route.filter.dtype)

    def run_passes(
        self, route: SeparableRoute, x: CudaArray, weights: Sequence[Any], out: Placeholder | None
    ) -> Any:
        """The result of a separable filter.

        Its weights are NumPy arrays, or else placeholders for the taps of convolutions. One more
        than the passes is a number that they are divided by.
        """
        y = self.target(route.outputs, route.filter.dtype, out)
        if isinstance(weights[0], Placeholder):
            self.launch(_with_given_taps(route, *weights), [x, *map(self.whole, weights)], [y])
        else:
            self.launch(route.executable(), [x, self.upload(route.joined(weights))], [y])
        return self.result(y, out)


@memoize
def _with_given_taps(route: SeparableRoute, *taps: Placeholder) -> BoundExecutable:
    passes, facts = route.filter.passes, planning_facts(route.device)
    given = [GivenWeights(w.dtype, w.size, True, p.up) for w, p in zip(taps, passes, strict=False)]
    divisor = taps[-1].dtype if len(taps) > len(passes) else None
    plan = with_given_weights(
        route.planner.plan(), facts, route.arithmetic.real, given, False, divisor
    )
    return compile_plan(plan, route.device)


def as_reals(array: CudaArray) -> CudaArray:
    """A view with the two parts of each complex value as a last axis."""
    if array.dtype.kind != "c":
        return array
    strides = array.strides and (*(2 * step for step in array.strides), 1)
    return replace(
        array, shape=(*array.shape, 2), dtype=np.finfo(array.dtype).dtype, strides=strides
    )


def _overlap(inputs: Sequence[CudaArray], output: CudaArray) -> bool:
    low, high = output.span()
    return any(start < high and low < end for start, end in map(CudaArray.span, inputs))
