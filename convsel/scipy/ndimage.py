"""`scipy.ndimage`, with its convolutions on convsel. Every other name is SciPy's own."""

from convsel.frontends.scipy.namespaces import forwarding_to
from convsel.frontends.scipy.ndimage import convolve as convolve
from convsel.frontends.scipy.ndimage import convolve1d as convolve1d
from convsel.frontends.scipy.ndimage import correlate as correlate
from convsel.frontends.scipy.ndimage import correlate1d as correlate1d

__getattr__, __dir__ = forwarding_to("scipy.ndimage")
