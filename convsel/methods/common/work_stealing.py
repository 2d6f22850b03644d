"""How a CPU's work-item divides its share into pieces that other work-items can steal."""

from typing import NamedTuple

from convsel.plan.plan import Buffer, Role
from convsel.plan.symbolic import derive

_TALLY_BYTES = 128
"""The size of a `Tally` in cl_kernels/common/claims.h."""
_MOST_PIECES = 32
_ENOUGH_PIECES = 8
"""More pieces than this hardly improve the balance, so they count as equally good."""


class Pieces(NamedTuple):
    """The launch dimension to divide, and the most pieces; see cl_kernels/common/claims.h."""

    axis: int
    pieces: int

    @property
    def arguments(self) -> dict[str, int]:
        """The kernel's arguments for this."""
        return {"cut_axis": self.axis, "cut_pieces": self.pieces}


FINEST_PIECES = Pieces(0, _MOST_PIECES)
"""The finest division, for a kernel whose tiles share no work."""


def claims_buffer(name: str, items: int) -> Buffer:
    """The counters through which so many work-items claim their pieces."""
    size = items * _TALLY_BYTES
    return Buffer(name, size, Role.COUNTERS, derive(bytes, size))


def choose_pieces(*pieces: int) -> Pieces:
    """Choose the dimension to divide, given how many pieces each allows without repeating work."""
    axis = max(range(len(pieces)), key=lambda each: min(pieces[each], _ENOUGH_PIECES))
    return Pieces(axis, max(1, min(pieces[axis], _MOST_PIECES)))
