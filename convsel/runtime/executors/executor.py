"""Running a plan: what a layer needs of either kind of device, and the NumPy kind."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from convsel.methods.plan import Plan
from convsel.problem.problem import ConvProblem
from convsel.reference.pipeline import convolve
from convsel.runtime.devices.device import Device, OpenCLDevice
from convsel.runtime.executors.guarded import CheckedExecutor
from convsel.runtime.executors.opencl import OpenCLExecutor
from convsel.runtime.job import Job
from convsel.runtime.tensors.arrays import AnyArray, copy_into, to_host


class Executor(Protocol):
    """One plan, ready to run. It keeps its own copy of the weights and biases."""

    @property
    def weights(self) -> AnyArray:
        """The weights as they were loaded."""

    @property
    def packed(self) -> AnyArray:
        """The bytes of their packing."""

    @property
    def biases(self) -> AnyArray:
        """The biases, which are zero until some are loaded."""

    def load_weights(self, weights: AnyArray, packed: AnyArray | None = None) -> None:
        """Take new weights, and pack them unless their packing comes too."""

    def load_biases(self, biases: AnyArray) -> None:
        """Take new biases."""

    def run(self, src: AnyArray, dst: AnyArray, watched: bool = True) -> None:
        """Convolve, and wait for the result if either array is on the host.

        A `dst` that is not `watched` is used on this queue alone, and gets no event.
        """


class NumpyExecutor:
    """Runs a method's NumPy version."""

    def __init__(self, problem: ConvProblem, plan: Plan) -> None:
        assert plan.algorithm is not None
        self._problem, self._algorithm = problem, plan.algorithm
        self.weights: NDArray[Any] = np.zeros(problem.weights_shape, problem.weights_type.dtype)
        self.biases: NDArray[Any] = np.zeros(problem.out_channels, problem.bias_type.dtype)
        self.packed = np.zeros(0, np.uint8)

    def load_weights(self, weights: AnyArray, packed: AnyArray | None = None) -> None:
        """Take new weights."""
        copy_into(self.weights, weights)

    def load_biases(self, biases: AnyArray) -> None:
        """Take new biases."""
        copy_into(self.biases, biases)

    def run(self, src: AnyArray, dst: AnyArray, watched: bool = True) -> None:
        """Convolve."""
        result = convolve(self._algorithm, self._problem, to_host(src), self.weights, self.biases)
        copy_into(dst, result.reshape(dst.shape))


def make_executor(device: Device, job: Job, checked: bool = False) -> Executor:
    """Build a plan's programs and buffers."""
    if isinstance(device, OpenCLDevice):
        return (CheckedExecutor if checked else OpenCLExecutor)(device, job)
    return NumpyExecutor(job.problem, job.plan)
