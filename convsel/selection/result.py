"""`Selection`: what was chosen, why, and why not the others."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Literal, Protocol, TypeVar

from convsel.methods.registry import METHODS
from convsel.problem.enums import MethodName

Source = Literal["forced", "tuned", "known-config", "heuristic"]


class _OfMethod(Protocol):
    @property
    def method(self) -> MethodName: ...


_Ranked = TypeVar("_Ranked", bound=_OfMethod)


def leaders(ranked: Iterable[_Ranked]) -> dict[MethodName, _Ranked]:
    """Each method's first job or candidate, in their order."""
    first: dict[MethodName, _Ranked] = {}
    for each in ranked:
        first.setdefault(each.method, each)
    return first


@dataclass(frozen=True)
class Candidate:
    """A variant that could run the problem."""

    method: MethodName
    variant: str
    workspace_bytes: int
    estimated_seconds: float | None = None
    measured_seconds: float | None = None

    @property
    def seconds(self) -> float | None:
        """The measured time if there is one, and else the estimate."""
        return self.measured_seconds or self.estimated_seconds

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

    method: MethodName
    reason: str


@dataclass(frozen=True, repr=False)
class Selection:
    """The chosen method and variant. The candidates start with it; the rest are fastest first."""

    method: MethodName
    variant: str
    source: Source
    reason: str
    candidates: tuple[Candidate, ...]
    rejections: tuple[Rejection, ...]

    def __repr__(self) -> str:
        return f"<Selection {self.method} ({self.variant}), {self.source}: {self.reason}>"

    def __str__(self) -> str:
        lines = [f"{self.method} ({self.source}): {self.reason}"]
        for each in leaders(self.candidates).values():
            lines.append(f"  {'*' if each.method == self.method else ' '} {each.method:<9}{each}")
        lines += [f"    {each.method:<9}rejected: {each.reason}" for each in self.rejections]
        if unit := {each.name: each.error_follows for each in METHODS}.get(self.method):
            lines.append(
                f"  In floats, {self.method}'s error follows the magnitude of a {unit}, so tiny"
                " values beside huge ones lose digits."
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        """What a notebook shows: each method's best candidate, with a bar for its speed."""
        best = min(filter(None, (each.seconds for each in self.candidates)), default=0.0)
        rows = [
            (
                c.method,
                f'<meter value="{best / c.seconds:.3f}"></meter>' if c.seconds else "",
                str(c),
            )
            for c in leaders(self.candidates).values()
        ]
        rows += [(each.method, "", f"rejected: {each.reason}") for each in self.rejections]
        body = "".join(
            f'<tr><th>{method}</th><td>{bar}</td><td align="left">{escape(text)}</td></tr>'
            for method, bar, text in rows
        )
        title = f"<b>{self.method}</b> ({self.source}): {escape(self.reason)}"
        return f"<p>{title}</p><table>{body}</table>"
