"""Running a plan whose programs are NumPy routines. Every buffer is an array of bytes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.plan.plan import TABLES, Buffer, Launch, Role, View
from convsel.problem.infos import TensorInfo
from convsel.runtime.executable import Array, Executable, PackedWeights
from convsel.runtime.host import raw_bytes
from convsel.runtime.tensors.arrays import copy_into, to_host

Bytes = NDArray[np.uint8]


class NumpyWeights(PackedWeights):
    """Weights in host memory."""

    def load(self, name: str, values: Array) -> None:
        """Copy values to the start of a buffer."""
        self.memory(name)[: values.nbytes] = raw_bytes(to_host(values))

    def array(self, name: str, info: TensorInfo) -> NDArray[Any]:
        """The start of a buffer, in a shape and type."""
        return np.ndarray(info.shape, info.data_type.dtype, self.memory(name))

    def _allocate(self, buffer: Buffer) -> Bytes:
        return _allocate(buffer)


class NumpyExecutable(Executable):
    """Calls each launch's routine."""

    def new_weights(self) -> NumpyWeights:
        """Memory for the plan's parameters."""
        return NumpyWeights(self.plan)

    def launch(self, numbers: Sequence[int], weights: PackedWeights) -> None:
        """Call some routines that take no input or output."""
        launches = self.plan.prepare + self.plan.run
        self._call([launches[number] for number in numbers], weights, {})

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        weights: PackedWeights,
        record_event: bool = True,
    ) -> None:
        """Run on arrays in the order of the plan's buffers."""
        given = zip(self.inputs, inputs, strict=True)
        sources = {buffer.name: raw_bytes(to_host(array), buffer.size) for buffer, array in given}
        results = {each.name: _allocate(each) for each in self.outputs}
        self._call(self.plan.run, weights, sources | results)
        for array, result in zip(outputs, results.values(), strict=True):
            copy_into(array, result.view(array.dtype.newbyteorder("=")).reshape(array.shape))

    def _call(
        self, launches: Sequence[Launch], weights: PackedWeights, operands: Mapping[str, Bytes]
    ) -> None:
        memory = {each.name: _allocate(each) for each in self.plan.having(Role.SCRATCH, *TABLES)}
        memory |= operands

        def resolve(view: View) -> Bytes:
            whole = memory[view.buffer] if view.buffer in memory else weights.memory(view.buffer)
            return whole[view.offset :][: view.size]

        for launch in launches:
            assert launch.program.routine is not None
            arguments = launch.arguments.values()
            launch.program.routine(*(resolve(a) if isinstance(a, View) else a for a in arguments))


def _allocate(buffer: Buffer) -> Bytes:
    if buffer.data:
        return np.frombuffer(bytearray(buffer.data), np.uint8)
    return np.empty(buffer.size, np.uint8)
