"""`scipy.signal`'s convolutions for real 1-D and 2-D arrays. They compute and return float32."""

from convsel.frontends.scipy.float32 import choose_conv_method, convolve, correlate

__all__ = ["choose_conv_method", "convolve", "correlate"]
