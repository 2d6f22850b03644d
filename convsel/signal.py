"""A shorter name for three functions of `convsel.scipy.signal`."""

from convsel.frontends.scipy.signal import choose_conv_method, convolve, correlate

__all__ = ["choose_conv_method", "convolve", "correlate"]
