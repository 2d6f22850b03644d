"""The lines of a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from convsel.frontends.torch.running.kernels import Kernel
from convsel.problem.enums import MethodName


@dataclass(frozen=True)
class Entry:
    """One convolution. It has no method if it stayed on PyTorch, or has not run."""

    name: str
    method: MethodName | None
    variant: str | None
    reason: str
    fused: tuple[str, ...] = ()
    """What the compiler has made part of it."""

    @classmethod
    def of(cls, name: str, kernel: Kernel, fused: Sequence[str] = ()) -> Self:
        """That of a convolution which has run."""
        if (own := kernel.selection) is None:
            return cls.stayed(name, kernel.refusal)
        return cls(name, own.method, own.variant, own.reason, tuple(fused))

    @classmethod
    def stayed(cls, name: str, reason: str) -> Self:
        """That of one which PyTorch computes."""
        return cls(name, None, None, f"stays on PyTorch: {reason}")

    def __str__(self) -> str:
        fused = f", with {', '.join(self.fused)}" if self.fused else ""
        how = f"{self.method} ({self.variant})" if self.method else self.reason
        return f"{self.name}: {how}{fused}"


class Report(tuple[Entry, ...]):
    """Entries that print a line each."""

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "no convolutions"
