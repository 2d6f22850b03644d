"""The plans of a normalization and of its gradients; see cl_kernels/normalization/norm.h."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from convsel.graph.operators.launching import pack_struct
from convsel.graph.operators.sweep import Sweep
from convsel.methods.common.norms import STATISTICS
from convsel.plan.plan import Argument, Buffer, Launch, Plan, Program, Role, View
from convsel.plan.sizes import FLOAT_BYTES, ceil_div
from convsel.plan.symbolic import nominal

PIECEWISE_LINEAR = ("RELU", "LU_BOUNDED_RELU", "LEAKY_RELU")
"""The activations that may follow a residual, as one bit for each element gives their slope."""
_SMALLEST_GROUP = 32


class Norm(NamedTuple):
    """`activation` is a name of cl_kernels/common/activation.h, with its numbers `a` and `b`."""

    group_channels: int
    epsilon: float
    momentum: float = 0.0
    activation: str = "IDENTITY"
    a: float = 0.0
    b: float = 0.0

    def argument(self) -> bytes:
        """Return the kernels' struct `Norm`."""
        return pack_struct([self.group_channels], [self.epsilon, self.momentum, self.a, self.b])


def forward_plan(
    sweep: Sweep,
    norm: Norm,
    inputs: Collection[str],
    outputs: Collection[str],
    slab_pixels: int = 0,
) -> Plan:
    """Return the launches of a normalization, with the named operands in the given order.

    The inputs are any of `src`, `shift`, `residual`, `weight`, `bias`, `old_mean` and
    `old_variance`, and the `partials` that a convolution has left for each `slab_pixels` pixels.
    The outputs are any of `dst`, `statistics`, `mask`, `new_mean` and `new_variance`.
    """
    slabs = _slabs(sweep, slab_pixels)
    passes = _Passes("forward", sweep, norm, slabs, inputs, outputs, "statistics")
    buffers = "statistics partials shift weight bias old_mean old_variance new_mean new_variance"
    items = nominal(slabs) * norm.group_channels
    run = []
    if not slab_pixels:
        run.append(
            sweep.launch(passes.program, "find_moments", slabs, passes.views("partials src"))
        )
    run.append(passes.by_group("find_statistics", buffers, items, slab_pixels=slab_pixels))
    if "dst" in outputs:
        run.append(
            passes.over_pixels("apply_statistics", "dst mask src residual statistics", "map")
        )
    return passes.plan(*run)


def backward_plan(
    sweep: Sweep,
    norm: Norm,
    inputs: Collection[str],
    outputs: Collection[str],
    slab_pixels: int = 0,
) -> Plan:
    """Return the launches of its gradients, with the named operands in the given order.

    The inputs are `dy`, `src` and `statistics`, and any of `dy2`, `mask` and `partials`. The
    outputs are `dx`, `d_weight` and `d_bias`, and `d_residual` if there was a residual.
    """
    slabs = _slabs(sweep, slab_pixels)
    passes = _Passes("backward", sweep, norm, slabs, inputs, outputs, "corrections")
    items = slabs * norm.group_channels
    team = max(passes.group_size(items) >> (norm.group_channels - 1).bit_length(), 1)
    sums = "corrections d_weight d_bias partials statistics"
    terms = "d_residual dy dy2 src"
    run = []
    if not slab_pixels:
        run.append(passes.over_pixels("sum_gradients", f"partials {terms} mask statistics", "sum"))
    return passes.plan(
        *run,
        passes.by_group("find_corrections", sums, items, team=team),
        passes.over_pixels("apply_corrections", f"dx {terms} statistics corrections", "map"),
    )


def _slabs(sweep: Sweep, slab_pixels: int) -> int:
    return ceil_div(sweep.pixels, slab_pixels) if slab_pixels else sweep.slabs("sum")


class _Passes:
    """The buffers and the program of one direction. `table` is scratch unless it is an output."""

    def __init__(
        self,
        direction: str,
        sweep: Sweep,
        norm: Norm,
        slabs: int,
        inputs: Collection[str],
        outputs: Collection[str],
        table: str,
    ) -> None:
        self._sweep, self._norm, self.slabs = sweep, norm, slabs
        roles = dict.fromkeys(inputs, Role.INPUT) | dict.fromkeys(outputs, Role.OUTPUT)
        self._roles = roles | {n: Role.SCRATCH for n in ("partials", table) if n not in roles}
        self.program: Program = sweep.program(
            direction,
            ACTIVATION=norm.activation,
            RESIDUAL=int("residual" in roles or "d_residual" in roles),
            SHIFTED=int("shift" in roles),
            MASKED=int("mask" in roles),
            TWO_TERMS=int("dy2" in roles),
        )

    def views(self, names: str) -> dict[str, Argument]:
        return {name: View(name) if name in self._roles else None for name in names.split()}

    def group_size(self, items: int) -> int:
        """The size of a work-group that finishes some partial results."""
        return min(max(1 << (items // 4).bit_length(), _SMALLEST_GROUP), self._sweep.group_size)

    def over_pixels(self, kernel: str, buffers: str, kind: str) -> Launch:
        sweep, norm = self._sweep, self._norm.argument()
        return sweep.launch(self.program, kernel, sweep.slabs(kind), self.views(buffers), norm=norm)

    def by_group(self, kernel: str, buffers: str, items: int, **more: Argument) -> Launch:
        sweep, norm = self._sweep, self._norm
        structs = {"sweep": sweep.argument(self.slabs), "norm": norm.argument()}
        groups = sweep.images * (sweep.channels // norm.group_channels)
        arguments = {**self.views(buffers), **structs, **more}
        return Launch(self.program, kernel, arguments, (groups,), self.group_size(items))

    def plan(self, *launches: Launch) -> Plan:
        sizes = self._sizes()
        buffers = (Buffer(name, sizes[name], role) for name, role in self._roles.items())
        return Plan(tuple(buffers), (), launches)

    def _sizes(self) -> Mapping[str, int]:
        sweep = self._sweep
        by_channel = sweep.channels * FLOAT_BYTES
        by_image = sweep.images * by_channel
        sizes = {
            "src residual dst dy dy2 dx d_residual": sweep.nbytes,
            "weight bias old_mean old_variance new_mean new_variance": by_channel,
            "d_weight d_bias": by_image,
            "shift": sweep.images * sweep.channels * sweep.dtype.itemsize,
            "statistics corrections": STATISTICS * by_image,
            "partials": 2 * self.slabs * by_image,
            "mask": sweep.images * sweep.pixels * (sweep.channels // sweep.vector),
        }
        return {name: size for names, size in sizes.items() for name in names.split()}
