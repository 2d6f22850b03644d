"""`scipy.ndimage`, with its linear filters on convsel. Every other name is SciPy's own."""

from convsel.frontends.scipy.namespaces import forwarding_to
from convsel.frontends.scipy.ndimage import convolve as convolve
from convsel.frontends.scipy.ndimage import convolve1d as convolve1d
from convsel.frontends.scipy.ndimage import correlate as correlate
from convsel.frontends.scipy.ndimage import correlate1d as correlate1d
from convsel.frontends.scipy.ndimage_filters import gaussian_filter as gaussian_filter
from convsel.frontends.scipy.ndimage_filters import gaussian_filter1d as gaussian_filter1d
from convsel.frontends.scipy.ndimage_filters import (
    gaussian_gradient_magnitude as gaussian_gradient_magnitude,
)
from convsel.frontends.scipy.ndimage_filters import gaussian_laplace as gaussian_laplace
from convsel.frontends.scipy.ndimage_filters import laplace as laplace
from convsel.frontends.scipy.ndimage_filters import prewitt as prewitt
from convsel.frontends.scipy.ndimage_filters import sobel as sobel
from convsel.frontends.scipy.ndimage_filters import uniform_filter as uniform_filter
from convsel.frontends.scipy.ndimage_filters import uniform_filter1d as uniform_filter1d

__getattr__, __dir__ = forwarding_to("scipy.ndimage")
