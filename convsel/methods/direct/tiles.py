"""What DIRECT's kernels have in common: tiles of outputs, on a CPU or on a GPU."""

import math
from dataclasses import dataclass
from typing import ClassVar

from convsel.methods.common.costs import LINE_BYTES, WARP
from convsel.methods.common.work_stealing import FINEST_PIECES
from convsel.methods.multiply.panels import PanelVariant
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import Distribution
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

MAX_UNROLLED = 64
"""The longest stretch of a kernel that is unrolled; beyond it, compiling takes too long."""


@dataclass(frozen=True)
class DirectVariant(PanelVariant):
    """A DIRECT variant for a CPU or a GPU. It has one launch, and needs no workspace."""

    cpu: bool

    method = ConvolutionMethod.DIRECT
    takes_any_size: ClassVar[bool] = False
    """Whether a CPU's program is right for images of every size, and needs no table for one."""

    @property
    def kind(self) -> str:
        """The kind of device that it is written for: "cpu" or "gpu"."""
        return "cpu" if self.cpu else "gpu"

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """On a CPU, every core takes a share of the tiles."""
        if not (self.cpu and self.takes_any_size):
            return None
        return Distribution((facts.compute_units,), FINEST_PIECES.arguments)


@dataclass(frozen=True)
class PatchVariant(DirectVariant):
    """Runs cl_kernels/direct/patch.h, on `rows` by `columns` pixels of `lanes` channels."""

    rows: int
    columns: int
    lanes: int

    @property
    def defines(self) -> dict[str, int | str]:
        """The defines that give the tile's size."""
        return {
            "CPU": int(self.cpu),
            "VEC": self.lanes,
            "TILE_H": self.rows,
            "TILE_W": self.columns,
        }

    def patch(self, p: ConvProblem) -> tuple[int, int]:
        """The rows and columns of input that a tile loads."""
        height = (self.rows - 1) * p.stride_h + p.span_h if self.rows > 1 else p.kernel_h
        return height, (self.columns - 1) * p.stride_w + p.span_w

    def tile_count(self, p: ConvProblem, outputs: tuple[int, ...] | None = None) -> int:
        """The tiles that cover one vector of channels, of the problem's outputs or of others."""
        *planes, height, width = outputs or p.out_extent
        return math.prod(planes) * ceil_div(height, self.rows) * ceil_div(width, self.columns)

    def suits(self, p: ConvProblem, facts: DeviceFacts) -> bool:
        """Whether the patch is short enough to unroll, and a CPU has the registers."""
        height, width = self.patch(p)
        if width > MAX_UNROLLED or (self.rows > 1 and height * width > 3 * MAX_UNROLLED):
            return False
        return not self.cpu or self.rows * self.columns <= facts.vector_registers * 2 // 3


def edge_share(p: ConvProblem, tile_width: int) -> float:
    """The share of a row's tiles that reach into the padding or past the row's end."""
    reach = tile_width * p.stride_w
    clear = (p.width + p.pad_left - p.span_w + p.stride_w) // reach - ceil_div(p.pad_left, reach)
    return 1 - max(0, clear) / ceil_div(p.out_width, tile_width)


def lines_touched(apart: int, together: int) -> float:
    """The cache lines that one access of a warp touches.

    `together` neighbouring work-items share a pixel, and the next pixel is `apart` bytes on.
    """
    return min(1.0, apart / LINE_BYTES) * WARP / min(together, WARP)
