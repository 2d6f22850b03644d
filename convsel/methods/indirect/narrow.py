"""INDIRECT on tensor cores for groups of 4 to 32 filters, and for layers of 32."""

from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply import boxes
from convsel.methods.multiply.panels import BFLOATS, HALVES, TF32, PanelFormat
from convsel.methods.multiply.tensor_cores import format_defines, input_format
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import Demand, Distribution, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, Feature
from convsel.problem.problem import ConvProblem

_UNIT_FILTERS, _TILE_FILTERS, _STEP_BYTES, _PAIR_BYTES, _WARPS = 32, 8, 32, 8, 4
_SHAPES = ((4, 2), (8, 2), (16, 2), (4, 1), (8, 1), (16, 1), (32, 1))
"""The rows of a work-group's tile, and its units."""
_MOST_SUMS = 128
"""A lane's registers for sums."""
_MOST_UNIT_BYTES = 256
_LONGEST_KERNEL = 5
"""A plane's taps are unrolled, and a column's weights are in registers."""


@dataclass(frozen=True)
class NarrowMultiply(Variant):
    """Runs cl_kernels/nvidia/narrow.cl on `rows` by 16 pixels of `units` times 32 filters."""

    rows: int
    units: int
    format: PanelFormat

    features = frozenset([Feature.VOLUMES])
    method = ConvolutionMethod.INDIRECT
    kind = "gpu"
    is_portable = False
    packer = "pieces"

    @property
    def name(self) -> str:
        """The variant's name, such as indirect_narrow_nvidia_f16_8x16x64."""
        size = f"{self.rows}x{boxes.TILE_WIDTH}x{self.units * _UNIT_FILTERS}"
        return f"indirect_narrow_nvidia_{self.format.name}_{size}"

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the weights' layout, which all the tiles share."""
        return f"units_{self.format.name}"

    def suits(self, p: ConvProblem, facts: DeviceFacts) -> bool:
        """Whether the units divide the filters, and two work-groups fit a compute unit."""
        is_even = p.out_channels % (self.units * _UNIT_FILTERS) == 0
        return is_even and self._sums(p) <= _MOST_SUMS and self._resident(p, facts) > 1

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the copies of the patches, the loads and products of every warp, and the stores."""
        blocks = costs.per_compute_unit(self._blocks(p, p.out_extent), facts)
        waves, packed = ceil_div(blocks, self._resident(p, facts)), _packed_bytes(p)
        unit_weights = packed / p.out_channels * _UNIT_FILTERS
        copied = p.kernel_d * boxes.patch_pixels(p, self.rows) * self.units * _unit_bytes(p)
        products = self.rows * self.units * unit_weights
        work = costs.kernel_work(
            "narrow_nvidia",
            copied=blocks * copied,
            product=blocks * products,
            weights=blocks * unit_weights,
            sum=blocks * self._sums(p),
            wave=waves * p.kernel_d,
            step=p.kernel_d * _unit_bytes(p) * (p.group_out_channels == _UNIT_FILTERS),
            latency=waves * products,
            copy_latency=waves * copied,
        )
        return Demand(work + costs.memory_traffic("narrow_nvidia", p, facts), packed)

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution:
        """A work-group for each tile of each slice of the filters."""
        return Distribution((self._blocks(p, outputs),), {})

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner = Planner(p, facts, size := _packed_bytes(p))
        defines = format_defines(self.format) | {"CPU": 0, "TILE_H": self.rows, "UNITS": self.units}
        program = planner.program("nvidia/narrow.cl", {**defines, "PACK_DEPTH": 0})
        blocks = self._blocks(p, p.out_extent)
        planner.prepare.append(
            planner.launch_per_item(program, "pack_weights", size // _PAIR_BYTES)
        )
        planner.run.append(planner.launch_groups(program, "multiply", blocks, boxes.THREADS))
        return planner.plan()

    def _blocks(self, p: ConvProblem, outputs: tuple[int, ...]) -> int:
        slices = p.out_channels // (self.units * _UNIT_FILTERS)
        return boxes.tile_count(outputs, self.rows) * slices

    def _sums(self, p: ConvProblem) -> int:
        tiles = _UNIT_FILTERS // min(p.group_out_channels, _TILE_FILTERS)
        return 4 * tiles * self.rows * self.units // _WARPS

    def _resident(self, p: ConvProblem, facts: DeviceFacts) -> int:
        patch = boxes.box_bytes(boxes.patch_pixels(p, self.rows), self.units * _unit_bytes(p))
        return boxes.resident(patch, self._sums(p), facts)


def _unit_bytes(p: ConvProblem) -> int:
    """The bytes of a pixel that a unit reads."""
    return _UNIT_FILTERS // p.group_out_channels * p.group_in_channels * p.data_type.size


def _packed_bytes(p: ConvProblem) -> int:
    """Each group has at least a tile's filters, and 16 bytes of each tap."""
    depth = max(p.group_in_channels * p.data_type.size, _STEP_BYTES // 2) * p.taps
    return p.groups * max(p.group_out_channels, _TILE_FILTERS) * depth


def narrow_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants that suit, if the groups fill whole units and steps."""
    format, group_bytes = input_format(p), p.group_in_channels * p.data_type.size
    if not (facts.tensor_cores and p.channels_last and format in (HALVES, BFLOATS, TF32)):
        return []
    if p.group_out_channels not in (4, 8, 16, 32) or len(p.axes) < 2:
        return []
    if max(p.kernel_d, p.kernel_h, p.kernel_w) > _LONGEST_KERNEL:
        return []
    fills_steps = group_bytes in (8, 16) or group_bytes % _STEP_BYTES == 0
    if not fills_steps or _unit_bytes(p) % _STEP_BYTES or _unit_bytes(p) > _MOST_UNIT_BYTES:
        return []
    variants = (NarrowMultiply(*shape, format) for shape in _SHAPES)
    return [each for each in variants if each.suits(p, facts)]
