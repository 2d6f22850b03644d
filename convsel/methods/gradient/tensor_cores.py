"""GEMM's weight gradient on NVIDIA's tensor cores; see cl_kernels/gradient/tensor_stages.h."""

import math
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.gradient.parts import GradientVariant, Reduction, SplitK, operand_bytes
from convsel.methods.multiply.panels import BFLOATS, HALVES, PIECE_BYTES, SPLIT, TF32, PanelFormat
from convsel.methods.multiply.tensor_cores import format_defines, input_format
from convsel.methods.multiply.windows import is_pointwise
from convsel.plan.plan import Defines
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import Costs, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, Feature
from convsel.problem.problem import ConvProblem

_REGISTERS = 64 * 1024
LONGEST_PIXELS = 32768
"""The most pixels in a task, whatever the workspace, as tensor cores round towards zero."""
_OVERHEAD_BYTES = 768
"""The fixed cost of a task, as the bytes of one channel that are copied in the same time."""


@dataclass(frozen=True)
class WarpGradient(GradientVariant):
    """Runs cl_kernels/gradient/warps.cl. The tile's rows are filters, and its columns taps."""

    format: PanelFormat
    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    pixels: int
    stages: int

    features = frozenset({Feature.VOLUMES, Feature.BORDERS})
    method = ConvolutionMethod.GEMM
    kind = "gpu"
    is_portable = False
    unit, path = "nvidia", "gradient/warps.cl"

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_gradient_nvidia_f16_64x128x32."""
        return f"gemm_gradient_{self.unit}_{self.format.name}_{self._size}"

    def threads(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The number of work-items in the warps that multiply."""
        return costs.WARP * self._warps

    def suits(self, p: ConvProblem, facts: DeviceFacts) -> bool:
        """Whether it fits the device, and is less than twice as large as is needed."""
        threads, least = self.threads(p, facts), 64 // self.format.input_bytes + 1
        can_copy = all(_copied(p)) or self._gathers(threads)
        return can_copy and threads <= facts.max_group_size and self._fits(p, facts, least)

    def _fits(self, p: ConvProblem, facts: DeviceFacts, least: int) -> bool:
        """Sizes under `least` count as that size."""
        return (
            self._local_bytes(p) <= facts.local_bytes
            and self.rows < 2 * max(p.group_out_channels, least)
            and self.columns < 2 * max(p.filter_size, least)
        )

    def reduction(self, p: ConvProblem, facts: DeviceFacts) -> Reduction:
        """The sums to compute, whose terms are pixels."""
        rows, columns = (
            ceil_div(p.group_out_channels, self.rows),
            ceil_div(p.filter_size, self.columns),
        )
        resident = min(
            facts.local_bytes // self._local_bytes(p),
            _REGISTERS // (self.threads(p, facts) * self._registers),
        )
        slots, overhead = max(resident, 1) * facts.compute_units, _OVERHEAD_BYTES / p.data_type.size
        blocks = p.groups * rows * columns
        return Reduction(blocks, p.out_pixels, slots, overhead, LONGEST_PIXELS, self.pixels, True)

    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """Count the work, taking every task to be as large as the fullest."""
        tasks = costs.per_compute_unit(split.tasks, facts)
        pixels, waves = tasks * split.span, ceil_div(split.tasks, self.reduction(p, facts).slots)
        read = (
            pixels * min(p.group_out_channels, self.rows),
            pixels * min(p.filter_size, self.columns),
        )
        copied = sum(count for count, is_copied in zip(read, _copied(p), strict=True) if is_copied)
        size = operand_bytes(p)
        return costs.kernel_work(
            f"{self._prices}_{self._size}", pixel=pixels, latency=waves * split.span
        ) + costs.kernel_work(
            self._prices,
            copied=copied,
            gathered=sum(read) - copied,
            located=read[1] * (not is_pointwise(p)),
            taps=read[1] * (p.taps > 1 and p.group_in_channels % self.columns > 0),
            sum=tasks * self.rows * self.columns,
            wave=waves,
            memory=size / facts.compute_units * costs.shared_misses(size),
        )

    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file, and the defines of the tile and of nvidia/ptx.h."""
        return self.path, format_defines(self.format) | {
            "VEC": self.lanes(facts),
            "BM": self.rows,
            "BN": self.columns,
            "WARP_M": self.warp_rows,
            "WARP_N": self.warp_columns,
            "PIXELS": self.pixels,
            "STAGES": self.stages,
            "POINTWISE": int(is_pointwise(p)),
            "CACHED": int(p.taps > 1 and p.group_in_channels < self.columns),
            "PACK_DEPTH": 0,
        }

    @property
    def _size(self) -> str:
        return f"{self.rows}x{self.columns}x{self.pixels}"

    @property
    def _prices(self) -> str:
        return f"gradient_{self.unit}_{_priced_as(self.format).name}"

    @property
    def _warps(self) -> int:
        return self.rows // self.warp_rows * (self.columns // self.warp_columns)

    @property
    def _registers(self) -> int:
        """Roughly the number of registers that a work-item needs."""
        sums = self.warp_rows * self.warp_columns // costs.WARP
        return min(sums * (2 if self.format is SPLIT else 1) + 96, 256)

    def _gathers(self, threads: int) -> bool:
        return threads <= 4 * self.pixels

    def _local_bytes(self, p: ConvProblem) -> int:
        """The shared memory for the stages, for a gather's offsets, and for the driver."""
        stage = self.pixels * (self.rows + self.columns) * self.format.input_bytes
        return self.stages * stage + PIECE_BYTES * self.columns * (not _copied(p)[1]) + 1280


