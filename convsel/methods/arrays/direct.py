"""Direct sums of arrays: cl_kernels/arrays/direct.cl."""

import math
from dataclasses import dataclass
from operator import add
from typing import NamedTuple, Self

from convsel.methods.arrays.array_plan import ArrayPlan
from convsel.methods.arrays.layers import takes_layer
from convsel.methods.arrays.shape import (
    ArrayShape,
    Numerics,
    Triple,
    lanes_of,
    launch_each,
    packed_job,
    program_of,
)
from convsel.methods.arrays.taps import RUN, WIDE, TapLists, Tiles, tile_height, tiles_of
from convsel.methods.arrays.variant import ArrayVariant
from convsel.methods.common.costs import kernel_work, per_compute_unit
from convsel.plan.plan import Argument, Launch, Program, View
from convsel.plan.sizes import ceil_div, even_piece, round_up
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_WIDEST_BYTES = 2**14
"""Of a block's rows. Long ones stream from memory best."""
_PATCH_BYTES = 2**17
"""A block is this much input beside its halo. A core's cache holds it, its outputs and the next."""
_BLOCKS_PER_CORE = 4
_VECTOR_TAPS_PER_ROUND = 2**28
"""A core's share of one launch, which cannot be interrupted: about a tenth of a second."""
_GPU_TAPS_PER_ROUND = 2**34


class Patch(NamedTuple):
    """The outputs of a block, and the extent of the input that is copied for it."""

    step: Triple
    extent: Triple

    @classmethod
    def of(cls, s: ArrayShape, real: DType, facts: DeviceFacts) -> Self:
        """A CPU's blocks suit its cache. On a GPU an image is one block."""
        outputs, halo = s.elements(s.outputs), s.halo
        if facts.kind != "cpu":
            return cls(outputs, tuple(map(add, outputs, halo)))
        lanes, tall = lanes_of(facts, real), tile_height(facts)
        share = s.images * math.prod(outputs) // (_BLOCKS_PER_CORE * facts.compute_units)
        most = max(_VECTOR_TAPS_PER_ROUND * lanes // (2 * math.prod(s.kernel)), 1)
        room = max(min(_PATCH_BYTES // real.itemsize, share, most), 1)
        vectors = math.lcm(tall * WIDE, RUN) if tiles_of(s, lanes) is Tiles.FLAT else RUN
        width = even_piece(outputs[2], min(_WIDEST_BYTES // real.itemsize, room), vectors * lanes)
        rows, most_rows = max(room // width, 1), max(most // width, 1)
        # At least twice the halo, or copying it again would cost more than the cache gains.
        tallest = min(max(math.isqrt(4 * rows) if halo[0] else rows, 2 * halo[1], 1), most_rows)
        height = even_piece(outputs[1], tallest, tall if halo[1] else 1)
        deepest = min(max(rows // height, 2 * halo[0]), most_rows // height)
        depth = even_piece(outputs[0], max(deepest, 1))
        # An odd number of vectors spreads a column of taps over the cache's sets.
        pitch = (round_up(width + halo[2], lanes) // lanes | 1) * lanes
        return cls((depth, height, width), (depth + halo[0], height + halo[1], pitch))


def direct_program(facts: DeviceFacts, real: DType) -> Program:
    """The program of direct sums and of FFT's repair."""
    return program_of("direct", facts, real, TALL=tile_height(facts))


def launches_in_rounds(
    kernel: str, s: ArrayShape, patch: Patch, real: DType, facts: DeviceFacts, **more: Argument
) -> tuple[list[Launch], int, bool]:
    """The launches of `correlate` or `repair`, their patches' bytes, and whether they are long."""
    program, cpu = direct_program(facts, real), facts.kind == "cpu"
    outputs = s.images * s.stride * math.prod(s.elements(s.outputs))
    on_cpu = _VECTOR_TAPS_PER_ROUND * lanes_of(facts, real) * facts.compute_units
    rounds = ceil_div(outputs * math.prod(s.kernel), on_cpu if cpu else _GPU_TAPS_PER_ROUND)
    slots = min(s.blocks(patch.step), facts.compute_units) if cpu else s.sources
    elements = slots * math.prod(patch.extent)

    def arguments(number: int) -> dict[str, Argument]:
        views = {name: View(name) for name in ("src", "weights", "taps", "dst", "patches")}
        return {**views, "round": number, "rounds": rounds}

    each_round = (arguments(number) | more for number in range(rounds))
    if cpu:
        launches = [
            Launch(program, kernel, round_arguments, (slots,), shares=True)
            for round_arguments in each_round
        ]
    else:
        items = ceil_div(outputs, rounds)
        launches = [launch_each(program, "stage", facts, elements, **arguments(0))]
        launches += [
            launch_each(program, kernel, facts, items, **round_arguments)
            for round_arguments in each_round
        ]
    return launches, elements * real.itemsize, rounds > 1


@dataclass(frozen=True)
class DirectArrays(ArrayVariant):
    """Sums each output's products, from a copy of the input that has the border in place."""

    method = ConvolutionMethod.DIRECT

    def array_costs(self, s: ArrayShape, real: DType, facts: DeviceFacts, taps: int) -> Costs:
        """The work of a run in which `taps` weights of each kernel take part."""
        if not self.cpu:
            products = s.images * math.prod(s.elements(s.outputs)) * taps
            return kernel_work(self.name, product=products / facts.compute_units)
        (step, extent), lanes = Patch.of(s, real, facts), lanes_of(facts, real)
        blocks = per_compute_unit(s.blocks(step), facts)
        vectors = blocks * step[0] * min(step[1], s.outputs[1]) * step[2] / lanes
        tiles = tiles_of(s, lanes) if taps == math.prod(s.kernel) else None
        columns = tiles.columns(s, lanes) if tiles else 0
        rows = blocks * extent[0] * extent[1]
        return kernel_work(
            self.name,
            tap=0 if tiles else vectors * taps,
            tiled_tap=vectors * taps if tiles else 0,
            column=vectors * columns,
            row=rows,
        )

    def array_plan(self, s: ArrayShape, numerics: Numerics, facts: DeviceFacts) -> ArrayPlan:
        """The launches for arrays of one shape and type."""
        real = numerics.real
        patch = Patch.of(s, real, facts)
        launches, patch_bytes, paced = launches_in_rounds("correlate", s, patch, real, facts)
        job = packed_job(s, numerics, *patch)
        lists = TapLists(s, job, patch.extent, lanes_of(facts, real), numerics)
        scratch = {"patches": patch_bytes}
        return ArrayPlan.of(launches, lists.for_sums, ("weights", "taps"), ("dst",), scratch, paced)


def direct_layer_variants(p: ConvProblem, facts: DeviceFacts) -> list[DirectArrays]:
    """The one that a layer may ask for, if it can run the layer."""
    return [DirectArrays(facts.kind == "cpu")] if takes_layer(p, facts) else []
