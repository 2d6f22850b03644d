"""`Graph`: operators in an order that they can run in."""

from collections import defaultdict
from dataclasses import dataclass

from convsel.graph.operators.base import Operator
from convsel.graph.values import Value


@dataclass
class Graph:
    """The inputs and outputs are dense and in C order. Any layout may be chosen in between."""

    inputs: dict[str, Value]
    operators: list[Operator]
    outputs: dict[str, Value]

    def prune(self) -> None:
        """Drop the operators and inputs that no output depends on."""
        needed, kept = set(self.outputs.values()), []
        for operator in reversed(self.operators):
            if not needed.isdisjoint((operator.output, *operator.side_outputs)):
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]
        self.inputs = {name: value for name, value in self.inputs.items() if value in needed}

    def consumers(self) -> dict[Value, set[Operator | None]]:
        """Return the operators that read each value. None stands for the caller."""
        found = defaultdict[Value, set[Operator | None]](set)
        for operator in self.operators:
            for value in operator.inputs:
                found[value].add(operator)
        for value in self.outputs.values():
            found[value].add(None)
        return found
