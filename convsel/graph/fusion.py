"""Operator fusion: elementwise operators join each other, and then the convolutions before them."""

from convsel.graph.byte_concatenation import concatenate_bytes
from convsel.graph.concatenation import simplify_concatenations
from convsel.graph.epilogue import absorb_epilogue
from convsel.graph.formula import fits_one_kernel, operands, parts, substituted
from convsel.graph.graph import Graph
from convsel.graph.input_scaling import fold_input_scaling
from convsel.graph.integer_epilogue import absorb_rescaling
from convsel.graph.norm_formulas import join_norm_formulas
from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.integer_convolution import IntegerConvolution
from convsel.graph.pool_hoisting import hoist_average_pools
from convsel.graph.shuffles import absorb_shuffles
from convsel.graph.values import Value

_STEP_FUNCTIONS = frozenset(
    ("floor", "ceil", "rint", "trunc", "wrap", "less", "less_or_equal", "equal", "unequal")
)
"""Functions whose result can jump when the last bit of an argument changes."""


def fuse(graph: Graph) -> None:
    """Replace a graph's operators with fewer that give the same results."""
    graph.prune()
    concatenate_bytes(graph)
    _join_formulas(graph)
    absorb_shuffles(graph)
    simplify_concatenations(graph)
    _fuse_epilogues(graph)
    join_norm_formulas(graph)
    sensitive = _rounding_sensitive(graph)
    fold_input_scaling(graph, sensitive)
    hoist_average_pools(graph, sensitive)


def _join_formulas(graph: Graph) -> None:
    """Write each elementwise operator's formula into those that read its result."""
    consumers = graph.consumers()
    for producer in reversed(graph.operators):
        if not isinstance(producer, Elementwise):
            continue
        readers = consumers[producer.output]
        # Only dequantizing is worth repeating for each reader, as bytes load faster than floats.
        if len(readers) > 1 and [each.dtype.itemsize for each in producer.inputs] != [1]:
            continue
        for reader in [each for each in readers if isinstance(each, Elementwise)]:
            joined = substituted(reader.formula, producer.output, producer.formula)
            if reader.output.shape == producer.output.shape and fits_one_kernel(joined):
                reader.formula = joined
                reader.nodes = tuple(sorted({*producer.nodes, *reader.nodes}))
                readers.remove(reader)
                for value in producer.inputs:
                    consumers[value].add(reader)
        for value in () if readers else producer.inputs:
            consumers[value].remove(producer)
    graph.prune()


def _fuse_epilogues(graph: Graph) -> None:
    """Move the start of each formula into the convolutions whose results only it reads."""
    consumers, sensitive, fused = graph.consumers(), _rounding_sensitive(graph), list[Operator]()
    producers = {each.output: each for each in graph.operators if isinstance(each, Convolution)}
    for operator in graph.operators:
        convolutions = [
            producers[value]
            for value in operator.inputs
            if isinstance(operator, Elementwise)
            and value in producers
            and consumers[value] == {operator}
            and value.shape == operator.output.shape
            # What follows a cast to a wider type may not fit the convolution's 16 bits.
            and (value.dtype.itemsize != 2 or operator.output.dtype == value.dtype)
        ]
        if isinstance(operator, Elementwise) and convolutions:
            convolutions.sort(key=fused.index)
            last = convolutions[-1]
            for each in convolutions:
                # Only the last may take a residual, which must be complete when it is read.
                count = len(each.inputs)
                given = operator.formula, each is last, each.output not in sensitive
                if isinstance(each, IntegerConvolution):
                    operator.formula = absorb_rescaling(each, *given)
                else:
                    operator.formula = absorb_epilogue(each, *given)
                if len(each.inputs) > count:  # it must follow what computes its new input
                    fused.remove(each)
                    fused.append(each)
            if operator.formula is last.output and last.output.dtype == operator.output.dtype:
                last.output, last.nodes = operator.output, last.nodes + operator.nodes
                continue
        fused.append(operator)
    graph.operators = fused


def _rounding_sensitive(graph: Graph) -> set[Value]:
    """Return the values that reach a step function without passing through a convolution.

    With whole numbers, `floor(conv(x) / 3)` is exact. It is not once the weights are divided by 3.
    """
    sensitive = set[Value]()
    for operator in reversed(graph.operators):
        if operator.output in sensitive and not isinstance(operator, Convolution):
            sensitive.update(operator.inputs)
        elif isinstance(operator, Elementwise):
            for part in parts(operator.formula):
                if isinstance(part, tuple) and part[0] in _STEP_FUNCTIONS:
                    sensitive.update(operands(part))
    return sensitive
