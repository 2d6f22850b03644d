"""From a `Job` to the executor of its plan, plain or held to the oracle."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from convsel.errors import Fault, KernelFault
from convsel.plan.plan import Plan, View
from convsel.problem.enums import Gradient
from convsel.problem.infos import TensorInfo
from convsel.problem.problem import ConvProblem
from convsel.reference.accuracy import Contract
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.device import Device
from convsel.runtime.executors.cuda import CudaExecutor
from convsel.runtime.executors.executor import Blame, Executor, unreported
from convsel.runtime.executors.guarded import POISONS, GuardedExecutor
from convsel.runtime.executors.on_host import NumpyExecutor
from convsel.runtime.executors.opencl import OpenCLExecutor
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.reports import Tensors, kernel_fault, reported_if_fatal
from convsel.runtime.tensors.arrays import AnyArray, copy_into, to_host
from convsel.selection.job import Job

A = TypeVar("A", bound=AnyArray)


def make_executor(device: Device, job: Job, checked: bool = False) -> Executor:
    """Build a job's programs and buffers. A fault of theirs leaves a report."""
    if not isinstance(device, OpenCLDevice | CudaDevice):
        return NumpyExecutor(job.plan)
    if checked:
        return CheckedExecutor(device, job)
    return plan_executor(device, job.plan, partial(kernel_fault, device.facts, job))


def plan_executor(device: Device, plan: Plan, blame: Blame = unreported) -> Executor:
    """Build the programs and buffers of any plan."""
    if isinstance(device, CudaDevice):
        return CudaExecutor(device, plan, blame)
    if isinstance(device, OpenCLDevice):
        return OpenCLExecutor(device, plan, blame)
    return NumpyExecutor(plan)


def feed(executor: Executor, p: ConvProblem, x: A, w: A, b: A, *residual: A) -> list[A]:
    """Load a convolution's parameters, which are then still to be prepared, and list its inputs."""
    if p.gradient is Gradient.WEIGHT:
        return [x, w]
    executor.load("weights", w)
    executor.load("bias", b)
    return [x, *residual]


class GuardedJob(GuardedExecutor):
    """A convolution under guard. A replay of a fault is not `reported` again."""

    def __init__(self, device: OpenCLDevice | CudaDevice, job: Job, reported: bool = True) -> None:
        self.job, self._reported = job, reported
        self._tensors: Tensors | None = None
        super().__init__(device, job.plan, self._fault)

    def output(self, shape: tuple[int, ...]) -> NDArray[Any]:
        """`dst` as it is now."""
        return self.read(View("dst")).view(self.job.problem.dst_type.dtype).reshape(shape)

    def verify(
        self, inputs: Sequence[NDArray[Any]], contract: Contract, prepare: bool = True
    ) -> NDArray[Any]:
        """The output, once it has held the contract under each poison."""
        for poison in POISONS:
            last = [launch for launch, _ in self.steps(inputs, poison, prepare)][-1]
            dst = self.output(contract.expected.shape)
            if breach := contract.breach(dst):
                raise self._fault(Fault("wrong-result", breach, last.kernel, "", contract.void))
        return dst

    def _fault(self, fault: Fault) -> KernelFault:
        return kernel_fault(self._device.facts, self.job, fault, self._tensors, self._reported)


class CheckedExecutor(GuardedJob):
    """What a layer runs on under CONVSEL_CHECK=1: guarded, and held to the oracle at every run."""

    def __init__(self, device: OpenCLDevice | CudaDevice, job: Job) -> None:
        self._unprepared = False
        with reported_if_fatal(device.facts, job, None):
            super().__init__(device, job)

    def prepare(self) -> None:
        """Pack the weights. The next run packs them again, under guard."""
        self._unprepared = True
        with reported_if_fatal(self._device.facts, self.job, None):
            super().prepare()
            self._device.sync()

    def run(
        self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray], watched: bool = True
    ) -> None:
        """Convolve, and raise `KernelFault` in place of giving a wrong result."""
        p, (dst,) = self.job.problem, outputs
        if not dst.size:
            return
        given = [to_host(each) for each in inputs]
        held = {"x": given[0].reshape(p.src_shape)}
        if p.gradient is Gradient.WEIGHT:
            held["w"] = given[1].reshape(p.weights_shape)
        else:
            held["w"] = to_host(self.array("weights", TensorInfo(p.weights_shape, p.weights_type)))
        held["b"] = to_host(self.array("bias", TensorInfo(p.bias_shape, p.bias_type)))
        if p.residual:
            held["residual"] = given[1].reshape(p.dst_shape)
        contract, self._tensors = Contract(p, **held), held
        try:
            with self._device.lock, reported_if_fatal(self._device.facts, self.job, self._tensors):
                result = self.verify(given, contract, self._unprepared)
        finally:
            self._tensors = None
        self._unprepared = False
        copy_into(dst, result.reshape(dst.shape))
