"""SciPy's filters: `from convsel.scipy import ndimage, signal` is the whole port."""

from convsel.frontends.scipy.explanation import Way, explain
from convsel.scipy import ndimage, signal

__all__ = ["Way", "explain", "ndimage", "signal"]
