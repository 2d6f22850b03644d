"""Restating the views of a functional ATen graph in the few forms that partitions take in."""

import operator
from itertools import accumulate
from typing import Any

import torch

from convsel.frontends.torch.backend.aten import aten
from convsel.frontends.torch.private_api import example_size, is_known


def simplify_views(graph: Any) -> None:
    """Change a graph so that fewer views have several results, strides or sizes for arguments."""
    for node in list(graph.nodes):
        if node.target in (aten.split.Tensor, aten.split_with_sizes.default):
            _slice_instead(graph, node)
        elif node.target is aten.transpose.int and (rank := node.meta["val"].dim()):
            (x, first, second), axes = node.args, list(range(rank))
            axes[first], axes[second] = axes[second], axes[first]
            _replace(graph, node, aten.permute.default, x, axes)
        elif node.target is aten.as_strided.default and _changes_nothing(node):
            _replace(graph, node, aten.alias.default, node.args[0])
        elif node.target in (aten.view.default, aten._unsafe_view.default):
            shape = node.meta["val"].shape
            sizes = [size if type(size) is int else -1 for size in shape]
            if sizes.count(-1) <= 1 and all(map(example_size, shape)):
                node.update_arg(1, sizes)
    graph.eliminate_dead_code()


def _slice_instead(graph: Any, split: Any) -> None:
    axis = split.args[2] if len(split.args) > 2 else 0
    sizes = [each.shape[axis] for each in split.meta["val"]]
    if all(type(size) is int for size in sizes):
        bounds = list(accumulate(sizes, initial=0))
        for part in [each for each in split.users if each.target is operator.getitem]:
            start, end = bounds[part.args[1] :][:2]
            _replace(graph, part, aten.slice.Tensor, split.args[0], axis, start, end)


def _changes_nothing(node: Any) -> bool:
    """Adaptive pooling to one pixel sets the strides of its axes of size 1, which a caller sees."""
    x, y = node.args[0].meta["val"], node.meta["val"]
    if x.dim() != y.dim() or any(user.op == "output" for user in node.users):
        return False
    axes = zip(x.shape, y.shape, x.stride(), y.stride(), strict=True)
    return is_known(x.storage_offset() == y.storage_offset()) and all(
        is_known(old == new) and (is_known(old == 1) or is_known(before == after))
        for old, new, before, after in axes
    )


def _replace(graph: torch.fx.Graph, node: Any, target: Any, *arguments: Any) -> None:
    with graph.inserting_before(node):
        node.replace_all_uses_with(graph.call_function(target, arguments), propagate_meta=True)
