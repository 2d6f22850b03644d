"""Folding a scale and a shift of a 1x1 convolution's input into its weights and its bias."""

from collections.abc import Container

import numpy as np

from convsel.graph.graph import Graph
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.prologue import Prologue, match_prologue
from convsel.graph.values import Value
from convsel.graph.weight_folding import can_fold


def fold_input_scaling(graph: Graph, sensitive: Container[Value]) -> None:
    """Fold `x * scale + shift` wherever it is constant, with one scale for all the channels.

    Afterwards the rounding errors follow the size of x, which the shift may nearly cancel. So x
    must be the result of a convolution, which has errors of that size already. Convolutions whose
    outputs are `sensitive` to rounding are left alone.
    """
    consumers = graph.consumers()
    convolved = {each.output for each in graph.operators if isinstance(each, Convolution)}
    formulas = {each.output: each for each in graph.operators if isinstance(each, Elementwise)}
    for conv in graph.operators:
        if type(conv) is not Convolution or not _is_dense_pointwise(conv):
            continue
        before = formulas.get(conv.src)
        if not before or consumers[conv.src] != {conv} or conv.residual is conv.src:
            continue
        if conv.output in sensitive or not (found := match_prologue(before)):
            continue
        x, prologue = found
        if x in convolved and x.dtype == conv.src.dtype and _fold(conv, prologue):
            conv.src, conv.nodes = x, conv.nodes + before.nodes
    graph.prune()


def _is_dense_pointwise(conv: Convolution) -> bool:
    is_plain = conv.matrix_axis is None and conv.weights.data is not None
    return is_plain and conv.problem.groups == 1 and conv.is_pointwise


@np.errstate(all="ignore")
def _fold(conv: Convolution, prologue: Prologue) -> bool:
    """A centre stays outside: it is subtracted exactly, and may be far larger than what is left."""
    is_constant = all(each.data is not None for each in prologue.terms if each)
    if prologue.centre or prologue.activation.function or not is_constant:
        return False
    scale = np.unique(np.asarray(prologue.scale.data if prologue.scale else 1, float))
    if len(scale) > 1:
        return False
    scales = conv.scales
    bias = np.zeros(len(scales)) if conv.bias is None else conv.bias
    if prologue.shift:
        shift = np.asarray(prologue.shift.data, float).ravel()
        bias = bias + scales * (conv.weights_by_filter().astype(float) @ shift)
    if not can_fold(conv, scales * scale, bias):
        return False
    conv.filter_scales, conv.bias = scales * scale, bias
    return True
