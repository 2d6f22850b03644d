"""Fusing norms into the prologue and the epilogue of a convolution's plan.

Its stores can leave a norm's partial results, as in cl_kernels/nvidia/norm_sums.h, and its copies
can apply a norm to the input, as in cl_kernels/nvidia/prologue.h.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from convsel.methods.common import costs
from convsel.plan.plan import Argument, Buffer, Defines, Launch, Plan, Role, View
from convsel.plan.sizes import FLOAT_BYTES, ceil_div
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

STATISTICS = 4
"""The floats that a norm has for each channel of each image."""

_HALO = "nvidia/halo.cl"
_KERNELS = (_HALO, "nvidia/implicit.cl")
_FORMATS = ("HALF_FRAGMENTS", "TF32_FRAGMENTS")
_PRODUCTS_PER_ELEMENT = {"SWISH": 1350, "HARD_SWISH": 1100}
_PRODUCTS_PER_PLAIN_ELEMENT = 750
"""The multiply must have this many products to do while one element of a patch is normalized."""


class NormSums(NamedTuple):
    """The norm whose sums an epilogue computes: moments, or its backward's sums in a gradient."""

    images: int
    """The number of parts of the batch that have statistics of their own."""
    activation: str = "IDENTITY"
    norm: bytes = bytes(20)
    """The kernels' struct `Norm`. Only the gradients need it and the activation."""


def slab_pixels(plan: Plan, p: ConvProblem, images: int) -> int:
    """Return the pixels of each partial result that a plan could leave, or 0 if it should not.

    No slab may reach from one of the norm's images into the next.
    """
    if not (launch := _only_launch(plan, p)):
        return 0
    lanes, rows, filters = _numbers(launch, "VEC", "BM", "COUT")
    is_whole = images == 1 or math.prod(p.dst_shape[:-1]) // images % rows == 0
    has_room = not p.gradient or _has_registers_for_gradients(launch)
    return rows if is_whole and has_room and filters % lanes == 0 else 0


def with_norm_sums(plan: Plan, p: ConvProblem, facts: DeviceFacts, sums: NormSums) -> Plan:
    """Return a plan whose first output is a norm's `partials`, for one that has `slab_pixels`.

    The last inputs of an input gradient are then the norm's own input and its statistics.
    """
    launch, (*sizes, channels), pair = plan.run[-1], p.dst_shape, 2 * FLOAT_BYTES
    rows, columns, warp_rows, stages = _numbers(launch, "BM", "BN", "WARP_M", "STAGES")
    table = int(launch.program.defines.get("TEAMS", 1)) * rows // warp_rows * columns * pair
    slabs = ceil_div(math.prod(sizes) // sums.images, rows)
    partials = Buffer("partials", sums.images * channels * slabs * pair, Role.OUTPUT)
    defines: dict[str, int | str] = {"NORM_SUMS": "MOMENTS"}
    # A stage is given up if the table of the warps' results would not fit beside them all.
    defines["STAGES"] = stages - (_local_bytes(launch) + table > facts.local_bytes)
    if "HELD" in launch.program.defines:  # the sums need some of those registers, or all
        defines["HELD"] = 0 if p.gradient else int(launch.program.defines["HELD"]) // 2
    inputs = {
        "norm_src": p.tensor_bytes["dst"],
        "norm_statistics": _table_bytes(sums.images, channels),
    }
    if p.gradient:
        defines |= {"NORM_SUMS": "GRADIENT_SUMS", "NORM_ACTIVATION": sums.activation}
    views = {name: View(name) if p.gradient else None for name in inputs}
    run = _extended(
        plan, defines, partials=View("partials"), slabs=slabs, **views, next_norm=sums.norm
    )
    added = (Buffer(name, size, Role.INPUT) for name, size in inputs.items() if p.gradient)
    return replace(plan, buffers=(partials, *plan.buffers, *added), run=run)


def can_overlap_prologue(plan: Plan, p: ConvProblem, activation: str) -> bool:
    """Whether a plan can normalize its input, and its multiply takes longer than that does."""
    if not (launch := _only_launch(plan, p)) or not launch.program.defines.get("COPYABLE"):
        return False
    (taps, pixels), tile = launch.integers("patch_taps", "patch_rows"), _numbers(launch, "BM", "BN")
    needed = _PRODUCTS_PER_ELEMENT.get(activation, _PRODUCTS_PER_PLAIN_ELEMENT)
    return taps * math.prod(tile) * p.data_type.size / 2 >= needed * pixels


def with_prologue(plan: Plan, p: ConvProblem, images: int, activation: str, norm: bytes) -> Plan:
    """Return a plan whose last input is a norm's `statistics`. `norm` is the kernels' struct."""
    defines: Defines = {
        "PROLOGUE": 1,
        "NORM_ACTIVATION": activation,
        "NORM_PER_IMAGE": int(images > 1),
    }
    run = _extended(plan, defines, statistics=View("statistics"), norm=norm)
    size = _table_bytes(images, p.in_channels)
    return replace(plan, buffers=(*plan.buffers, Buffer("statistics", size, Role.INPUT)), run=run)


def _has_registers_for_gradients(launch: Launch) -> bool:
    """Other tiles spill, and then take longer than the norm's own pass does."""
    warp_rows, warp_columns = _numbers(launch, "WARP_M", "WARP_N")
    sums = warp_rows * warp_columns // costs.WARP
    # In these kernels, the warps that multiply a wide tile get most of the copying warps'
    # registers; see cl_kernels/nvidia/registers.h.
    trades = launch.program.path == _HALO or "WINDOW_MAP" in launch.program.defines
    return sums <= 32 or (warp_rows == 16 and (sums <= 64 or (trades and sums == 128)))


def _table_bytes(images: int, channels: int) -> int:
    return images * STATISTICS * channels * FLOAT_BYTES


def _only_launch(plan: Plan, p: ConvProblem) -> Launch | None:
    """The launch of a plan that is one multiply of the problem's own tensors on tensor cores."""
    if len(plan.run) > 1 or not p.channels_last:
        return None
    (launch,) = plan.run
    is_direct = all(launch.arguments.get(name) == View(name) for name in ("src", "dst"))
    path, defines = launch.program.path, launch.program.defines
    is_known = path in _KERNELS and defines["FORMAT"] in _FORMATS
    rows_are_pixels = not any(map(defines.get, ("PLACED", "STEP_TAPS", "SWAPPED")))
    return launch if is_direct and is_known and rows_are_pixels else None


def _numbers(launch: Launch, *names: str) -> list[int]:
    return [int(launch.program.defines[name]) for name in names]


def _local_bytes(launch: Launch) -> int:
    rows, columns, stages, row_bytes = _numbers(launch, "BM", "BN", "STAGES", "STAGE_BYTES")
    inputs = int(launch.program.defines.get("POOL_ROWS", stages * rows))
    return (stages * columns + inputs) * row_bytes + costs.SIGNAL_BYTES


def _extended(plan: Plan, defines: Defines, **arguments: Argument) -> tuple[Launch, ...]:
    """The launches of a run, of which the last has more defines and arguments."""
    *packing, launch = plan.run
    program = replace(launch.program, defines={**launch.program.defines, **defines})
    return *packing, replace(launch, program=program, arguments={**launch.arguments, **arguments})
