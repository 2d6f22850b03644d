"""CONVSEL_CHECK=1: every run is made between guard bands, and held to the oracle."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convsel.errors import Fault, KernelFault
from convsel.graph.norm_fusion import NormalizingJob
from convsel.graph.operators.base import Reader
from convsel.graph.operators.integer_convolution import RescaledJob
from convsel.plan.places import Place
from convsel.plan.plan import Launch, Plan, Role, View, buffers_given
from convsel.problem.enums import Gradient
from convsel.problem.infos import QuantizationInfo
from convsel.reference.accuracy import Contract
from convsel.reference.oracle import exact_sums
from convsel.reference.rescaling import wrong_outputs
from convsel.runtime.device import Device
from convsel.runtime.executable import Array, ErrorHandler, Executable, PackedWeights
from convsel.runtime.guarded import POISONS, GuardedPlan
from convsel.runtime.host import raw_bytes
from convsel.runtime.reports import Tensors, is_set, kernel_fault, reported_if_fatal
from convsel.runtime.tensors.arrays import copy_into, to_host
from convsel.selection.job import Job

Verifier: TypeAlias = Callable[[Sequence[NDArray[Any]], Sequence[NDArray[Any]]], str | None]
"""Takes a run's inputs and outputs, and says what is wrong with the outputs, if anything is."""

Judge: TypeAlias = Callable[[NDArray[Any], str], Fault | None]
"""Takes a convolution's output and its last kernel's name, and gives the fault if it is wrong."""


def is_checking(device: Device) -> bool:
    """Whether what is compiled now for a device is checked. NumPy runs no kernels to check."""
    return is_set("CONVSEL_CHECK") and device.facts.kind != "numpy"


