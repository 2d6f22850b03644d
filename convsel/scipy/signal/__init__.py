"""`scipy.signal`, with its FIR filtering on convsel. Every other name is SciPy's own."""

from convsel.frontends.scipy.namespaces import forwarding_to
from convsel.frontends.scipy.signal import choose_conv_method as choose_conv_method
from convsel.frontends.scipy.signal import convolve as convolve
from convsel.frontends.scipy.signal import convolve2d as convolve2d
from convsel.frontends.scipy.signal import correlate as correlate
from convsel.frontends.scipy.signal import correlate2d as correlate2d
from convsel.frontends.scipy.signal import fftconvolve as fftconvolve
from convsel.frontends.scipy.signal import oaconvolve as oaconvolve
from convsel.frontends.scipy.signal_filters import decimate as decimate
from convsel.frontends.scipy.signal_filters import filtfilt as filtfilt
from convsel.frontends.scipy.signal_filters import lfilter as lfilter
from convsel.frontends.scipy.signal_filters import resample_poly as resample_poly
from convsel.frontends.scipy.signal_filters import savgol_filter as savgol_filter
from convsel.frontends.scipy.signal_filters import sepfir2d as sepfir2d
from convsel.frontends.scipy.signal_filters import upfirdn as upfirdn

__getattr__, __dir__ = forwarding_to("scipy.signal")
