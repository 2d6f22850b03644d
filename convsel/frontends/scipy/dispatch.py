"""Making a public function from its reader, and sending each call where its arrays are."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec

import numpy as np

from convsel.engine import find_device
from convsel.engine.arrays import as_library_of, is_library_array, is_on_gpu, on_host, usable_device
from convsel.errors import ArgumentError
from convsel.frontends.scipy import gpu, host, lazy
from convsel.frontends.scipy.function import OWN_KEYWORDS, Arguments, Function
from convsel.frontends.scipy.reading.calls import (
    TOO_SMALL,
    Array,
    Call,
    SeparableCall,
    prefers_device,
)
from convsel.frontends.scipy.repeats import Repeat, is_repeatable, repeat_of

_Parameters = ParamSpec("_Parameters")
_LEAST_SIZE = 2**14
"""On a smaller array, reading the arguments would take a noticeable part of SciPy's time."""
_FEW_PRODUCTS = 2**12
"""The same for a convolution, as the product of its arrays' sizes."""
_NOT_SCIPYS = frozenset((*OWN_KEYWORDS, "axes"))
"""The keywords that some version of SciPy does not take."""

FUNCTIONS: dict[tuple[str, str], Function] = {}
"""By the names of SciPy's module and function."""


def in_place_of(
    module: str,
    *arrays: str,
    taps: tuple[str, ...] = (),
    least_size: int = _LEAST_SIZE,
    around_scipy: Callable[..., Any] | None = None,
) -> Callable[[Callable[_Parameters, Any]], Callable[_Parameters, Any]]:
    """Turn a reader into the function that computes what it reads; see `Function`.

    The reader is given NumPy arrays or placeholders for the parameters that `arrays` names.
    """

    def decorate(reader: Callable[_Parameters, Any]) -> Callable[_Parameters, Any]:
        least = least_size if len(arrays) == 1 else 0
        function = Function(reader, module, arrays, taps, least, around_scipy)
        FUNCTIONS[module, function.name] = function
        first, last = function.positional.index(arrays[0]), function.positional.index(arrays[-1])

        @wraps(reader)
        def public(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
            is_plain = len(args) > last and type(args[first]) is type(args[last]) is np.ndarray
            if is_plain and _NOT_SCIPYS.isdisjoint(kwargs):
                x: Any = args[first]
                w: Any = args[last]
                if (
                    _is_small(x.size, least)
                    if first == last
                    else _is_small(x.size * w.size, _FEW_PRODUCTS)
                ):
                    return function.scipy(*args, **kwargs)
                if first != last:
                    return _run_plain_convolution(function, args, kwargs)
            return run(function, function.named(args, kwargs))

        return public

    return decorate


def _is_small(size: int, least: int) -> bool:
    return size < least and not prefers_device.get()


def _run_plain_convolution(function: Function, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    """As `run`, but without naming the arguments, which would slow a small call down."""
    call = function.read(*args, **kwargs)
    if isinstance(call, str) or isinstance(route := host.route_of(call, None), str):
        return function.scipy(*args, **kwargs)
    return host.run_on(route, call)


def run(function: Function, given: Arguments) -> Any:
    """The result of a call, as an array of the library that it was given."""
    for name in function.arrays:
        if type(given[name]) is not np.ndarray:
            return _run_on_other_arrays(function, given)
    x = given[function.arrays[0]]
    if (repeat := _repeat_of(function, given, x)) and repeat.run:
        return repeat.run(x)
    call, route = route_on_host(function, given)
    if isinstance(route, str):
        return function.by_scipy(given)
    if repeat and isinstance(call, SeparableCall) and route.suits_any_values:
        repeat.run = partial(route.run_joined, route.unchecked, route.joined(call.weights))
        return repeat.run(x)
    return host.run_on(route, call)


def _repeat_of(function: Function, given: Arguments, x: Array) -> Repeat | None:
    names = function.arrays
    if len(names) > 1 or _is_small(x.size, function.least_size) or not is_repeatable(given, names):
        return None
    if isinstance(device := usable_device(given.get("device")), str):
        return None
    described = x.shape, x.strides, x.dtype, prefers_device.get()
    return repeat_of(function, given, names, device, *described)


def route_on_host(function: Function, given: Arguments) -> tuple[Any, Any]:
    """A call on NumPy arrays, with its route or the reason why it is left to SciPy."""
    device = given.get("device")
    is_small = _is_small(given[function.arrays[0]].size, function.least_size)
    call: Call | str = TOO_SMALL if is_small else function.read(**given)
    if not isinstance(call, str):
        return call, host.route_of(call, device)
    if device is not None:
        find_device(device)  # a wrong name is an error at any size
    return call, call


def _run_on_other_arrays(function: Function, given: Arguments) -> Any:
    arrays = [given[name] for name in function.arrays]
    if any(map(is_on_gpu, arrays)):
        return gpu.run(function, given)
    if any(map(lazy.is_lazy, arrays)):
        return lazy.run(function, given)
    result = run(function, with_numpy_arrays(function, given))
    if is_library_array(output := given.get("output")):
        return output
    model = next(filter(is_library_array, arrays), None)
    if model is None:
        return result
    if isinstance(result, tuple):
        return tuple([as_library_of(model, each) for each in result])
    return as_library_of(model, result)


def with_numpy_arrays(function: Function, given: Arguments) -> Arguments:
    """The arguments of a call on the host. The arrays of other libraries become views."""
    if is_on_gpu(given.get("output")):
        raise ArgumentError(f"output is on a GPU, but {function.arrays[0]} is on the host")
    views = {name: on_host(name, value) for name, value in given.items() if is_library_array(value)}
    return (
        given | views | {name: np.asarray(views.get(name, given[name])) for name in function.arrays}
    )
