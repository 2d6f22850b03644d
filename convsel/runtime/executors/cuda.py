"""Running a plan on CUDA memory, on whichever stream each run is for."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyopencl as cl

from convsel.errors import Fault
from convsel.plan.plan import KEPT, Launch, Plan, Role, buffers_given
from convsel.problem.infos import TensorInfo
from convsel.runtime.cuda.array import CudaArray
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import CudaError, Current, aside
from convsel.runtime.cuda.modules import KernelCall
from convsel.runtime.cuda.streams import on_stream
from convsel.runtime.executors.cuda_kept import KeptBuffers
from convsel.runtime.executors.cuda_visit import Visit
from convsel.runtime.executors.executor import Blame, Executor, build_fault, unreported
from convsel.runtime.tensors.arrays import AnyArray


class CudaExecutor(Executor):
    """A plan's kernels and buffers. Each run has scratch of its own, so streams may share it."""

    def __init__(self, device: CudaDevice, plan: Plan, blame: Blame = unreported) -> None:
        self._device, self._plan, self._blame = device, plan, blame
        self._inputs, self._outputs = plan.having(Role.INPUT), plan.having(Role.OUTPUT)
        self._scratch, self._prepared = plan.having(Role.SCRATCH), plan.having(Role.PREPARED)
        self._sizes = {each.name: each.size for each in plan.having(*KEPT)}
        self._lock = threading.RLock()
        self._prepare, self._run = self._bind(plan.prepare), self._bind(plan.run)
        self._kept = KeptBuffers(device, plan, self._start_preparing)
        self._lent: dict[str, tuple[AnyArray, bool]] = {}

    def array(self, name: str, info: TensorInfo) -> AnyArray:
        """The start of a buffer that is kept, in a shape and type."""
        return replace(self.bytes_of(name), shape=info.shape, dtype=info.data_type.dtype)

    def bytes_of(self, name: str) -> CudaArray:
        """The whole of a buffer that is kept."""
        with self._lock, Current(self._device.context):
            for lent, (values, prepares) in self._lent.items():
                self._kept.load(lent, values)
                self._kept.unprepared |= prepares
            memory = self._kept.settled(name)
        size = (self._sizes[name],)
        return CudaArray(self._device, memory.address, size, np.dtype(np.uint8), memory)

    def load(self, name: str, values: AnyArray) -> None:
        """Copy values to the start of a buffer that is kept."""
        with self._lock, Current(self._device.context):
            self._lent.pop(name, None)
            self._kept.load(name, values)

    def lend(self, name: str, values: AnyArray, prepares: bool) -> None:
        """Have each run read these values where they lie, and prepare into its own scratch."""
        self._lent[name] = values, prepares

    def prepare(self) -> None:
        """Have the prepared buffers made from the parameters, on the stream of the next run."""
        self._kept.unprepared = True

    def start(self, number: int) -> None:
        """Start one launch of a plan whose buffers are all kept, counting from `prepare`."""
        with self._lock, Current(self._device.context), Visit(self._device, ()) as visit:
            addresses = self._kept.addresses(visit, ())
            self._start([[*self._prepare, *self._run][number]], addresses, visit.stream)

    def run(
        self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray], watched: bool = True
    ) -> None:
        """Run on arrays in the order of the plan's buffers, and wait if any is on the host."""
        if not outputs[0].size:
            return
        with self._lock, Current(self._device.context):
            lent = self._lent
            if self._kept.uncopied:
                lent = {name: (each, True) for name, each in self._kept.uncopied.items()} | lent
            read = [*inputs, *[values for values, _ in lent.values()]] if lent else inputs
            with Visit(self._device, (*inputs, *outputs, *read[len(inputs) :])) as visit:
                if not visit.capturing:  # then `addresses` copies what a capture could not
                    lent = self._lent
                prepares = bool(lent) and any(needed for _, needed in lent.values())
                scratch = self._scratch + self._prepared if prepares else self._scratch
                own = visit.scratch_for(scratch)
                for name, (values, _) in lent.items():
                    own[name] = visit.source(values, self._sizes[name])
                for buffer, array in zip(self._inputs, inputs, strict=True):
                    own[buffer.name] = visit.source(array)
                for buffer, array in zip(self._outputs, outputs, strict=True):
                    own[buffer.name] = visit.target(array, read)
                addresses = self._kept.addresses(visit, own) | own
                self._start(self._prepare * prepares + self._run, addresses, visit.stream)
                if visit.capturing:
                    uncopied = self._kept.uncopied.values()
                    visit.needs(self._run, self._prepare, self._kept, *uncopied)

    def _start_preparing(self, addresses: dict[str, int], stream: int) -> None:
        """With the scratch that it takes. Its stream is never the one that is being captured."""
        used = buffers_given(self._plan.prepare)
        with aside(self._device.context), on_stream(stream), Visit(self._device, ()) as visit:
            own = visit.scratch_for([each for each in self._scratch if each.name in used])
            self._start(self._prepare, addresses | own, stream)

    def _start(self, kernels: list[KernelCall], addresses: dict[str, int], stream: int) -> None:
        self._device.blame = self._blame
        for kernel in kernels:
            try:
                kernel.start(addresses, stream)
            except CudaError as error:
                raise self._blame(Fault("launch", str(error), kernel.kernel)) from error

    def _bind(self, launches: Sequence[Launch]) -> list[KernelCall]:
        bound: list[KernelCall] = []
        try:
            for kernel in self._device.bind(launches):
                bound.append(kernel)
        except (cl.Error, CudaError) as error:
            raise self._blame(build_fault(error, launches[len(bound)].kernel)) from None
        return bound
