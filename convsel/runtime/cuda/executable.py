"""Running a plan on CUDA memory, on whichever stream each run is for."""

import threading
from collections.abc import Collection, Sequence
from copy import copy

import pyopencl as cl

from convsel.errors import Fault
from convsel.plan.plan import TABLES, WEIGHTS, Launch, Plan, Role, buffers_given
from convsel.runtime.cuda.array import CudaArray
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import DEFAULT_STREAM, CudaError, Current, call, is_capturing
from convsel.runtime.cuda.graphs import keep_captured
from convsel.runtime.cuda.memory import Memory, release_postponed
from convsel.runtime.cuda.modules import KernelCall
from convsel.runtime.cuda.replay import Replay
from convsel.runtime.cuda.stream_guard import ALIGNMENT, StreamGuard, lay_out
from convsel.runtime.cuda.streams import Event, on_stream
from convsel.runtime.cuda.weights import CudaWeights
from convsel.runtime.executable import (
    Allocator,
    Array,
    ErrorHandler,
    Executable,
    PackedWeights,
    build_fault,
    equal_tables,
    unreported,
)
from convsel.runtime.host import BYTE

_FEWEST_REPLAYED_LAUNCHES = 5
_RUNS_BEFORE_REPLAY = 2
"""Making a CUDA graph takes as long as several runs, which a rare size would not repay."""


