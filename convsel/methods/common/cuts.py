"""How a CPU's work-item cuts its share into pieces that others can take over."""

from typing import NamedTuple

_MOST_PIECES = 32
_ENOUGH_PIECES = 8
"""More than these even out little more, so they are no reason to prefer a later dimension."""


class Cut(NamedTuple):
    """At most so many pieces along one dimension of the launch; see cl_kernels/common/claims.h."""

    axis: int
    pieces: int


FINE = Cut(0, _MOST_PIECES)
"""For a kernel whose tiles share nothing."""


def finest(*pieces: int) -> Cut:
    """The best of the dimensions, given the pieces that each allows with little work repeated."""
    axis = max(range(len(pieces)), key=lambda each: min(pieces[each], _ENOUGH_PIECES))
    return Cut(axis, max(1, min(pieces[axis], _MOST_PIECES)))
