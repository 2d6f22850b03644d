"""Compiling a plan that has no weights, such as one of a front end's own kernels."""

from collections.abc import Sequence

from convsel.engine.building import build
from convsel.engine.checking import CheckedExecutable, Verifier
from convsel.plan.plan import Plan
from convsel.runtime.device import Device
from convsel.runtime.executable import Allocator, Array, Executable, PackedWeights


class BoundExecutable:
    """An executable together with the one set of weights that it runs with."""

    def __init__(self, executable: Executable, weights: PackedWeights) -> None:
        self.device, self.plan = executable.device, executable.plan
        self.is_checked = isinstance(executable, CheckedExecutable)
        self._executable, self._weights = executable, weights

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], record_event: bool = True
    ) -> None:
        """Run on arrays in the order of the plan's buffers, as `Executable.run` does."""
        self._executable.run(inputs, outputs, self._weights, record_event)

    def run_at(
        self,
        addresses: Sequence[int],
        stream: int | None = None,
        allocator: Allocator | None = None,
        keep_alive: object = None,
    ) -> None:
        """Run on the inputs and then outputs at some addresses, as `Executable.run_at` does."""
        self._executable.run_at(addresses, self._weights, stream, allocator, keep_alive)


def compile_plan(plan: Plan, device: Device, verify: Verifier | None = None) -> BoundExecutable:
    """Build a plan. Under CONVSEL_CHECK, `verify` judges the result of each run.

    An input or output of size 0 is as large as the array that `run` is given.
    """
    executable = build(device, plan, verify=verify)
    executable.prepare(weights := executable.new_weights())
    return BoundExecutable(executable, weights)