class CudaExecutable(Executable):
    """A plan's kernels and tables. Each run has scratch of its own, so streams may share it."""

    device: CudaDevice

    def __init__(self, device: CudaDevice, plan: Plan, on_fault: ErrorHandler = unreported) -> None:
        super().__init__(device, plan, on_fault)
        self._lock = threading.RLock()
        device.build_ahead([plan])
        self._prepare, self._run = self._build(plan.prepare), self._build(plan.run)
        self._weight_names = {each.name for each in plan.having(*WEIGHTS)}
        self._weights_read = self._weight_names & buffers_given(plan.run)
        self._operand_names = [each.name for each in self.inputs + self.outputs]
        self._tables: dict[str, Memory] = {}
        self._allocate()

    def resized(self, plan: Plan) -> "CudaExecutable":
        """The executable of a plan for other sizes. It shares the modules, and any equal tables."""
        other = copy(self)
        Executable.__init__(other, self.device, plan, self.on_fault)
        pairs = zip(self._run, plan.run, strict=True)
        other._run = [KernelCall.of(old.module, launch) for old, launch in pairs]
        other._allocate(equal_tables(self.plan, plan))
        return other

    def _allocate(self, kept: Collection[str] = ()) -> None:
        """Make the tables, other than those in `kept`, and lay out the scratch."""
        self._tables = {
            each.name: self._tables[each.name] if each.name in kept else self.device.allocate(each)
            for each in self.plan.having(*TABLES)
        }
        self._table_addresses = {name: memory.address for name, memory in self._tables.items()}
        self._scratch = self.plan.having(Role.SCRATCH)
        padded = [each for each in self.inputs if each.padding]
        self._padded = [(self.inputs.index(each), each.size - each.padding) for each in padded]
        self._offsets, self._scratch_bytes = lay_out(self._scratch + padded)
        self._replay: Replay | None = None
        self._runs = 0
        self._latest: tuple[object, object, dict[str, int]] = None, None, {}
        """The addresses of the last run's weights, those of its operands, and all of them."""

    def new_weights(self) -> CudaWeights:
        """Memory for the plan's parameters."""
        return CudaWeights(self.device, self.plan)

    def prepare(self, weights: PackedWeights) -> None:
        """Make the prepared buffers from the parameters, without waiting."""
        self._write(range(len(self._prepare)), weights)

    def launch(self, numbers: Sequence[int], weights: PackedWeights) -> None:
        """Run some launches that take no input or output, and wait."""
        self._write(numbers, weights).wait()

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        weights: PackedWeights,
        record_event: bool = True,
    ) -> None:
        """Run on arrays in the order of the plan's buffers."""
        device = self.device
        with self._lock, Current(device.context), StreamGuard(device, (*inputs, *outputs)) as guard:
            addresses = guard.scratch_for(self._scratch)
            for buffer, array in zip(self.inputs, inputs, strict=True):
                addresses[buffer.name] = guard.source(array, buffer.padding)
            for buffer, array in zip(self.outputs, outputs, strict=True):
                addresses[buffer.name] = guard.target(array, inputs)
            self._start_run(addresses, weights, guard.stream, guard.capturing)
            guard.keep_for_graph(self, weights)

    def run_at(
        self,
        addresses: Sequence[int],
        weights: PackedWeights,
        stream: int | None = None,
        allocator: Allocator | None = None,
        keep_alive: object = None,
    ) -> None:
        """Run on addresses. With an `allocator`, the caller orders all use of its memory."""
        if stream is None or allocator is None or not self._are_aligned(addresses):
            return super().run_at(addresses, weights, stream, allocator, keep_alive)
        device, handle = self.device, stream or DEFAULT_STREAM
        with self._lock, Current(device.context):
            capturing = is_capturing(handle)
            block = self._scratch_bytes and allocator.allocate(self._scratch_bytes, stream)
            try:
                named = dict(zip(self._operand_names, addresses, strict=True))
                for name, offset in self._offsets.items():
                    named[name] = block + offset
                for number, size in self._padded:
                    target = named[self._operand_names[number]]
                    call("cuMemcpyDtoDAsync", target, addresses[number], size, handle)
                self._start_run(named, weights, handle, capturing, may_replay=not capturing)
            finally:
                if block:
                    allocator.free(block)
            if capturing:
                keep_captured(device, self, weights)
            else:
                release_postponed()

    def bytes_at(self, address: int, size: int, stream: int | None, owner: object) -> Array:
        """A view of host memory, or of CUDA memory that is ready for a `stream`."""
        if stream is None:
            return super().bytes_at(address, size, stream, owner)
        ready_on = stream or DEFAULT_STREAM
        return CudaArray(self.device, address, (size,), BYTE, owner, ready_on=ready_on)

    def _are_aligned(self, addresses: Sequence[int]) -> bool:
        for name, address in zip(self._operand_names, addresses, strict=True):
            if address % ALIGNMENT and name not in self._offsets:
                return False
        return True

    def _start_run(
        self,
        addresses: dict[str, int],
        weights: PackedWeights,
        stream: int,
        capturing: bool,
        may_replay: bool = False,
    ) -> None:
        of_weights = None
        if self._weights_read:
            assert isinstance(weights, CudaWeights)
            of_weights = weights.addresses(self._weights_read)
            weights.read_on(stream, capturing)
        # A model has hundreds of addresses, and they are mostly those of the run before.
        if of_weights is not self._latest[0] or addresses != self._latest[1]:
            self._latest = (
                of_weights,
                addresses,
                (of_weights or {}) | addresses | self._table_addresses,
            )
        addresses = self._latest[2]
        if may_replay and (replay := self._replay or self._replay_if_due(addresses)):
            self.device.on_fault = self.on_fault
            replay.start(addresses, stream)
        else:
            self._start(self._run, addresses, stream, self.plan.paced and not capturing)

    def _replay_if_due(self, addresses: dict[str, int]) -> Replay | None:
        """Count a run, and make the CUDA graph of a long plan that keeps being run."""
        self._runs += 1
        is_due = self._runs > _RUNS_BEFORE_REPLAY and len(self._run) >= _FEWEST_REPLAYED_LAUNCHES
        if is_due and not self.plan.paced and not any(each.slices for each in self._run):
            self._replay = Replay(self.device.context, self._run, addresses)
        return self._replay

    def _write(self, numbers: Sequence[int], weights: PackedWeights) -> CudaWeights:
        """Start launches that may write the weights, with the scratch that they take."""
        assert isinstance(weights, CudaWeights)
        launches, kernels = self.plan.prepare + self.plan.run, self._prepare + self._run
        used = buffers_given(launches[number] for number in numbers)
        with (
            self._lock,
            weights.writing() as stream,
            on_stream(stream),
            StreamGuard(self.device, ()) as guard,
        ):
            addresses = weights.addresses(self._weight_names & used) | self._table_addresses
            addresses |= guard.scratch_for([each for each in self._scratch if each.name in used])
            self._start([kernels[number] for number in numbers], addresses, stream, self.plan.paced)
        return weights

    def _start(
        self, kernels: list[KernelCall], addresses: dict[str, int], stream: int, paced: bool
    ) -> None:
        self.device.on_fault, before = self.on_fault, None
        for kernel in kernels:
            try:
                if not (paced or kernel.slices):
                    kernel.start(addresses, stream)
                    continue
                for _ in kernel.start_slices(addresses, stream):
                    if paced:  # signals are handled between two such waits
                        done = Event(self.device.context, stream)
                        if before:
                            before.wait()
                        before = done
            except CudaError as error:
                raise self.on_fault(Fault("launch", str(error), kernel.kernel)) from error

    def _build(self, launches: Sequence[Launch]) -> list[KernelCall]:
        built: list[KernelCall] = []
        try:
            for kernel in self.device.build(launches):
                built.append(kernel)
        except (cl.Error, CudaError) as error:
            raise self.on_fault(build_fault(error, launches[len(built)].kernel)) from None
        return built
