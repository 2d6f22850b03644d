"""GEMM's weight gradient on a CPU."""

from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.gradient.parts import GradientVariant, Reduction, SplitK, operand_bytes
from convsel.methods.multiply.cpu import RegisterTile
from convsel.methods.multiply.windows import is_pointwise
from convsel.plan.plan import Defines
from convsel.plan.sizes import ceil_div, even_piece
from convsel.plan.variant import Costs
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

MAX_TASK_FMAS = 1e8
"""The most vector multiply-adds in a task. Shorter tasks stop sooner, but need more parts."""
_PIXELS = 128
"""More pixels touch the totals less often; fewer keep what is staged in cache."""
_BLOCK_BYTES = 1152
"""The bytes of a block's side. A longer side copies less; a shorter keeps the totals in cache."""
_IN_PLACE_BYTES = 1536
"""Pixels that lie further apart than this crowd a few sets of the caches, and are staged."""
_OVERHEAD_PIXELS = 48


@dataclass(frozen=True)
class StagedGradient(GradientVariant):
    """Runs cl_kernels/gradient/cpu.cl."""

    tile: RegisterTile

    method = ConvolutionMethod.GEMM
    kind = "cpu"

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_gradient_cpu_12x16."""
        return f"gemm_gradient_cpu_{self.tile}"

    def reduction(self, p: ConvProblem, facts: DeviceFacts) -> Reduction:
        """The sums to compute, whose terms are pixels."""
        tiles, panels = self._block(p)
        rows, columns = self._blocks(p)
        longest = MAX_TASK_FMAS / (tiles * panels * self.tile.rows * self.tile.vectors)
        return Reduction(
            p.groups * rows * columns, p.out_pixels, facts.compute_units, _OVERHEAD_PIXELS, longest
        )

    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """Count the work. Each operand is copied once for each block of the other."""
        tile, (rows, columns) = self.tile, self._blocks(p)
        tasks = costs.per_compute_unit(split.tasks, facts)
        pixels = tasks / split.blocks * p.groups * split.span
        panels = ceil_div(p.group_out_channels, tile.width)
        steps = pixels * ceil_div(p.filter_size, tile.rows) * panels
        gradients = pixels * rows * panels * tile.vectors
        if p.channels_last:
            merged = p.groups == p.dilation_w == 1 and p.group_in_channels % tile.lanes
            run = p.group_in_channels * (p.kernel_w if merged else 1)
            stages_windows, stages_gradients = (not each for each in self._in_place(p))
            runs = stages_windows * pixels * columns * (p.filter_size // run)
            copied = runs * ceil_div(run, tile.lanes) + stages_gradients * gradients
            staged = {"run": runs, "copied": copied}
        else:
            lines = (
                pixels * columns * p.filter_size * ceil_div(p.out_width, tile.lanes) / p.out_width
            )
            staged = {
                "line" if p.stride_w in (1, 2, 4) else "gathered": lines,
                "transposed": gradients,
            }
        size = operand_bytes(p)
        return costs.kernel_work(
            "gradient_cpu",
            fma=steps * tile.rows * tile.vectors,
            load=steps * (tile.rows + tile.vectors),
            step=steps,
            store=tasks / split.blocks * p.groups * p.filter_size * panels * tile.vectors,
            memory=size / facts.compute_units * costs.shared_misses(size),
            **staged,
        )

    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file, and the defines of the tile, the block and the chunk."""
        tiles, panels = self._block(p)
        block = {"BLOCK_TILES": tiles, "BLOCK_PANELS": panels, "PIXELS": _PIXELS}
        windows, gradients = map(int, self._in_place(p))
        places = {"WINDOWS_IN_PLACE": windows, "GRADIENTS_IN_PLACE": gradients}
        return "gradient/cpu.cl", self.tile.defines | block | places

    def _in_place(self, p: ConvProblem) -> tuple[bool, bool]:
        """Whether the input and the output's gradient can be multiplied where they lie."""
        reals, most = (
            p.channels_last and p.data_type is p.data_type.real,
            _IN_PLACE_BYTES // p.real_bytes,
        )
        return (
            reals and is_pointwise(p) and self.tile.rows <= p.filter_size and p.in_channels <= most,
            reals and p.group_out_channels % self.tile.width == 0 and p.out_channels <= most,
        )

    def _block(self, p: ConvProblem) -> tuple[int, int]:
        """A block's size: its register tiles along a filter, and its panels."""
        side, (rows, width) = _BLOCK_BYTES // p.real_bytes, (self.tile.rows, self.tile.width)
        return (
            even_piece(ceil_div(p.filter_size, rows), side // rows),
            even_piece(ceil_div(p.group_out_channels, width), side // width),
        )

    def _blocks(self, p: ConvProblem) -> tuple[int, int]:
        tiles, panels = self._block(p)
        return (
            ceil_div(p.filter_size, tiles * self.tile.rows),
            ceil_div(p.group_out_channels, panels * self.tile.width),
        )
