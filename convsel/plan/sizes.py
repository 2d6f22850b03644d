"""Arithmetic for dividing counts into tiles and rounds."""

from typing import NamedTuple, Self

FLOAT_BYTES = 4
CPU_LINE_BYTES = 64


def ceil_div(count: int, size: int) -> int:
    """How many pieces of `size` cover `count`."""
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    """The first multiple of `size` that is not below `count`."""
    return -(-count // size) * size


def even_piece(count: int, limit: int, multiple: int = 1) -> int:
    """The piece size, at most `limit`, that cuts `count` into the fewest and most equal pieces."""
    pieces = -(-count // (limit // multiple * multiple if limit > multiple else multiple))
    return -(-count // (pieces * multiple)) * multiple


class Rounds(NamedTuple):
    """A division of `total` items into rounds of `capacity`, so that each fits the workspace."""

    total: int
    capacity: int

    @classmethod
    def within(cls, budget: int, total: int, bytes_each: int, multiple: int = 1) -> Self:
        """Choose the fewest equal rounds that fit a budget, or the smallest rounds if none fit."""
        return cls(total, even_piece(total, budget // bytes_each, multiple))

    @property
    def number(self) -> int:
        """How many rounds there are."""
        return -(-self.total // self.capacity)

    def spans(self) -> list[tuple[int, int]]:
        """The start and length of each round."""
        total, capacity = self
        return [(first, min(capacity, total - first)) for first in range(0, total, capacity)]

    def lengths(self) -> list[tuple[int, int]]:
        """Each distinct length of a round, with the number of rounds of that length."""
        whole, rest = divmod(self.total, self.capacity)
        return [(self.capacity, whole)] * bool(whole) + [(rest, 1)] * bool(rest)
