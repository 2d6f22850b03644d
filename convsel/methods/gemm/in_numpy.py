"""GEMM in NumPy."""

from dataclasses import dataclass

import numpy as np

from convsel.methods.common.in_numpy import NumpyVariant, windows
from convsel.plan.steps import Array
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

BAND_ELEMENTS = 2**22
"""The most elements of a lowered matrix that exist at once."""


@dataclass(frozen=True)
class NumpyGemm(NumpyVariant):
    """One BLAS multiply for each band of windows."""

    method = ConvolutionMethod.GEMM

    def sums(self, p: ConvProblem, image: Array, filters: Array) -> Array:
        """Copy the windows into the rows of a matrix (im2col), a band at a time, and multiply."""
        view, matrix = windows(p, image), filters.reshape(len(filters), -1).T
        ys, xs = np.divmod(np.arange(p.out_height * p.out_width), p.out_width)
        band = max(1, BAND_ELEMENTS // p.filter_size)
        products = [
            view[ys[i : i + band], xs[i : i + band]].reshape(-1, p.filter_size) @ matrix
            for i in range(0, len(ys), band)
        ]
        return np.concatenate(products).reshape(p.out_height, p.out_width, -1)
