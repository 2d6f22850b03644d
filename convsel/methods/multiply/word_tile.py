"""The portable GPU multiply on an extension's dot product of four bytes."""

from dataclasses import dataclass
from functools import cached_property

from convsel.methods.common.planner import Planner
from convsel.methods.multiply.group_tile import GroupTile, portable_tiles
from convsel.methods.multiply.panels import WORDS, PanelFormat, signed_offsets
from convsel.plan.plan import Program
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_PER_WORD = 4


@dataclass(frozen=True)
class WordTile(GroupTile):
    """A plain tile with a word for each float; see cl_kernels/multiply/gpu_words.h.

    Its steps are the plain tile's, and so are its prices.
    """

    plain: GroupTile
    extension: str

    @cached_property
    def local_bytes(self) -> int:
        """The same local memory as the plain tile."""
        return self.plain.local_bytes

    @cached_property
    def name(self) -> str:
        """The end of a variant's name, such as gpu_dot4_128x64x64."""
        return f"gpu_dot4_{self.rows}x{self.columns}x{self.depth}"

    @cached_property
    def panel_format(self) -> PanelFormat:
        """The weights are packed as words of four signed bytes."""
        return WORDS

    def program(
        self, planner: Planner, path: str, depth: int, parts: int = 1, **defines: int
    ) -> Program:
        """The program, which also sums its rows if the weights have an offset."""
        row_sums = int(signed_offsets(planner.problem).any())
        return super().program(planner, path, depth, parts, **defines, ROW_SUMS=row_sums)

    @cached_property
    def _prices(self) -> str:
        return self.plain._prices

    def _defines(self) -> dict[str, int | str]:
        return self.plain._defines() | {"DOT_EXTENSION": self.extension}


def word_tiles(p: ConvProblem, facts: DeviceFacts) -> list[GroupTile]:
    """The portable tiles, for 8-bit data on a device that has such an extension."""
    if not (facts.dot_extension and p.data_type.is_quantized):
        return []
    return [
        WordTile(
            t.rows,
            t.columns,
            _PER_WORD * t.depth,
            t.item_rows,
            t.item_columns,
            t,
            facts.dot_extension,
        )
        for t in portable_tiles(p, facts)
    ]
