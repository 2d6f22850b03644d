"""Reading weights where the caller has them on a GPU: cl_kernels/arrays/given_weights.cl."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from convsel.methods.arrays.shape import STORED_TYPES, launch_each, program_of
from convsel.plan.plan import Buffer, Plan, Role, View
from convsel.plan.sizes import round_up
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts


class GivenWeights(NamedTuple):
    """A dense array of weights. For a pass that upsamples, rows of `up` are flipped whole."""

    dtype: DType
    size: int
    flipped: bool
    up: int = 1


def with_given_weights(
    plan: Plan,
    facts: DeviceFacts,
    real: DType,
    given: Sequence[GivenWeights],
    skips_zeros: bool = False,
    divisor: DType | None = None,
) -> Plan:
    """The plan with other inputs for its second: each of `given`, and any number to divide by."""
    if given == [GivenWeights(real, given[0].size, False)] and not skips_zeros and divisor is None:
        return plan
    src, weights, *others = plan.buffers
    program, first, inputs, launches = program_of("given_weights", facts, real), 0, [], []
    for number, (dtype, size, flipped, up) in enumerate(given):
        inputs.append(Buffer(f"given_{number}", size * dtype.itemsize, Role.INPUT))
        launch = launch_each(
            program,
            "convert_weights",
            facts,
            places := round_up(size, up),
            given=View(inputs[-1].name),
            divisor=None if divisor is None else View("divisor"),
            converted=View(weights.name),
            type=STORED_TYPES[dtype],
            divisor_type=0 if divisor is None else STORED_TYPES[divisor],
            count=size,
            places=places,
            up=up,
            first=first,
            flipped=int(flipped),
            skips_zeros=int(skips_zeros),
        )
        launches.append(launch)
        first += places
    inputs += [] if divisor is None else [Buffer("divisor", divisor.itemsize, Role.INPUT)]
    converted = Buffer(weights.name, first * real.itemsize, Role.SCRATCH)
    return replace(plan, buffers=(src, *inputs, *others, converted), run=(*launches, *plan.run))
