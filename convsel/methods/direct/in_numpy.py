"""DIRECT in NumPy."""

from dataclasses import dataclass

import numpy as np

from convsel.methods.common.in_numpy import NumpyVariant, windows
from convsel.plan.steps import Array
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class NumpyDirect(NumpyVariant):
    """Reads the windows through a view, with no copy."""

    method = ConvolutionMethod.DIRECT

    def sums(self, p: ConvProblem, image: Array, filters: Array) -> Array:
        """Slide the filters over the image where it lies, one kernel row at a time."""
        view = windows(p, image)
        sums = np.zeros((p.out_height, p.out_width, len(filters)), image.dtype)
        for ky in range(p.kernel_h):
            sums += np.einsum("yxkc,okc->yxo", view[:, :, ky], filters[:, ky])
        return sums
