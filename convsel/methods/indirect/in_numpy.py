"""INDIRECT in NumPy."""

from dataclasses import dataclass

import numpy as np

from convsel.methods.common.in_numpy import NumpyVariant, windows
from convsel.plan.steps import Array
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class NumpyIndirect(NumpyVariant):
    """One multiply for each tap."""

    method = ConvolutionMethod.INDIRECT

    def sums(self, p: ConvProblem, image: Array, filters: Array) -> Array:
        """For each tap, fetch the pixels through a table of offsets and multiply."""
        height, width, channels = image.shape
        table = windows(p, np.arange(height * width).reshape(height, width, 1))[..., 0]
        pixels = image.reshape(-1, channels)
        sums = np.zeros((p.out_height, p.out_width, len(filters)))
        for ky, kx in np.ndindex(p.kernel_h, p.kernel_w):
            sums += pixels[table[:, :, ky, kx]] @ filters[:, ky, kx].T
        return sums
