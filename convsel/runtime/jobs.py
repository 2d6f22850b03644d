"""Running one variant of a convolution by itself, as the tuner and the fuzzer do."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from convsel.errors import Fault, KernelFault
from convsel.plan.compose import with_inputs
from convsel.plan.plan import Plan, View
from convsel.problem.enums import Gradient
from convsel.problem.problem import ConvProblem
from convsel.reference.accuracy import Contract
from convsel.runtime.device import Device
from convsel.runtime.dispatch import build_plan
from convsel.runtime.executable import Executable, PackedWeights
from convsel.runtime.guarded import POISONS, GuardedPlan
from convsel.runtime.reports import kernel_fault
from convsel.runtime.tensors.arrays import AnyArray
from convsel.selection.job import Job

A = TypeVar("A", bound=AnyArray)


def plan_of(job: Job, weights_input: bool = False, bias_input: bool = False) -> Plan:
    """A job's plan. The weights and the bias may be inputs, which each run reads where they are."""
    p, sizes = job.problem, {}
    if weights_input and p.gradient is not Gradient.WEIGHT:  # there they already are one
        sizes["weights"] = p.tensor_bytes["weights"]
    if bias_input:
        sizes["bias"] = p.bias_shape[0] * p.bias_type.size
    return with_inputs(job.plan, sizes) if sizes else job.plan


def build_job(device: Device, job: Job, weights_input: bool = False) -> Executable:
    """Build a job's programs. A fault of theirs leaves a report."""
    return build_plan(device, plan_of(job, weights_input), partial(kernel_fault, device.facts, job))


def feed(weights: PackedWeights, p: ConvProblem, x: A, w: A, b: A, *residual: A) -> list[A]:
    """Load a convolution's parameters, which are then still to be prepared, and list its inputs."""
    if p.gradient is Gradient.WEIGHT:
        return [x, w]
    weights.load("bias", b)
    if "weights" not in weights.buffers:
        return [x, *residual, w]
    weights.load("weights", w)
    return [x, *residual]


def run_once(device: Device, job: Job, *tensors: NDArray[Any]) -> NDArray[Any]:
    """The output of a job for its input, weights, bias and any residual, with no guards."""
    executable, p = build_job(device, job), job.problem
    weights, dst = executable.new_weights(), np.empty(p.dst_shape, p.dst_type.dtype)
    inputs = feed(weights, p, *tensors)
    executable.prepare(weights)
    executable.run(inputs, [dst], weights)
    return dst


class GuardedJob(GuardedPlan):
    """A convolution between guard bands. A replay of a fault is not `reported` again."""

    def __init__(self, device: Device, job: Job, reported: bool = True) -> None:
        self.job, self._reported = job, reported
        self._facts = device.facts
        super().__init__(device, job.plan, self._fault)

    def output(self, shape: tuple[int, ...]) -> NDArray[Any]:
        """`dst` as it is now."""
        return self.read(View("dst")).view(self.job.problem.dst_type.dtype).reshape(shape)

    def verify(self, inputs: Sequence[NDArray[Any]], contract: Contract) -> NDArray[Any]:
        """The output, once it has held the contract under each poison."""
        for poison in POISONS:
            last = [launch for launch, _ in self.steps(inputs, poison)][-1]
            dst = self.output(contract.expected.shape)
            if violation := contract.violation(dst):
                raise self._fault(
                    Fault("wrong-result", violation, last.kernel, "", contract.exemption)
                )
        return dst

    def _fault(self, fault: Fault) -> KernelFault:
        return kernel_fault(self._facts, self.job, fault, None, self._reported)
