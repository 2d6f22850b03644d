"""DIRECT on tensor cores for depthwise layers of stride 1, as products with banded matrices."""

import math
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply.panels import BFLOATS, HALVES, PIECE_BYTES, PanelFormat
from convsel.methods.multiply.tensor_cores import format_defines, input_format
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import Demand, Distribution, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_STRIPS, _RUN, _STEP = 16, 8, 16
"""The M, N and K of `mma`: the strips of a tile, and each strip's outputs and inputs in a row."""
_CHANNELS = 32
"""The channels that a work-group takes."""
_WORD_BYTES = 4
# The fields of `DirectBanded`: rows, across, down, warps and most_resident.
_SHAPES = (
    (7, 4, 4, 8, 1),
    (4, 4, 4, 8, 2),
    (2, 4, 4, 8, 2),
    (4, 2, 4, 16, 1),
    (2, 2, 4, 8, 2),
    (2, 1, 4, 8, 2),
)
_FEWEST_TAPS = 10
"""For a 3x3 kernel, the transpositions take as long as the plain multiply-adds that they save."""
_LONGEST_SPAN = 15
"""The taps of a kernel are unrolled, and a column's weights are in registers."""


@dataclass(frozen=True)
class DirectBanded(Variant):
    """Runs cl_kernels/nvidia/banded.cl, on tiles of `across` by `down` strips of `rows` rows."""

    rows: int
    across: int
    down: int
    warps: int
    most_resident: int
    """The work-groups that a compute unit has registers for."""
    format: PanelFormat

    method = ConvolutionMethod.DIRECT
    kind = "gpu"
    is_portable = False
    packer = "pieces"

    @property
    def name(self) -> str:
        """The variant's name, such as direct_banded_nvidia_f16_2x16x16."""
        return f"direct_banded_nvidia_{self.format.name}_{self._shape}"

    @property
    def _tile(self) -> tuple[int, int, int]:
        """A tile's images, rows and columns."""
        return _STRIPS // (self.across * self.down), self.rows * self.down, _RUN * self.across

    @property
    def _shape(self) -> str:
        return "x".join(map(str, self._tile))

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the weights' layout, which all the tiles share."""
        return "bands"

    def resident(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The work-groups that a compute unit holds at once. It is 0 if the planes do not fit."""
        images, rows, runs = self._patch(p)
        whole, last = divmod(rows - 1, self.rows)
        image = whole * _padded(self.rows * runs, self.across) + (last + 1) * runs
        plane = _padded(images * _padded(image, self.across * self.down), 1)
        local_bytes = _CHANNELS * (plane * PIECE_BYTES + _band_bytes(p))
        return min(self.most_resident, facts.local_bytes // local_bytes)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the products, and the pixels' way through shared memory."""
        blocks, slices = self._blocks(p, p.out_extent), ceil_div(p.groups, _CHANNELS)
        tiles = costs.per_compute_unit(blocks, facts)
        rounds = ceil_div(blocks, self._groups(p, facts, p.out_extent))
        products, runs = self.rows * p.kernel_h * _steps(p), math.prod(self._patch(p))
        moved = p.tensor_bytes["src"] + p.tensor_bytes["dst"]
        work = costs.kernel_work(f"direct_banded_{self._shape}", tile=tiles, round=rounds)
        work += costs.kernel_work(
            "direct_banded",
            product=tiles * products,
            fragment=tiles * (self.rows + p.span_h - 1) * _steps(p),
            run=tiles * runs,
            first_patch=runs,
            latency=rounds * products / self.warps,
            off_line=moved / facts.compute_units * bool(p.groups * 2 % costs.LINE_BYTES),
            off_sector=moved / facts.compute_units * bool(p.groups % _CHANNELS),
            pixel=p.out_pixels * slices / facts.compute_units,
        )
        work += costs.memory_traffic("direct_banded", p, facts)
        return Demand(work, p.groups * _band_bytes(p))

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution:
        """About as many work-groups as the device holds at once."""
        return Distribution((self._groups(p, facts, outputs),), {})

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner = Planner(p, facts, size := p.groups * _band_bytes(p))
        defines = format_defines(self.format) | {"CPU": 0, "PACK_DEPTH": 0, "WARPS": self.warps}
        defines |= {"ROWS": self.rows, "ACROSS": self.across, "DOWN": self.down}
        program = planner.program("nvidia/banded.cl", defines)
        grid, threads = (self._groups(p, facts, p.out_extent),), self.warps * costs.WARP
        planner.prepare.append(
            planner.launch_per_item(program, "pack_weights", size // _WORD_BYTES)
        )
        planner.run.append(planner.launch_persistent(program, "convolve", grid, threads))
        return planner.plan()

    def _patch(self, p: ConvProblem) -> tuple[int, int, int]:
        """The images, rows and runs of the input under a tile."""
        images, height, _ = self._tile
        return images, height + p.span_h - 1, self.across + 2 * _steps(p) - 1

    def _blocks(self, p: ConvProblem, outputs: tuple[int, ...]) -> int:
        return math.prod(map(ceil_div, (*outputs, p.groups), (*self._tile, _CHANNELS)))

    def _groups(self, p: ConvProblem, facts: DeviceFacts, outputs: tuple[int, ...]) -> int:
        """Each slice of the channels has the same number of work-groups."""
        slices = ceil_div(p.groups, _CHANNELS)
        each = max(facts.compute_units * self.resident(p, facts) // slices, 1)
        return min(self._blocks(p, outputs), slices * each)


def _padded(runs: int, unit: int) -> int:
    """As PADDED in cl_kernels/nvidia/planes.h."""
    return runs + (unit - runs) % (2 * unit) * (unit < _RUN)


def _steps(p: ConvProblem) -> int:
    """The multiplies that a row of the kernel takes."""
    return ceil_div(p.span_w + _RUN - 1, _STEP)


def _band_bytes(p: ConvProblem) -> int:
    return (p.span_w + 2) * p.kernel_h * _WORD_BYTES


def banded_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants that fit shared memory, if the channels fill whole pieces."""
    if not (facts.tensor_cores and facts.warpgroups and p.channels_last and len(p.axes) == 2):
        return []
    if not p.groups == p.in_channels == p.out_channels or p.groups % _RUN or p.residual:
        return []
    if (format := input_format(p)) not in (HALVES, BFLOATS) or max(p.stride_h, p.stride_w) > 1:
        return []
    if p.kernel_w == 1 or p.taps < _FEWEST_TAPS or max(p.span_h, p.span_w) > _LONGEST_SPAN:
        return []
    variants = (DirectBanded(*shape, format) for shape in _SHAPES)
    return [each for each in variants if each.resident(p, facts)]
