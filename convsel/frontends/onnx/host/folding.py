"""Constant folding: computing ahead, on ONNX Runtime, what does not depend on the inputs."""

import re
from collections.abc import Mapping

import numpy as np

from convsel.frontends.onnx.host.pieces import Piece
from convsel.frontends.onnx.model.structure import Model, Node, external_reads, live_nodes
from convsel.graph.values import Value

_NOT_FOLDABLE = re.compile("Random|Bernoulli|Multinomial|Dropout|Sampling|Sequence|Optional|Map")
"""Operators whose results are random, or are not tensors."""


def is_foldable(node: Node) -> bool:
    """Whether a node whose inputs are constant gives constant tensors."""
    return not (node.subgraphs or _NOT_FOLDABLE.search(node.op_type))


def fold_constants(model: Model) -> tuple[list[Node], Mapping[str, Value]]:
    """Return the nodes that are left to run, and the constants that they or the caller read.

    One call of ONNX Runtime computes all that is constant at every size. DequantizeLinear is left,
    so that a convolution can multiply by its 8-bit weights.
    """
    constant_names, folded, left = set(model.constants), [], []
    for node in live_nodes(model.nodes, model.output_names):
        is_constant = constant_names.issuperset(node.reads) and is_foldable(node)
        if is_constant and node.op_type != "DequantizeLinear":
            folded.append(node)
            constant_names.update(node.results)
        else:
            left.append(node)
    needed = constant_names.intersection([*external_reads(left), *model.output_names])
    constants = {name: model.constants[name] for name in needed if name in model.constants}
    if folded:
        piece = Piece(tuple(folded), tuple(sorted(needed - constants.keys())), {}, {}, threads=1)
        feed = {name: np.asarray(model.constants[name].data) for name in piece.inputs}
        constants |= {name: Value.constant(array) for name, array in piece.run(feed).items()}
    return left, constants