@dataclass(frozen=True)
class ConvolutionCheck:
    """A convolution within a plan, and where to find its tensors."""

    job: Job
    buffers: Mapping[str, str]
    """The plan's name for each of the job's own buffers that can be read after it has run."""
    constants: Mapping[str, Callable[[], NDArray[Any]]] = field(default_factory=dict)
    """The values of any others."""
    places: Mapping[str, Place] = field(default_factory=dict)
    """Where a tensor is within its buffer, if it is a range of a larger one."""
    has_planar_src: bool = False
    """Whether the source has its channels first although the problem has them last."""

    def tensors(self, memory: GuardedPlan) -> Tensors:
        """The convolution's inputs, under the names that the oracle has for them."""
        p = self.job.problem
        found = {
            "x": self._read(memory, "src", p.src_shape, p.data_type.dtype),
            "w": self._read(memory, "weights", p.weights_shape, p.weights_type.dtype),
            "b": np.zeros(p.bias_shape, p.bias_type.dtype),
        }
        if self.has_planar_src:
            planes = found["x"].reshape(p.batch, p.in_channels, *p.src_shape[1:-1])
            found["x"] = np.moveaxis(planes, 1, -1)
        if isinstance(self.job, NormalizingJob):
            table = memory.read(View(self.buffers["statistics"])).view(np.float32)
            found["x"] = self.job.normalized(found["x"], table)
        if p.gradient is not Gradient.WEIGHT:
            found["b"] = self._read(memory, "bias", p.bias_shape, p.bias_type.dtype)
        if p.residual:
            found["residual"] = self._read(memory, "residual", p.dst_shape, p.dst_type.dtype)
        return found

    def output(self, memory: GuardedPlan) -> NDArray[Any]:
        """The convolution's output as it is now."""
        p = self.job.problem
        return self._read(memory, "dst", p.dst_shape, p.dst_type.dtype)

    def judge(self, memory: GuardedPlan, tensors: Tensors) -> Judge:
        """Compute the right output from the inputs, before the convolution runs."""
        contract = Contract(self.job.problem, **tensors)

        def fault(y: NDArray[Any], kernel: str) -> Fault | None:
            found = contract.violation(y)
            return Fault("wrong-result", found, kernel, "", contract.exemption) if found else None

        return fault

    def _read(
        self, memory: GuardedPlan, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        if name in self.constants:
            return np.ndarray(shape, dtype, raw_bytes(self.constants[name]()))
        return _tensor(memory, self.buffers[name], self.places.get(name), shape, dtype)


@dataclass(frozen=True)
class RescaledCheck(ConvolutionCheck):
    """An 8-bit convolution of a graph. A report of its fault has the plain problem."""

    job: RescaledJob

    def tensors(self, memory: GuardedPlan) -> Tensors:
        """The input and the weights. The bias is part of the rescaling."""
        p = self.job.problem
        return {**super().tensors(memory), "b": np.zeros(p.bias_shape, p.bias_type.dtype)}

    def judge(self, memory: GuardedPlan, tensors: Tensors) -> Judge:
        """Compute the exact sums, and read what else the rescaling needs."""
        p, r = self.job.problem, self.job.rescaling
        dtype = np.dtype(np.float32) if r and not r.rounding else p.dst_type.dtype
        channel, residual = -1 if p.channels_last else 1, None
        if "src_zero" in self.buffers:
            zero = self._read(memory, "src_zero", (), p.data_type.dtype).item()
            p = replace(p, src_quantization=QuantizationInfo(1.0, zero))
        if r and "src_scale" in self.buffers:
            r = replace(r, scales=r.scales * self._read(memory, "src_scale", (), np.dtype("f")))
        if "residual" in self.buffers:
            residual = np.moveaxis(self._read(memory, "residual", p.dst_shape, dtype), channel, -1)
        sums = np.moveaxis(exact_sums(p, tensors["x"], tensors["w"], None), channel, -1)

        def fault(y: NDArray[Any], kernel: str) -> Fault | None:
            y = np.moveaxis(y.view(dtype), channel, -1)
            wrong = np.count_nonzero(wrong_outputs(r, sums, residual, y) if r else y != sums)
            message = f"{wrong:,} of {y.size:,} outputs do not follow from the exact sums"
            return Fault("wrong-result", message, kernel) if wrong else None

        return fault


@dataclass(frozen=True)
class FusedCheck:
    """A part of a plan that computes several layers at once, and judges its own results."""

    verify: Callable[[Reader], str | None]
    buffers: Mapping[str, str]
    places: Mapping[str, Place]

    def violation(self, memory: GuardedPlan) -> str | None:
        """What is wrong with the part's results, once it has run."""

        def read(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
            return _tensor(memory, self.buffers[name], self.places.get(name), shape, dtype)

        return self.verify(read)


def _tensor(
    memory: GuardedPlan,
    buffer: str,
    place: Place | None,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
) -> NDArray[Any]:
    held = memory.read(View(buffer))
    return (place or Place()).read(np.ndarray(len(held) // dtype.itemsize, dtype, held), shape)


def check_type(job: Job) -> type[ConvolutionCheck]:
    """The kind of check that a convolution in a graph needs."""
    return RescaledCheck if isinstance(job, RescaledJob) else ConvolutionCheck


class CheckedExecutable(Executable):
    """Raises `KernelFault` in place of giving a wrong result.

    `checks` has the convolutions among the plan's parts. One under the name "" is the whole plan.
    """

    def __init__(
        self,
        device: Device,
        plan: Plan,
        on_fault: ErrorHandler,
        checks: Mapping[str, ConvolutionCheck | FusedCheck],
        verify: Verifier | None = None,
    ) -> None:
        super().__init__(device, plan, on_fault)
        self._verify, self._lock = verify, threading.RLock()
        self._checks = {part: c for part, c in checks.items() if isinstance(c, ConvolutionCheck)}
        self._fused = {part: c for part, c in checks.items() if isinstance(c, FusedCheck)}
        self._current: tuple[Job, Tensors | None] | None = None
        """The convolution that is running, for the report of any fault."""
        with ExitStack() as stack:
            self._enter(stack, self._checks.get(""), None)
            self._plain = self.new_weights().executable

    def new_weights(self) -> GuardedPlan:
        """All of the plan's memory, between guard bands."""
        return GuardedPlan(self.device, self.plan, self._fault)

    def launch(self, numbers: Sequence[int], weights: PackedWeights) -> None:
        """Run some launches of `prepare`, into poisoned buffers."""
        assert isinstance(weights, GuardedPlan)
        used = buffers_given(self.plan.prepare[number] for number in numbers)
        with self._lock, ExitStack() as stack:
            self._enter(stack, self._checks.get(""), None)
            weights.fill(used & {each.name for each in self.plan.having(Role.PREPARED)}, POISONS[0])
            for _ in weights.launch(numbers, POISONS[0]):
                pass

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        weights: PackedWeights,
        record_event: bool = True,
    ) -> None:
        """Run on copies of the arrays, once under each poison."""
        assert isinstance(weights, GuardedPlan)
        given, judges = [to_host(each) for each in inputs], dict[str, Judge]()
        with self._lock:
            memory = self._sized_for(inputs, outputs) or weights
            for poison in POISONS:
                memory.steps(given, poison, prepare=False)
                for part, numbers in self._parts():
                    self._run_part(memory, part, numbers, poison, judges)
                results = [
                    np.ndarray(y.shape, y.dtype.newbyteorder("="), memory.read(View(buffer.name)))
                    for buffer, y in zip(self.outputs, outputs, strict=True)
                ]
                if self._verify and (violation := self._verify(given, results)):
                    raise self._fault(Fault("wrong-result", violation, self.plan.run[-1].kernel))
        for array, result in zip(outputs, results, strict=True):
            copy_into(array, result)

    def bytes_at(self, address: int, size: int, stream: int | None, owner: object) -> Array:
        """A view of memory, as the device's own runtime makes it."""
        return self._plain.bytes_at(address, size, stream, owner)

    def _parts(self) -> list[tuple[str, list[int]]]:
        def part_of(numbered: tuple[int, Launch]) -> str:
            return "" if "" in self._checks else numbered[1].section

        launches = enumerate(self.plan.run, len(self.plan.prepare))
        return [(part, [n for n, _ in group]) for part, group in groupby(launches, part_of)]

    def _run_part(
        self,
        memory: GuardedPlan,
        part: str,
        numbers: list[int],
        poison: int,
        judges: dict[str, Judge],
    ) -> None:
        check = self._checks.get(part)
        tensors = check.tensors(memory) if check else None
        if check and tensors and part not in judges:
            judges[part] = check.judge(memory, tensors)
        with ExitStack() as stack:
            self._enter(stack, check, tensors)
            last = [launch for launch, _ in memory.launch(numbers, poison)][-1]
        if check and (fault := judges[part](check.output(memory), last.kernel)):
            raise kernel_fault(self.device.facts, check.job, fault, tensors)
        if part in self._fused and (violation := self._fused[part].violation(memory)):
            raise self._fault(Fault("wrong-result", violation, last.kernel))

    def _enter(
        self, stack: ExitStack, check: ConvolutionCheck | None, tensors: Tensors | None
    ) -> None:
        """Have any fault, and the end of the process, reported as this convolution's."""
        if check:
            stack.enter_context(reported_if_fatal(self.device.facts, check.job, tensors))
            stack.callback(setattr, self, "_current", None)
            self._current = check.job, tensors

    def _fault(self, fault: Fault) -> KernelFault:
        if self._current is None:
            return self.on_fault(fault)
        return kernel_fault(self.device.facts, self._current[0], fault, self._current[1])

    def _sized_for(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> GuardedPlan | None:
        """New memory, for a plan without parameters that leaves its operands' sizes open."""
        pairs = zip(self.inputs + self.outputs, (*inputs, *outputs), strict=True)
        sizes = {buffer.name: array.nbytes for buffer, array in pairs if not buffer.size}
        if not any(sizes.values()):
            return None
        buffers = (replace(b, size=sizes.get(b.name, b.size)) for b in self.plan.buffers)
        return GuardedPlan(self.device, replace(self.plan, buffers=tuple(buffers)), self._fault)
