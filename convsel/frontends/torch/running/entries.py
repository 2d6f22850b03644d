"""The lines of a report."""

from dataclasses import dataclass
from typing import Self

from convsel.problem.enums import MethodName


@dataclass(frozen=True)
class Entry:
    """One convolution. It has no method if it stayed on PyTorch, or has not run."""

    name: str
    method: MethodName | None
    variant: str | None
    reason: str
    fused: tuple[str, ...] = ()
    """The operators that the backend has fused into it."""

    @classmethod
    def stayed(cls, name: str, reason: str) -> Self:
        """Return the entry of a convolution that PyTorch computes."""
        return cls(name, None, None, f"stays on PyTorch: {reason}")

    def __str__(self) -> str:
        fused = f", with {', '.join(self.fused)}" if self.fused else ""
        how = f"{self.method} ({self.variant})" if self.method else self.reason
        return f"{self.name}: {how}{fused}"


class Report(tuple[Entry, ...]):
    """Entries that print a line each."""

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "no convolutions"
