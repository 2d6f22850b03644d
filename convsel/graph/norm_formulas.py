"""Joining a norm with the elementwise operators around it, so that those need no pass of their own.

A term for each image and channel before a norm, such as a diffusion model's embedding of the time,
only moves the means. An activation after it goes into its last pass. Any other formula after it
takes that pass over, and reads the norm's table of statistics.
"""

from collections.abc import Callable

from convsel.graph.activations import clip, hard_swish, swish
from convsel.graph.builder import FLOAT, GraphBuilder, Span
from convsel.graph.epilogue import match_activation
from convsel.graph.formula import Formula, fits_one_kernel, substituted
from convsel.graph.graph import Graph
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.normalization import Normalization
from convsel.graph.values import Value
from convsel.methods.common.norms import STATISTICS
from convsel.problem.enums import ActivationFunction

_ACTIVATIONS: dict[str, Callable[[Formula, float, float], Formula]] = {
    "IDENTITY": lambda z, a, b: z,
    "RELU": lambda z, a, b: ("larger", z, 0.0),
    "LU_BOUNDED_RELU": lambda z, a, b: clip(z, b, a),
    "LEAKY_RELU": lambda z, a, b: ("leaky_relu", z, a),
    "HARD_SWISH": lambda z, a, b: hard_swish(z),
    "SWISH": lambda z, a, b: swish(z),
}
"""The formula of each activation that the norm's kernels have."""
_MEAN, _SCALE, _BIAS = 0, 2, 3
"""Rows of the table; see cl_kernels/normalization/statistics.h."""


def join_norm_formulas(graph: Graph) -> None:
    """Change each norm, and the elementwise operators that only it feeds or only it reads."""
    norms = [each for each in graph.operators if isinstance(each, Normalization)]
    producers, consumers = {each.output: each for each in graph.operators}, graph.consumers()
    for norm in norms:
        if isinstance(writer := producers.get(norm.src), Elementwise) and consumers[norm.src] == {
            norm
        }:
            _take_shift(graph, norm, writer)
    consumers = graph.consumers()
    for norm in norms:
        reader, *others = consumers[norm.output]
        if others or not isinstance(reader, Elementwise):
            continue
        if reader.output.shape == norm.output.shape and not _take_activation(graph, norm, reader):
            _apply_in_formula(graph, norm, reader)


def _take_shift(graph: Graph, norm: Normalization, writer: Elementwise) -> None:
    if norm.across_batch or norm.residual is norm.src:
        return
    match writer.formula:
        case "add", Value() as a, Value() as b:
            x, shift = (a, b) if a.shape == norm.src.shape else (b, a)
            is_by_channel = shift.shape == (*norm.src.shape[:2], *[1] * (x.rank - 2))
            if is_by_channel and x.shape == norm.src.shape and a.dtype == b.dtype == norm.src.dtype:
                norm.src, norm.shift, norm.nodes = x, shift, writer.nodes + norm.nodes
                graph.operators.remove(writer)


def _take_activation(graph: Graph, norm: Normalization, reader: Elementwise) -> bool:
    """Return whether the reader is an activation alone, which the norm has now taken."""
    found = match_activation(reader.formula, norm.output)
    if not found or norm.norm.activation != "IDENTITY" or reader.output.dtype != norm.output.dtype:
        return False
    has_slope = found.function is ActivationFunction.SWISH and found.a != 1
    if has_slope or (name := str(found.function)) not in _ACTIVATIONS:
        return False
    norm.norm = norm.norm._replace(activation=name, a=found.a, b=found.b)
    norm.output, norm.nodes = reader.output, norm.nodes + reader.nodes
    graph.operators.remove(reader)
    return True


def _apply_in_formula(graph: Graph, norm: Normalization, reader: Elementwise) -> None:
    # With channels last, a value of this shape is the table of [images][STATISTICS][channels].
    shape = norm.images, norm.src.shape[1], STATISTICS, *[1] * (norm.src.rank - 3)
    table, builder = Value(shape, FLOAT), GraphBuilder()
    mean, scale, bias = (builder.slice(table, {2: Span(row, 1)}) for row in (_MEAN, _SCALE, _BIAS))
    z: Formula = "add", ("multiply", ("subtract", norm.src, mean), scale), bias
    z = ("add", z, norm.residual) if norm.residual else z
    y = _ACTIVATIONS[norm.norm.activation](z, float(norm.norm.a), float(norm.norm.b))
    if not fits_one_kernel(formula := substituted(reader.formula, norm.output, y)):
        return
    reader.formula, norm.output, norm.residual, norm.is_applied = formula, table, None, False
    for each in builder.operators:
        each.nodes = norm.nodes
    at = graph.operators.index(norm) + 1
    graph.operators[at:at] = builder.operators
