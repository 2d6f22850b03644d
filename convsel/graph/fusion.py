"""Fewer steps for the same results: formulas join each other, and then their convolutions."""

import numpy as np

from convsel.graph.epilogue import absorb
from convsel.graph.formula import operands, parts, substituted
from convsel.graph.graph import Graph
from convsel.graph.steps.convolution import Convolution
from convsel.graph.steps.elementwise import Map
from convsel.graph.steps.step import Step

_MOST_OPERANDS = 8
_MOST_PARTS = 200
"""A value that is read twice is written out twice, so a formula could double at every step."""


def fuse(graph: Graph) -> None:
    """Change a graph in place."""
    graph.prune()
    _join_formulas(graph)
    _finish_in_convolutions(graph)


def _join_formulas(graph: Graph) -> None:
    readers = graph.readers()
    for step in reversed(graph.steps):
        if not isinstance(step, Map):
            continue
        own = readers[step.output]
        # Reading the bytes again costs less than reading their floats.
        if len(own) > 1 and [each.dtype.itemsize for each in step.inputs] != [1]:
            continue
        for reader in [each for each in own if isinstance(each, Map)]:
            joined = substituted(reader.formula, step.output, step.formula)
            if (
                reader.output.shape == step.output.shape
                and len(operands(joined)) <= _MOST_OPERANDS
                and len(list(parts(joined))) <= _MOST_PARTS
            ):
                reader.formula, reader.nodes = joined, tuple(sorted({*step.nodes, *reader.nodes}))
                own.remove(reader)
                for value in step.inputs:
                    readers[value].add(reader)
        for value in () if own else step.inputs:
            readers[value].remove(step)
    graph.prune()


def _finish_in_convolutions(graph: Graph) -> None:
    readers, steps = graph.readers(), list[Step]()
    makers = {step.output: step for step in graph.steps if isinstance(step, Convolution)}
    for step in graph.steps:
        own = [
            makers[value]
            for value in step.inputs
            if value in makers
            and readers[value] == {step}
            and value.shape == step.output.shape
            # What follows a cast to floats may not fit in halves.
            and (value.dtype != np.float16 or step.output.dtype == np.float16)
        ]
        if isinstance(step, Map):
            own.sort(key=steps.index)
            # Only the last may take a residual, so that is complete when it is read.
            for conv in own:
                step.formula = absorb(conv, step.formula, with_residual=conv is own[-1])
            if own and own[-1].residual:
                steps.remove(own[-1])
                steps.append(own[-1])
            if own and step.formula is own[-1].output and step.formula.dtype == step.output.dtype:
                own[-1].output, own[-1].nodes = step.output, own[-1].nodes + step.nodes
                continue
        steps.append(step)
    graph.steps = steps
