"""`scipy.ndimage`, with its convolutions on convsel. Every other name is SciPy's own."""

from typing import Any

import scipy

from convsel.frontends.scipy.ndimage import convolve, convolve1d, correlate, correlate1d

__all__ = ["convolve", "convolve1d", "correlate", "correlate1d"]


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(scipy.ndimage, name)
