"""Running a plan whose programs are NumPy routines."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.plan.plan import KEPT, Launch, Plan, Role, View
from convsel.problem.infos import TensorInfo
from convsel.runtime.executors.executor import Executor
from convsel.runtime.tensors.arrays import AnyArray, clean, copy_into, to_host

Bytes = NDArray[np.uint8]


class NumpyExecutor(Executor):
    """Every buffer is an array of bytes."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._kept = {
            each.name: np.frombuffer(bytearray(each.data or each.size), np.uint8)
            for each in plan.having(*KEPT)
        }

    def array(self, name: str, info: TensorInfo) -> NDArray[Any]:
        """The start of a buffer that is kept, in a shape and type."""
        return np.ndarray(info.shape, info.data_type.dtype, self._kept[name])

    def load(self, name: str, values: AnyArray) -> None:
        """Copy values to the start of a buffer that is kept."""
        self._kept[name][: values.nbytes] = _bytes_of(values)

    def prepare(self) -> None:
        """Make the prepared buffers from the parameters."""
        self._call(self._plan.prepare, {})

    def run(
        self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray], watched: bool = True
    ) -> None:
        """Run on arrays in the order of the plan's buffers."""
        if not outputs[0].size:
            return
        given = zip(self._plan.having(Role.INPUT), inputs, strict=True)
        ends = {buffer.name: _bytes_of(array) for buffer, array in given}
        results = {
            each.name: np.empty(each.size, np.uint8) for each in self._plan.having(Role.OUTPUT)
        }
        self._call(self._plan.run, ends | results)
        for array, result in zip(outputs, results.values(), strict=True):
            copy_into(array, result.view(array.dtype.newbyteorder("=")).reshape(array.shape))

    def _call(self, launches: Sequence[Launch], ends: Mapping[str, Bytes]) -> None:
        scratch = {
            each.name: np.empty(each.size, np.uint8) for each in self._plan.having(Role.SCRATCH)
        }
        memory = {**self._kept, **scratch, **ends}
        for launch in launches:
            assert launch.program.routine is not None
            launch.program.routine(
                *(
                    memory[each.buffer][each.offset :][: each.size]
                    if isinstance(each, View)
                    else each
                    for each in launch.arguments.values()
                )
            )


def _bytes_of(array: AnyArray) -> Bytes:
    return clean(to_host(array)).reshape(-1).view(np.uint8)
