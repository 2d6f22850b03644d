"""FFT in NumPy."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from convsel.methods.common.in_numpy import NumpyVariant
from convsel.plan.steps import Array, Operands
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class NumpyFft(NumpyVariant):
    """SciPy's real transforms, on blocks of four times the kernel."""

    method = ConvolutionMethod.FFT

    def all_sums(self, operands: Operands) -> Array:
        """A volume is transformed along all three axes."""
        p = operands.problem
        if not p.depth:
            return super().all_sums(operands)
        places = np.indices([axis.padded for axis in p.axes], sparse=True)
        filters = operands.filters.reshape(
            p.groups, -1, p.kernel_d, p.kernel_h, p.kernel_w, p.group_in_channels
        )
        sums = np.empty((p.batch, *p.out_sizes, p.groups, p.group_out_channels), operands.work)
        for n in range(p.batch):
            volume = operands.padded(np.array([n]), *places)
            for group in range(p.groups):
                sums[n, ..., group, :] = self.sums(p, volume[..., group, :], filters[group])
        return sums.reshape(p.batch, *p.out_sizes, p.out_channels)

    def sums(self, p: ConvProblem, image: Array, filters: Array) -> Array:
        """Overlap-save: multiply each block's spectrum by the filters', and keep the valid part."""
        axes, spans = list(range(len(p.axes))), [axis.span for axis in p.axes]
        size = [
            scipy.fft.next_fast_len(min(length, max(16, 4 * span)), real=True)
            for length, span in zip(image.shape, spans, strict=False)
        ]
        steps = [length - span + 1 for length, span in zip(size, spans, strict=True)]
        taps = [slice(None, None, axis.dilation) for axis in p.axes]
        dilated = np.zeros((*spans, image.shape[-1], len(filters)), filters.dtype)
        dilated[*taps] = np.moveaxis(filters, 0, -1)
        gains = scipy.fft.rfftn(dilated, size, axes).conj()
        sums = np.empty((*p.out_sizes, len(filters)), image.dtype)
        for origin in product(*map(range, [0] * len(axes), p.out_sizes, steps)):
            spectrum = scipy.fft.rfftn(image[*(slice(at, None) for at in origin)], size, axes)
            block = scipy.fft.irfftn((spectrum[..., None, :] @ gains)[..., 0, :], size, axes)
            valid = sums[*(slice(at, at + step) for at, step in zip(origin, steps, strict=True))]
            valid[...] = block[*map(slice, valid.shape)]
        # A transform spreads NaN and Inf over its block; dot products keep them local.
        every = [slice(None)] * image.ndim
        windows = sliding_window_view(image, spans, tuple(axes))[*every, *taps]
        by_channel = np.moveaxis(filters, -1, 1)
        for at in np.argwhere(~np.isfinite(sums).all(axis=-1)):
            sums[*at] = np.tensordot(by_channel, windows[*at], axes=len(axes) + 1)
        return sums
