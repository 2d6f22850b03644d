"""Remembering calls that differ only in their arrays' values, which then need no second reading.

On a small array, or on a GPU, reading the arguments takes longer than the kernels do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from convsel.engine import Device, is_checking, memoize
from convsel.frontends.scipy.function import Arguments, Function

_CALLS_KEPT = 256
_PLAIN = frozenset((str, int, float, bool, type(None), type))


@dataclass(slots=True)
class Repeat:
    """What is known of some calls."""

    calls: int = 0
    run: Callable[..., Any] | None = None
    """Computes one from its arrays alone."""

    def note_call(self) -> bool:
        """Count a call, and say whether it is the first."""
        self.calls += 1
        return self.calls == 1


def is_repeatable(given: Arguments, arrays: tuple[str, ...]) -> bool:
    """Whether no argument but those that `arrays` names could change in place."""
    for name, value in given.items():
        if type(value) in _PLAIN or name in arrays:
            continue
        if type(value) is not tuple or not _PLAIN.issuperset(map(type, value)):
            return False
    return True


def repeat_of(
    function: Function,
    given: Arguments,
    arrays: tuple[str, ...],
    device: Device,
    *described: object,
) -> Repeat | None:
    """The record of the calls like one that `is_repeatable`, unless each run is to be checked.

    The arguments that `arrays` names are `described` in all but their values.
    """
    others = [value for name, value in given.items() if name not in arrays]
    return None if is_checking(device) else _records(device)(function, *given, *others, *described)


@memoize
def _records(device: Device) -> Callable[..., Repeat]:
    """They are kept apart, so that a stream of new arguments pushes no program out of the cache."""
    return lru_cache(_CALLS_KEPT, typed=True)(lambda *key: Repeat())
