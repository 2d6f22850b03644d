"""`scipy.signal`, with its convolutions on convsel. Every other name is SciPy's own."""

from convsel.frontends.scipy.namespaces import forwarding_to
from convsel.frontends.scipy.signal import choose_conv_method as choose_conv_method
from convsel.frontends.scipy.signal import convolve as convolve
from convsel.frontends.scipy.signal import convolve2d as convolve2d
from convsel.frontends.scipy.signal import correlate as correlate
from convsel.frontends.scipy.signal import correlate2d as correlate2d
from convsel.frontends.scipy.signal import fftconvolve as fftconvolve
from convsel.frontends.scipy.signal import oaconvolve as oaconvolve

__getattr__, __dir__ = forwarding_to("scipy.signal")
