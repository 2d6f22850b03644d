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
from convsel.plan.places import Place
from convsel.plan.plan import Launch, Plan, Role, View, buffers_given
from convsel.problem.enums import Gradient
from convsel.reference.accuracy import Contract
from convsel.runtime.device import Device
from convsel.runtime.executable import Array, ErrorHandler, Executable, PackedWeights
from convsel.runtime.guarded import POISONS, GuardedPlan
from convsel.runtime.host import raw_bytes
from convsel.runtime.reports import Tensors, is_set, kernel_fault, reported_if_fatal
from convsel.runtime.tensors.arrays import copy_into, to_host
from convsel.selection.job import Job

Verifier: TypeAlias = Callable[[Sequence[NDArray[Any]], Sequence[NDArray[Any]]], str | None]
"""Takes a run's inputs and outputs, and says what is wrong with the outputs, if anything is."""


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

    def tensors(self, memory: GuardedPlan) -> Tensors:
        """The convolution's inputs, under the names that the oracle has for them."""
        p = self.job.problem
        found = {
            "x": self._read(memory, "src", p.src_shape, p.data_type.dtype),
            "w": self._read(memory, "weights", p.weights_shape, p.weights_type.dtype),
            "b": np.zeros(p.bias_shape, p.bias_type.dtype),
        }
        if p.gradient is not Gradient.WEIGHT:
            found["b"] = self._read(memory, "bias", p.bias_shape, p.bias_type.dtype)
        if p.residual:
            found["residual"] = self._read(memory, "residual", p.dst_shape, p.dst_type.dtype)
        return found

    def output(self, memory: GuardedPlan) -> NDArray[Any]:
        """The convolution's output as it is now."""
        p = self.job.problem
        return self._read(memory, "dst", p.dst_shape, p.dst_type.dtype)

    def _read(
        self, memory: GuardedPlan, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        if name in self.constants:
            return np.ndarray(shape, dtype, raw_bytes(self.constants[name]()))
        held = memory.read(View(self.buffers[name]))
        elements = np.ndarray(len(held) // dtype.itemsize, dtype, held)
        return self.places.get(name, Place()).read(elements, shape)


class CheckedExecutable(Executable):
    """Raises `KernelFault` in place of giving a wrong result.

    `checks` has the convolutions among the plan's parts. One under the name "" is the whole plan.
    """

    def __init__(
        self,
        device: Device,
        plan: Plan,
        on_fault: ErrorHandler,
        checks: Mapping[str, ConvolutionCheck],
        verify: Verifier | None = None,
    ) -> None:
        super().__init__(device, plan, on_fault)
        self._checks, self._verify, self._lock = checks, verify, threading.RLock()
        self._current: tuple[Job, Tensors | None] | None = None
        """The convolution that is running, for the report of any fault."""
        with ExitStack() as stack:
            self._enter(stack, checks.get(""), None)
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
        given, contracts = [to_host(each) for each in inputs], dict[str, Contract]()
        with self._lock:
            memory = self._sized_for(inputs, outputs) or weights
            for poison in POISONS:
                memory.steps(given, poison, prepare=False)
                for part, numbers in self._parts():
                    self._run_part(memory, part, numbers, poison, contracts)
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
        contracts: dict[str, Contract],
    ) -> None:
        check = self._checks.get(part)
        tensors = check.tensors(memory) if check else None
        with ExitStack() as stack:
            self._enter(stack, check, tensors)
            last = [launch for launch, _ in memory.launch(numbers, poison)][-1]
        if check and tensors:
            if part not in contracts:
                contracts[part] = Contract(check.job.problem, **tensors)
            if violation := contracts[part].violation(check.output(memory)):
                fault = Fault("wrong-result", violation, last.kernel, "", contracts[part].exemption)
                raise kernel_fault(self.device.facts, check.job, fault, tensors)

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
