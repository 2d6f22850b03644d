"""Calls on the CUDA arrays of CuPy, PyTorch and JAX. None of them is left to SciPy."""

from typing import Any

import numpy as np

from convsel.engine import CudaArray, cached, is_checking
from convsel.engine.arrays import (
    GpuCall,
    RepeatedLaunch,
    ResidentCorrelation,
    SeparableRoute,
    cuda_arrays,
    is_on_gpu,
    launch_passes,
    on_host,
    placeholder_of,
    resident_route,
    separable_route,
)
from convsel.errors import ArgumentError
from convsel.frontends.scipy.function import Arguments, Function
from convsel.frontends.scipy.reading.calls import (
    Call,
    ComposedCall,
    CorrelationCall,
    SeparableCall,
)
from convsel.frontends.scipy.repeats import Repeat, is_repeatable, repeat_of
from convsel.problem.correlation import Accuracy
from convsel.problem.placeholder import Placeholder

_STAYING = ("output", "zi")
"""Beside the filtered arrays, these stay on the GPU. Any other array is a filter's design."""
_PLAIN = frozenset((Placeholder, str, int, float, bool, type(None)))


def run(function: Function, given: Arguments) -> Any:
    """The result, on the GPU and the stream of the arrays."""
    like = given[function.arrays[0]]
    repeat, arrays = _repeat_of(function, given)
    if repeat and repeat.run:
        return repeat.run(like, arrays)
    # A call that comes only once is not worth a plan of its own.
    is_new = repeat is not None and repeat.note_call()
    if (
        is_new
        and len(arrays) == 1
        and (result := _first_passes(function, given, arrays)) is not None
    ):
        return result
    gpu, call, route = prepare(function, given)
    if repeat and not is_new and (launch := _repeated(gpu, call, route)):
        repeat.run = launch.run
    if isinstance(call, ComposedCall):
        return call.run(like, **{name: given[name] for name in _STAYING if name in gpu.sources})
    if isinstance(call, SeparableCall):
        return gpu.run_passes(route, gpu.view(call.x), call.weights, call.out)
    return route.run(gpu, call.out)


def _repeat_of(function: Function, given: Arguments) -> tuple[Repeat | None, dict[str, CudaArray]]:
    """The record of a call whose arrays lie ready for its kernels, and those arrays."""
    names = function.arrays + (function.taps if _taps_may_stay(function, given) else ())
    like = given[names[0]]
    if not is_repeatable(given, names) or not (arrays := cuda_arrays(given, names)):
        return None, {}
    described = [each for array in arrays.values() for each in (array.shape, array.dtype)]
    device = arrays[names[0]].device
    return repeat_of(function, given, names, device, type(like), *described), arrays


def _first_passes(function: Function, given: Arguments, arrays: dict[str, CudaArray]) -> Any:
    """The quickest way for a new filter of one ready array, or None if it is more than passes."""
    ((name, x),) = arrays.items()
    call = function.read(**given | {name: placeholder_of(name, x.shape, x.dtype)})
    if not isinstance(call, SeparableCall) or given.get("device") is not None:
        return None
    route = separable_route(call.filter, given[name], call.weights, x.device)
    return None if isinstance(route, str) else launch_passes(route, given[name], x, call.weights)


def _repeated(gpu: GpuCall, call: Call, route: Any) -> RepeatedLaunch | None:
    if isinstance(call, CorrelationCall):
        launch: RepeatedLaunch | None = route.repeated(gpu)
        return launch
    if isinstance(call, SeparableCall) and route.suits_any_values:
        if len(gpu.sources) > 1 and isinstance(call.weights[0], np.ndarray):
            return None  # the taps were read, and may change
        return gpu.repeated_passes(route, call.x, call.weights)
    return None


def _taps_may_stay(function: Function, given: Arguments) -> bool:
    """Whether the function only rearranges its taps, and they are vectors on a GPU."""
    for name in function.taps:
        taps = given.get(name)
        if not (taps is not None and is_on_gpu(taps) and len(taps.shape) == 1 and taps.shape[0]):
            return False
    return bool(function.taps) and given.get("zi") is None


def prepare(function: Function, given: Arguments) -> tuple[GpuCall, Call, Any]:
    """A call's arrays, what it computes, and its route. Raises if the GPU cannot compute it."""
    gpu, read = GpuCall(), dict(given)
    staying_taps = function.taps if _taps_may_stay(function, given) else ()
    for name, value in given.items():
        if type(value) in _PLAIN:
            continue
        if not is_on_gpu(value):
            read[name] = np.asarray(value) if name in function.arrays else value
        elif name in function.arrays or name in _STAYING:
            read[name] = gpu.take(name, value)
        elif name not in staying_taps:
            read[name] = on_host(name, value)
    taps: Arguments = {name: gpu.take(name, given[name]) for name in staying_taps}
    if any(each.dtype.char not in "fd" or is_checking(gpu.device) for each in taps.values()):
        taps = {name: on_host(name, given[name]) for name in taps}
    read |= taps
    gpu.check_device(read.pop("device", None))
    if hasattr(output := read.get("output"), "__dlpack__") and not isinstance(output, type):
        raise ArgumentError(f"output is on the host, but {function.arrays[0]} is on a GPU")

    def settle() -> tuple[Call, SeparableRoute | ResidentCorrelation]:
        call = function.read(**read)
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
