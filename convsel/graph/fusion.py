"""Fewer operators for the same results: formulas join each other, and then their convolutions."""

import numpy as np

from convsel.graph.epilogue import absorb
from convsel.graph.formula import operands, parts, substituted
from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.elementwise import Elementwise

_MOST_OPERANDS = 8
_MOST_PARTS = 200
"""A value that is read twice is written out twice, so a formula could double at every operator."""


def fuse(graph: Graph) -> None:
    """Change a graph in place."""
    graph.prune()
    _join_formulas(graph)
    _finish_in_convolutions(graph)


def _join_formulas(graph: Graph) -> None:
    readers = graph.consumers()
    for operator in reversed(graph.operators):
        if not isinstance(operator, Elementwise):
            continue
        own = readers[operator.output]
        # Reading the bytes again costs less than reading their floats.
        if len(own) > 1 and [each.dtype.itemsize for each in operator.inputs] != [1]:
            continue
        for reader in [each for each in own if isinstance(each, Elementwise)]:
            joined = substituted(reader.formula, operator.output, operator.formula)
            if (
                reader.output.shape == operator.output.shape
                and len(operands(joined)) <= _MOST_OPERANDS
                and len(list(parts(joined))) <= _MOST_PARTS
            ):
                reader.formula, reader.nodes = (
                    joined,
                    tuple(sorted({*operator.nodes, *reader.nodes})),
                )
                own.remove(reader)
                for value in operator.inputs:
                    readers[value].add(reader)
        for value in () if own else operator.inputs:
            readers[value].remove(operator)
    graph.prune()


def _finish_in_convolutions(graph: Graph) -> None:
    readers, operators = graph.consumers(), list[Operator]()
    makers = {
        operator.output: operator
        for operator in graph.operators
        if isinstance(operator, Convolution)
    }
    for operator in graph.operators:
        own = [
            makers[value]
            for value in operator.inputs
            if value in makers
            and readers[value] == {operator}
            and value.shape == operator.output.shape
            # What follows a cast to floats may not fit in halves.
            and (value.dtype != np.float16 or operator.output.dtype == np.float16)
        ]
        if isinstance(operator, Elementwise):
            own.sort(key=operators.index)
            # Only the last may take a residual, so that is complete when it is read.
            for conv in own:
                operator.formula = absorb(conv, operator.formula, with_residual=conv is own[-1])
            if own and own[-1].residual:
                operators.remove(own[-1])
                operators.append(own[-1])
            if (
                own
                and operator.formula is own[-1].output
                and operator.formula.dtype == operator.output.dtype
            ):
                own[-1].output, own[-1].nodes = operator.output, own[-1].nodes + operator.nodes
                continue
        operators.append(operator)
    graph.operators = operators
