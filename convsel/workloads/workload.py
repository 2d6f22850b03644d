"""`Workload`: the convolutions of some source, and those in it that convsel cannot do."""

from dataclasses import dataclass, field

from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class Layer:
    """A problem, what its source calls it, and how often it occurs there."""

    name: str
    problem: ConvProblem
    count: int = 1


@dataclass(frozen=True)
class Skipped:
    """A convolution that is listed but not handled."""

    name: str
    reason: str


@dataclass
class Workload:
    """Both in the order of their source."""

    layers: list[Layer] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
