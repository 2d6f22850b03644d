"""Calls on the CUDA arrays of CuPy, PyTorch and JAX. None of them is left to SciPy."""

from typing import Any

import numpy as np

from convsel.engine import cached, is_checking
from convsel.engine.arrays import (
    GpuCall,
    ResidentCorrelation,
    SeparableRoute,
    is_on_gpu,
    on_host,
    resident_route,
    separable_route,
)
from convsel.errors import ArgumentError
from convsel.frontends.scipy.function import Arguments, Function
from convsel.frontends.scipy.reading.calls import (
    Call,
    ComposedCall,
    SeparableCall,
)
from convsel.problem.correlation import Accuracy
from convsel.problem.placeholder import Placeholder

_STAYING = ("output", "zi")
"""Beside the filtered arrays, these stay on the GPU. Any other array is a filter's design."""
_PLAIN = frozenset((Placeholder, str, int, float, bool, type(None)))


def run(function: Function, given: Arguments) -> Any:
    """The result, on the GPU and the stream of the arrays."""
    gpu, call, route = prepare(function, given)
    if isinstance(call, ComposedCall):
        others = dict(gpu.sources)
        return call.run(others.pop(function.arrays[0]), **others)
    if isinstance(call, SeparableCall):
        return gpu.run_passes(route, gpu.view(call.x), call.weights, call.out)
    return route.run(gpu, call.out)


def prepare(function: Function, given: Arguments) -> tuple[GpuCall, Call, Any]:
    """A call's arrays, what it computes, and its route. Raises if the GPU cannot compute it."""
    gpu, read = GpuCall(), dict(given)
    for name, value in given.items():
        if type(value) in _PLAIN:
            continue
        if not is_on_gpu(value):
            read[name] = np.asarray(value) if name in function.arrays else value
        elif name in function.arrays or name in _STAYING:
            read[name] = gpu.take(name, value)
        else:
            read[name] = on_host(name, value)
    gpu.check_device(read.pop("device", None))
    if hasattr(output := read.get("output"), "__dlpack__") and not isinstance(output, type):
        raise ArgumentError(f"output is on the host, but {function.arrays[0]} is on a GPU")

    def settle() -> tuple[Call, SeparableRoute | ResidentCorrelation]:
        call = function.read(read)
        route = call if isinstance(call, str) else _route_of(call, gpu)
        if isinstance(route, str):
            function.refuse(read, route, "arrays that are on a GPU")
        assert not isinstance(call, str)
        return call, route

    # The route of two arrays on the GPU does not depend on their values.
    if len(function.arrays) == 2 and _PLAIN.issuperset(map(type, read.values())):
        return gpu, *cached((function, gpu.device, is_checking(gpu.device), *read.items()), settle)
    return gpu, *settle()


def _route_of(call: Call, gpu: GpuCall) -> SeparableRoute | ResidentCorrelation | str:
    call = call.main if isinstance(call, ComposedCall) else call
    if isinstance(call, SeparableCall):
        return separable_route(call.filter, gpu.sources[call.x.name], call.weights, gpu.device)
    c = call.correlation
    if call.scipy_sums_directly and call.scipy_sums_directly():
        c = c._replace(accuracy=Accuracy.WINDOW)
    return resident_route(c, gpu.device, call.method)
