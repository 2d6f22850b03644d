"""GEMM on a CPU, which lowers each block in its cache and so needs no workspace."""

import math
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner, has_plain_channels
from convsel.methods.multiply.cpu import BLOCK_COLUMNS, BlockedMultiply
from convsel.methods.multiply.windows import is_pointwise
from convsel.plan.plan import Argument, Program
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import EVERY_FEATURE, Costs
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_ADDRESSED_ROWS = 8
"""The most rows that can each have one of x86's few integer registers for their address."""
_LEAST_SHARED_WEIGHTS = 64
"""With fewer weights, addresses are so much of the work that constant ones save a fifth of it."""


@dataclass(frozen=True)
class PointwiseGemm(BlockedMultiply):
    """For a 1x1 kernel in NHWC, where the input is already the matrix and is read in place."""

    features = EVERY_FEATURE
    method = ConvolutionMethod.GEMM
    kernel, path = "gemm_pointwise_cpu", "gemm/cpu_pointwise.cl"

    def takes_any_channels(self, p: ConvProblem) -> bool:
        """Only for short tiles."""
        return super().takes_any_channels(p) and self.tile.rows <= _ADDRESSED_ROWS

    def program(
        self, planner: Planner, defines: dict[str, int | str]
    ) -> tuple[Program, dict[str, Argument]]:
        """One program for each short tile, whatever the layer's channels."""
        p = planner.problem
        tiny = p.in_channels * p.out_channels < _LEAST_SHARED_WEIGHTS and p.height * p.width > 1
        if tiny or self.tile.rows > _ADDRESSED_ROWS or not has_plain_channels(p):
            return planner.program(self.path, defines), {}
        shared = defines | {"BLOCK_PANELS": BLOCK_COLUMNS // self.tile.width}
        chunk_depth = int(shared.pop("KC"))
        program = planner.program_for_any_channels(self.path, shared, 1)
        return planner.with_any_activation(program), {"chunk_depth": chunk_depth}

    def operand_costs(self, p: ConvProblem, facts: DeviceFacts, passes: int) -> Costs:
        """Count the reads, and the L1 conflicts of rows that are a multiple of 4 KiB apart."""
        read, crowded = passes * p.filter_size, self.tile.rows > 8 and p.in_channels % 512 == 0
        panels = p.group_out_channels / self.tile.width
        return costs.kernel_work(self.kernel, read=read, crowded=crowded * read * panels)


@dataclass(frozen=True)
class StagedGemm(BlockedMultiply):
    """Does im2col on one block of windows just before it multiplies them."""

    features = EVERY_FEATURE
    method = ConvolutionMethod.GEMM
    kernel, path = "gemm_cpu", "gemm/cpu_staged.cl"
    stages = True

    def operand_costs(self, p: ConvProblem, facts: DeviceFacts, passes: int) -> Costs:
        """Count the copies: runs of a window in NHWC, and lines of pixels in NCHW."""
        name, lanes = self.kernel, self.tile.lanes
        if p.channels_last:
            run = p.group_in_channels * (p.kernel_w if p.groups == p.dilation_w == 1 else 1)
            runs = passes * (p.filter_size // run)
            return costs.kernel_work(name, run=runs, run_vector=runs * ceil_div(run, lanes))
        if p.stride_w > costs.MAX_SHUFFLED_STEP:
            return costs.kernel_work(name, gathered=passes * p.filter_size)
        width = math.prod(p.out_sizes) if is_pointwise(p) else p.out_width
        lines = passes * p.filter_size * ceil_div(width, lanes) / width
        return costs.kernel_work(
            name, line=lines, line_vector=lines * p.stride_w, tap=lines / p.group_in_channels
        )