@dataclass(frozen=True)
class WarpgroupGradient(WarpGradient):
    """Runs cl_kernels/gradient/warpgroups.cl."""

    unit, path = "wgmma", "gradient/warpgroups.cl"

    def threads(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The number of work-items in the warps that multiply, and in four more that copy."""
        return costs.WARP * (self._warps + 4)

    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file, with the further defines that nvidia/warpgroup.h needs."""
        path, defines = super().source(p, facts)
        operands = ", ".join(f"%{2 + i}" for i in range(self.columns // 2))
        return path, {**defines, "WARPGROUPS": 1, "SUM_OPERANDS": f'"{operands}"'}

    @property
    def _registers(self) -> int:
        return self.warp_rows * self.warp_columns // costs.WARP + 32

    def _gathers(self, threads: int) -> bool:
        return False


@dataclass(frozen=True)
class PlanarGradient(WarpGradient):
    """Runs cl_kernels/gradient/planar.cl, which copies `grain` pixels at a time."""

    grain: int

    unit, path = "planes", "gradient/planar.cl"

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_gradient_planes_bf16_128x128x64p8, with its grain."""
        return f"{super().name}p{self.grain}"

    def suits(self, p: ConvProblem, facts: DeviceFacts) -> bool:
        """Whether it fits the device, and is less than twice as large as is needed."""
        return self._fits(p, facts, least=17)

    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """Count the work, taking every task to be as large as the fullest."""
        tasks, size = costs.per_compute_unit(split.tasks, facts), operand_bytes(p)
        waves = ceil_div(split.tasks, self.reduction(p, facts).slots)
        planes = min(p.group_out_channels, self.rows) + min(p.filter_size, self.columns)
        read = tasks * split.span * planes
        return costs.kernel_work(
            "gradient_planes",
            product=tasks * split.span * self.rows * self.columns,
            fragment=tasks * split.span * self._warps * (self.warp_rows + self.warp_columns),
            copied=read,
            short_copy=read / self.grain * (self.grain * p.data_type.size < PIECE_BYTES),
            latency=waves * split.span,
            sum=tasks * self.rows * self.columns,
            wave=waves,
            memory=size / facts.compute_units * costs.shared_misses(size),
        )

    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file, and the defines with the grain."""
        path, defines = super().source(p, facts)
        return path, {**defines, "GRAIN": self.grain}


_SHAPES = {
    HALVES: ((128, 128, 64, 64, 32, 4), (64, 128, 32, 64, 32, 4), (64, 64, 32, 32, 32, 4)),
    TF32: (
        (128, 128, 32, 64, 64, 3),
        (128, 128, 64, 64, 32, 3),
        (64, 192, 32, 96, 32, 3),
        (128, 64, 64, 32, 32, 3),
        (64, 128, 32, 64, 32, 3),
        (64, 64, 32, 32, 32, 3),
        (64, 32, 32, 32, 32, 3),
        (32, 64, 32, 32, 32, 3),
        (32, 32, 32, 32, 16, 4),
    ),
    SPLIT: (
        (128, 128, 32, 64, 32, 4),
        (128, 64, 32, 64, 32, 4),
        (64, 128, 32, 64, 32, 4),
        (64, 64, 32, 32, 32, 3),
        (64, 32, 32, 32, 32, 3),
        (32, 64, 32, 32, 32, 3),
        (32, 32, 32, 32, 16, 4),
    ),
}
_WARPGROUP_SHAPES = (
    (128, 256, 16, 256, 64, 4),
    (256, 128, 32, 128, 64, 4),
    (128, 192, 16, 192, 64, 5),
    (128, 128, 16, 128, 64, 6),
    (64, 256, 16, 256, 64, 5),
    (64, 192, 16, 192, 64, 5),
    (256, 64, 32, 64, 64, 5),
    (128, 64, 16, 64, 64, 8),
    (64, 128, 16, 128, 64, 8),
    (64, 64, 16, 64, 64, 6),
)
_PLANAR_SHAPES = (
    (128, 128, 64, 64, 64, 3),
    (128, 64, 64, 32, 64, 4),
    (64, 128, 32, 64, 64, 4),
    (64, 64, 32, 32, 64, 4),
    (128, 32, 32, 32, 64, 4),
    (32, 128, 32, 32, 64, 4),
    (32, 32, 16, 16, 64, 6),
)


def _priced_as(format: PanelFormat) -> PanelFormat:
    return HALVES if format is BFLOATS else format


def _copied(p: ConvProblem) -> list[bool]:
    """Whether the output's gradient and the input can be copied in whole pieces."""
    channels = p.group_out_channels, p.group_in_channels
    return [p.channels_last and each * p.data_type.size % PIECE_BYTES == 0 for each in channels]


def tensor_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants that suit, in the fastest number format that holds the problem's accuracy."""
    if not facts.tensor_cores:
        return []
    format = input_format(p)
    variants = [WarpGradient(format, *shape) for shape in _SHAPES[_priced_as(format)]]
    if facts.warpgroups and _priced_as(format) is HALVES:
        variants += [WarpgroupGradient(format, *shape) for shape in _WARPGROUP_SHAPES]
    grain = math.gcd(math.prod(p.out_sizes), PIECE_BYTES // p.data_type.size)
    if _priced_as(format) is HALVES and is_pointwise(p) and not p.channels_last and grain > 1:
        variants += [PlanarGradient(format, *shape, grain) for shape in _PLANAR_SHAPES]
    return [variant for variant in variants if variant.suits(p, facts)]
