"""How a CPU's work-item cuts its share into pieces that others can take over."""

from typing import NamedTuple

_MOST_PIECES = 32


_ENOUGH_PIECES = 8


"""More than these even out little more, so they are no reason to prefer a later dimension."""


class Pieces(NamedTuple):
    """At most so many pieces along one dimension of the launch; see cl_kernels/common/claims.h."""

    axis: int

    pieces: int


FINEST_PIECES = Pieces(0, _MOST_PIECES)


"""For a kernel whose tiles share nothing."""


def choose_pieces(*pieces: int) -> Pieces:
    """The best of the dimensions, given the pieces that each allows with little work repeated."""

    axis = max(range(len(pieces)), key=lambda each: min(pieces[each], _ENOUGH_PIECES))

    return Pieces(axis, max(1, min(pieces[axis], _MOST_PIECES)))
