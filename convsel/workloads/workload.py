"""`Workload`: the convolutions found in a source, and those that had to be skipped."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from convsel.errors import ArgumentError, UnsupportedError
from convsel.problem.describe import argument_errors
from convsel.problem.notations.description import Description
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class Entry:
    """A problem, what its source calls it, and how often it occurs there."""

    name: str
    problem: ConvProblem
    count: int = 1


@dataclass(frozen=True)
class Skipped:
    """A convolution that is named but not handled: it is unsupported, or could not be read."""

    name: str
    reason: str
    unread: bool = False

    @classmethod
    def of(cls, name: str, error: ArgumentError) -> Self:
        """Record the error that a convolution was skipped for."""
        return cls(name, str(error), not isinstance(error, UnsupportedError))


@dataclass
class Workload:
    """The usable and the skipped convolutions of a source, each in the source's order."""

    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.entries or self.skipped)

    def change(self, changed: Callable[[ConvProblem], ConvProblem]) -> None:
        """Apply a change to every problem."""
        with argument_errors():
            self.entries = [replace(each, problem=changed(each.problem)) for each in self.entries]


def described_problem(description: Description, **more: Any) -> ConvProblem:
    """Build the problem of a description. `more` adds or overrides fields."""
    try:
        with argument_errors():
            return ConvProblem(**description.fields() | more)
    except ArgumentError as error:
        # A convolution that is too large for convsel is still a valid one.
        raise (UnsupportedError(error) if "; the limit is " in str(error) else error) from None
