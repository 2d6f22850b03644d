"""The device as exported C may use it, which is on a machine that convsel has never seen."""

from dataclasses import replace

from convsel.graph.target import Target
from convsel.methods.registry import METHODS
from convsel.problem.device_facts import DeviceFacts, Dot
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.selection.constraints import NO_CONSTRAINTS, Constraints
from convsel.selection.selector import Choice

_MIN_DOT_LANES = 8


def exported_facts(facts: DeviceFacts, max_group: int | None) -> DeviceFacts:
    """Return the facts without what the C cannot build, or cannot be sure of finding.

    Hopper's wgmma needs its PTX edited after the build. An instruction that a CPU lacks would
    abort, so 8-bit layers take the form of the dot product that runs on any CPU.
    """
    has_dots = facts.kind == "cpu" and facts.vector_width >= _MIN_DOT_LANES
    return replace(
        facts,
        warpgroups=False,
        dots=(Dot("PAIRS", "PLAIN"),) if has_dots else (),
        max_group_size=min(facts.max_group_size, max_group or facts.max_group_size),
    )


class ExportTarget(Target):
    """Chooses as a session does, except that 8-bit weights stay small."""

    def facts_for(self, problem: ConvProblem) -> DeviceFacts:
        """The same for every problem, whatever instructions the present device has."""
        return self.facts

    def choice(self, problem: ConvProblem, constraints: Constraints = NO_CONSTRAINTS) -> Choice:
        """Leave out WINOGRAD for 8-bit data, where it takes eight bytes for each weight."""
        if problem.data_type.is_quantized and constraints.methods is None:
            others = frozenset(each.name for each in METHODS) - {ConvolutionMethod.WINOGRAD}
            constraints = replace(constraints, methods=others)
        return super().choice(problem, constraints)
