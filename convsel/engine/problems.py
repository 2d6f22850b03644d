"""Compiling one convolution for a device."""

import numpy as np

from convsel.problem.problem import ConvProblem


def check_bias_range(problem: ConvProblem, biases: object) -> None:
    """Refuse host biases that could take a sum out of int32. Those on a device saturate it."""
    if problem.data_type.is_quantized and isinstance(biases, np.ndarray):
        problem.check_runnable(int(np.abs(biases.astype(np.int64)).max()))
