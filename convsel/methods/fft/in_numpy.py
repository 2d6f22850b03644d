"""FFT in NumPy."""

from dataclasses import dataclass

import numpy as np
import scipy

from convsel.methods.common.in_numpy import NumpyVariant, recompute_non_finite
from convsel.plan.steps import Array
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class NumpyFft(NumpyVariant):
    """SciPy's real transforms, on blocks of four times the kernel."""

    method = ConvolutionMethod.FFT

    def sums(self, p: ConvProblem, image: Array, filters: Array) -> Array:
        """Overlap-save: multiply each block's spectrum by the filters', and keep the valid part."""
        size = [
            scipy.fft.next_fast_len(min(length, max(16, 4 * span)), real=True)
            for length, span in zip(image.shape, (p.span_h, p.span_w), strict=False)
        ]
        step_h, step_w = size[0] - p.span_h + 1, size[1] - p.span_w + 1
        dilated = np.zeros((len(filters), p.span_h, p.span_w, image.shape[2]), filters.dtype)
        dilated[:, :: p.dilation_h, :: p.dilation_w] = filters
        gains = scipy.fft.rfft2(dilated, size, axes=(1, 2)).conj().transpose(1, 2, 3, 0)
        sums = np.empty((p.out_height, p.out_width, len(filters)), image.dtype)
        for y in range(0, p.out_height, step_h):
            for x in range(0, p.out_width, step_w):
                spectrum = scipy.fft.rfft2(
                    image[y : y + size[0], x : x + size[1]], size, axes=(0, 1)
                )
                block = scipy.fft.irfft2((spectrum[:, :, None] @ gains)[:, :, 0], size, axes=(0, 1))
                valid = sums[y : y + step_h, x : x + step_w]
                valid[...] = block[: valid.shape[0], : valid.shape[1]]
        return recompute_non_finite(p, image, filters, sums)
