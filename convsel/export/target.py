"""The device as exported C may use it, which is on a machine that convsel has never seen."""

from dataclasses import replace

from convsel.graph.target import Target
from convsel.methods.registry import METHODS
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts, Dot
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.selection.constraints import NO_CONSTRAINTS, Constraints
from convsel.selection.selector import Choice

_MIN_PAIR_LANES = 8
_ARM_DOTS = ("SIGNED_BYTES", "UNSIGNED_BYTES")


def exported_facts(facts: DeviceFacts, max_group: int | None) -> DeviceFacts:
    """Return the facts within a limit, and without wgmma, whose PTX is edited after the build."""
    largest = min(facts.max_group_size, max_group or facts.max_group_size)
    return replace(facts, warpgroups=False, max_group_size=largest)


class ExportTarget(Target):
    """Chooses as a session does, but for any CPU, and so that 8-bit weights stay small."""

    def facts_for(self, data_type: DataType) -> DeviceFacts:
        """An instruction that a CPU lacks would abort, so dot products take their plain form.

        On x86 only that of pmaddwd is as fast as the instruction.
        """
        if self.facts.kind == "cpu" and self.facts.vector_width >= _MIN_PAIR_LANES:
            kinds = ["PAIRS"]
        else:
            kinds = [dot.kind for dot in super().facts_for(data_type).dots if dot.kind in _ARM_DOTS]
        return replace(self.facts, dots=tuple(Dot(kind, "PLAIN") for kind in kinds))

    def choice(self, problem: ConvProblem, constraints: Constraints = NO_CONSTRAINTS) -> Choice:
        """Leave out WINOGRAD for 8-bit data, where it takes eight bytes for each weight."""
        if problem.data_type.is_quantized and constraints.methods is None:
            others = frozenset(each.name for each in METHODS) - {ConvolutionMethod.WINOGRAD}
            constraints = replace(constraints, methods=others)
        return super().choice(problem, constraints)
