"""`Graph`: steps in an order that they can run in."""

from collections import defaultdict
from dataclasses import dataclass

from convsel.graph.steps.step import Step
from convsel.graph.values import Value


@dataclass
class Graph:
    """Inputs and outputs are C arrays."""

    inputs: dict[str, Value]
    steps: list[Step]
    outputs: dict[str, Value]

    def prune(self) -> None:
        """Drop the steps and inputs that no output depends on."""
        needed, kept = set(self.outputs.values()), []
        for step in reversed(self.steps):
            if step.output in needed:
                needed.update(step.inputs)
                kept.append(step)
        self.steps = kept[::-1]
        self.inputs = {name: value for name, value in self.inputs.items() if value in needed}

    def readers(self) -> dict[Value, set[Step | None]]:
        """The steps that read each value. None stands for the caller."""
        found = defaultdict[Value, set[Step | None]](set)
        for step in self.steps:
            for value in step.inputs:
                found[value].add(step)
        for value in self.outputs.values():
            found[value].add(None)
        return found
