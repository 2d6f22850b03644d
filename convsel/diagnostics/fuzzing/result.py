"""What a run of the fuzzer covered and found."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convsel.diagnostics.shrink import SIZE_FIELDS
from convsel.problem.data_types import DataType
from convsel.problem.enums import MethodName
from convsel.problem.problem import FIELD_NAMES, ConvProblem


@dataclass(frozen=True)
class FuzzFailure:
    """A failure that `fuzz` found, shrunk to a minimal problem.

    Attributes
    ----------
    problem : ConvProblem
        The smallest problem found on which the variant fails.
    variant : str
        The name of the variant.
    cause : str
        What went wrong.
    report : pathlib.Path or None
        The folder of the fault report on the machine that ran it, if one could be written.

    Examples
    --------
    >>> import convsel
    >>> for failure in convsel.fuzz(1, method="gemm", device="numpy").failures:
    ...     print(failure.variant, failure.problem, convsel.diagnose(failure.report))
    """

    problem: ConvProblem
    variant: str
    cause: str
    report: Path | None


@dataclass(frozen=True)
class FuzzResult:
    """What a run of `fuzz` covered and found. It is true if nothing failed, and prints a summary.

    Attributes
    ----------
    cases : int
        The number of cases that ran.
    variants : mapping of str to int
        How often each variant ran.
    worst : mapping of (ConvolutionMethod, DataType) to float
        The largest error divided by the tolerance, for each method and type.
    failures : tuple of FuzzFailure
        The failures.
    tried : frozenset of ConvProblem
        The distinct problems that ran.

    Examples
    --------
    >>> import convsel
    >>> result = convsel.fuzz(1, method="gemm", device="numpy")
    >>> result.failures, max(result.worst.values()) <= 1
    ((), True)
    """

    cases: int = 0
    variants: Mapping[str, int] = field(default_factory=dict)
    """How often each variant ran."""
    worst: Mapping[tuple[MethodName, DataType], float] = field(default_factory=dict)
    """The worst error over the tolerance."""
    failures: tuple[FuzzFailure, ...] = ()
    tried: frozenset[ConvProblem] = field(default=frozenset(), repr=False)

    @property
    def problems(self) -> int:
        """The number of distinct problems."""
        return len(self.tried)

    @property
    def layers(self) -> int:
        """The number of distinct layers: problems that differ in more than their sizes and pads."""
        return len({tuple(layer_of(problem).items()) for problem in self.tried})

    @property
    def runs(self) -> int:
        """The number of variant runs."""
        return sum(self.variants.values())

    def __bool__(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        lines = [f"{self.cases} cases, {self.runs} runs of {len(self.variants)} variants"]
        lines += [f"{self.problems} distinct problems, of {self.layers} distinct layers"]
        lines += ["Worst error over tolerance:"]
        lines += [f"  {m:<9}{t:<15}{error:.3f}" for (m, t), error in sorted(self.worst.items())]
        methods = Counter(name.partition("_")[0].upper() for name in self.variants)
        covered = ", ".join(f"{count} of {method}" for method, count in sorted(methods.items()))
        lines += [f"Variants covered: {covered or 'none'}"]
        for each in self.failures:
            lines += [f"FAILED {each.variant}: {each.cause}", f"  minimal problem: {each.problem}"]
            lines += [f"  report: {each.report}"] * bool(each.report)
        return "\n".join(lines + ["No failure."] * bool(self))


def merge_results(a: FuzzResult, b: FuzzResult) -> FuzzResult:
    """Combine two results."""
    worst = {key: max(a.worst.get(key, 0), b.worst.get(key, 0)) for key in {*a.worst, *b.worst}}
    variants = dict(Counter(a.variants) + Counter(b.variants))
    return FuzzResult(
        a.cases + b.cases, variants, worst, a.failures + b.failures, a.tried | b.tried
    )


def layer_of(problem: ConvProblem) -> dict[str, Any]:
    """The fields that identify a problem's layer: all but its sizes, and whether it is 3-D."""
    names = [name for name in FIELD_NAMES if name not in SIZE_FIELDS]
    return {name: getattr(problem, name) for name in names + ["depth"] * (not problem.depth)}
