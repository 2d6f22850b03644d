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


def best_per_method(ranked: Iterable[_Ranked]) -> dict[MethodName, _Ranked]:
    """Each method's first job or candidate, in their order."""
    first: dict[MethodName, _Ranked] = {}
    for each in ranked:
        first.setdefault(each.method, each)
    return first


@dataclass(frozen=True)
class Candidate:
    """A variant that can run a problem, as listed in `Selection.candidates`.

    Attributes
    ----------
    method : ConvolutionMethod
        The method that it belongs to.
    variant : str
        Its name, which ``variant=`` accepts.
    workspace_bytes : int
        The scratch memory that it needs.
    estimated_seconds : float or None
        The cost model's estimate for one run, if it has one.
    measured_seconds : float or None
        The time of one run in a tuning record, if there is one.

    Examples
    --------
    >>> import convsel
    >>> selection = convsel.explain((1, 64, 56, 56), (64, 64, 3, 3), target="cpu")
    >>> best = selection.candidates[0]
    >>> best.variant == selection.variant, best.seconds > 0
    (True, True)
    """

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
    """A method that cannot run a problem, or was not allowed to.

    Attributes
    ----------
    method : ConvolutionMethod
        The method.
    reason : str
        Why it has no candidate. The wording may change between releases.

    Examples
    --------
    >>> import convsel
    >>> selection = convsel.explain((1, 1, 512, 512), (1, 1, 63, 63), target="cpu")
    >>> print(selection.rejections[0].method)
    WINOGRAD
    """

    method: MethodName
    reason: str


@dataclass(frozen=True, repr=False)
class Selection:
    """The method and variant that were chosen for a problem, and the reasons.

    Printing it lists the best candidate of each method. A notebook shows them as bars.

    Attributes
    ----------
    method : ConvolutionMethod
        The chosen method.
    variant : str
        The name of the chosen variant: one implementation of the method, with its tile sizes.
    source : {"forced", "tuned", "known-config", "heuristic"}
        What decided: the caller's ``method=`` or ``variant=``, a tuning record, a table for this
        device, or the cost model (on a Mali, ACL's rules).
    reason : str
        The explanation, in words that may change between releases.
    candidates : tuple of Candidate
        Every eligible variant. The chosen one is first, and the rest follow from the fastest.
    rejections : tuple of Rejection
        Each method that has no eligible variant.

    Examples
    --------
    >>> import convsel
    >>> selection = convsel.explain((1, 64, 56, 56), (64, 64, 3, 3), method="gemm", target="cpu")
    >>> print(selection.method, selection.source)
    GEMM forced
    """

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
        for each in best_per_method(self.candidates).values():
            lines.append(f"  {'*' if each.method == self.method else ' '} {each.method:<9}{each}")
        lines += [f"    {each.method:<9}rejected: {each.reason}" for each in self.rejections]
        if unit := {each.name: each.error_scope for each in METHODS}.get(self.method):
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
            for c in best_per_method(self.candidates).values()
        ]
        rows += [(each.method, "", f"rejected: {each.reason}") for each in self.rejections]
        body = "".join(
            f'<tr><th>{method}</th><td>{bar}</td><td align="left">{escape(text)}</td></tr>'
            for method, bar, text in rows
        )
        title = f"<b>{self.method}</b> ({self.source}): {escape(self.reason)}"
        return f"<p>{title}</p><table>{body}</table>"
