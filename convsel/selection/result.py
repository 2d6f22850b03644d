"""`Selection`: what was chosen, why, and why not the others."""

from dataclasses import dataclass
from typing import Literal

from convsel.config.enums import ConvolutionMethod

Source = Literal["forced", "tuned", "known-config", "heuristic"]

_ACCURACY_NOTES = {
    ConvolutionMethod.WINOGRAD: "tile",
    ConvolutionMethod.FFT: "block",
}


@dataclass(frozen=True)
class Candidate:
    """A variant that could run the problem."""

    method: ConvolutionMethod
    variant: str
    workspace_bytes: int
    estimated_seconds: float | None = None
    measured_seconds: float | None = None

    def __str__(self) -> str:
        text = f"{self.variant}, {self.workspace_bytes / 1024:,.0f} KiB of workspace"
        if self.measured_seconds is not None:
            return f"{text}, measured {self.measured_seconds * 1e3:.3g} ms"
        if self.estimated_seconds is not None:
            return f"{text}, estimated {self.estimated_seconds * 1e3:.3g} ms"
        return text


@dataclass(frozen=True)
class Rejection:
    """A method that could not, or was not allowed to, run the problem."""

    method: ConvolutionMethod
    reason: str


@dataclass(frozen=True, repr=False)
class Selection:
    """The chosen method and variant. The candidates start with it; the rest are fastest first."""

    method: ConvolutionMethod
    variant: str
    source: Source
    reason: str
    candidates: tuple[Candidate, ...]
    rejections: tuple[Rejection, ...]

    def __repr__(self) -> str:
        return f"<Selection {self.method} ({self.variant}), {self.source}: {self.reason}>"

    def __str__(self) -> str:
        lines = [f"{self.method} ({self.source}): {self.reason}"]
        best: dict[ConvolutionMethod, Candidate] = {}
        for candidate in self.candidates:
            best.setdefault(candidate.method, candidate)
        for method, candidate in best.items():
            lines.append(f"  {'*' if method is self.method else ' '} {method:<9}{candidate}")
        lines += [f"    {each.method:<9}rejected: {each.reason}" for each in self.rejections]
        if unit := _ACCURACY_NOTES.get(self.method):
            lines.append(
                f"  {self.method}'s error follows the magnitude of a {unit}, so tiny values beside"
                " huge ones lose digits."
            )
        return "\n".join(lines)
