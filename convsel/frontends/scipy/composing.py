"""Calls that are made of other calls, and of arithmetic that any library's arrays can do."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from convsel.errors import UnsupportedError
from convsel.frontends.scipy.reading.calls import Array, ComposedCall, SeparableCall
from convsel.plan.sizes import ceil_div

STATISTICS = {"mean": "mean", "median": "median", "minimum": "amin", "maximum": "amax"}
"""The `padtype`s of `resample_poly` that pad with a statistic of each line."""


def composed(main: SeparableCall | str, run: Callable[[Any], Any]) -> ComposedCall | str:
    """A call that goes where its `main` one does."""
    return main if isinstance(main, str) else ComposedCall(main, run)


def with_complex_taps(h: Array, run: Callable[[Array, Any], Any]) -> Callable[[Any], Any]:
    """A filter that is linear in its taps, as two runs with real ones."""
    return lambda x: run(h.real, x) + 1j * run(h.imag, x)


def around_statistic(padtype: str, axis: int, run: Callable[[Any], Any], x: Any) -> Any:
    """Filter the differences from a statistic of each line, and add that back."""
    library = _library_of(x)
    if library.__name__ == "torch" and padtype != "mean" and x.is_complex():
        raise UnsupportedError(f"PyTorch has no {padtype} of complex values")
    if library.__name__ == "torch" and padtype in ("mean", "median"):
        x = x if x.is_floating_point() or x.is_complex() else x.double()
    if library.__name__ == "torch" and padtype == "median":  # its own is the lower of two
        level = (x.median(axis, True).values - (-x).median(axis, True).values) / 2
    else:
        level = getattr(library, STATISTICS[padtype])(x, axis=axis, keepdims=True)
    return run(x - level) + level


def first_outputs(convolve: Callable[..., Any], axis: int, down: int, x: Any) -> Any:
    """The full convolution without the outputs that come after the last input."""
    outputs = ceil_div(x.shape[axis], down)
    return convolve(x, axis=axis)[(slice(None),) * (axis % x.ndim) + (slice(outputs),)]


def from_state(convolve: Callable[..., Any], axis: int, state: Any, x: Any, **on_gpu: Any) -> Any:
    """What `lfilter` returns, from the full convolution and its first `state`."""
    axis %= x.ndim
    full, outputs, others = convolve(x, axis=axis), x.shape[axis], (slice(None),) * axis
    library, state = _library_of(full), on_gpu.get("zi", state)
    start = (*others, slice(state.shape[axis]))
    if library.__name__ == "torch":
        state = state.copy() if isinstance(state, np.ndarray) else state  # it may be reversed
        full[start] += library.as_tensor(state, device=full.device)
    elif library.__name__ == "jax.numpy":
        full = full.at[start].add(state)
    elif state.size:  # Dask refuses an empty assignment
        full[start] += state if hasattr(full, "dask") else np.asarray(state, like=full)
    return full[(*others, slice(outputs))], full[(*others, slice(outputs, None))]


def _library_of(array: Any) -> Any:
    """The module whose functions take an array. NumPy's take those of CuPy and Dask."""
    for name, kind, functions in ("torch", "Tensor", "torch"), ("jax", "Array", "jax.numpy"):
        if isinstance(array, getattr(sys.modules.get(name), kind, ())):
            return sys.modules[functions]
    return np
