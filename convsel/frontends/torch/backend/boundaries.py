"""The memory order of the tensors that pass between a partition and the graph around it.

Inductor writes a result in any order for nothing, and reads any, as it fuses a copy into the kernel
next to it. So each tensor crosses in the order that the partition has it in, and a copy in the
outer graph gives it the order that it was traced with.
"""

import math
from collections.abc import Mapping
from typing import Any

from convsel.frontends.torch.backend.aten import RESHAPES, STARTERS, aten, memory_order, tensor_of
from convsel.frontends.torch.private_api import example_size

Order = tuple[int, ...]


def dense_strides(shape: Any, order: Order) -> tuple[int, ...]:
    """Return the strides of a dense tensor whose axes lie in memory in `order`."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def in_memory_order(tensor: Any, order: Order) -> Any:
    """Return a tensor if it is dense in `order`, and otherwise a copy that is."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return tensor.new_empty_strided(tensor.shape, dense_strides(tensor.shape, order)).copy_(tensor)


def is_in_order(value: Any, order: Order) -> bool:
    """Return whether a traced tensor is dense in `order`, for the example's sizes."""
    shape = _example_shape(value)
    strides = zip(shape, value.stride(), dense_strides(shape, order), strict=True)
    return all(size == 1 or example_size(found) == wanted for size, found, wanted in strides)


def natural_orders(members: list[Any]) -> dict[Any, Order]:
    """Return the order that each member's result has if nothing in the partition is transposed."""
    orders: dict[Any, Order] = {}
    for node in members:
        value = tensor_of(node)
        sources = [
            each
            for each in node.all_input_nodes
            if each in orders and len(orders[each]) == value.dim()
        ]
        if node.target in STARTERS or node.target in RESHAPES or not sources:
            orders[node] = memory_order(value)
        elif node.target is aten.permute.default:
            axes = [axis % value.dim() for axis in node.args[1]]
            orders[node] = tuple(map(axes.index, orders[node.args[0]]))
        else:
            largest = max(sources, key=lambda each: math.prod(_example_shape(tensor_of(each))))
            orders[node] = orders[largest]
    return orders


def wanted_order(node: Any, orders: Mapping[Any, Order]) -> Order:
    """Return the order in which the first member that reads an input would have it."""
    value, reader = node.meta["val"], next(each for each in orders if each in node.users)
    return orders[reader] if len(orders[reader]) == value.dim() else memory_order(value)


def copy_in_order(graph: Any, node: Any, order: Order) -> Any:
    """Add a copy of a node's value that is dense in `order`, and return its node."""
    copy = graph.call_function(_in_order, (node, order))
    copy.meta["val"] = like_in_order(node.meta["val"], order)
    return copy


def original_of(node: Any) -> Any:
    """Return the node that `copy_in_order` has copied, or the node itself if it is no such copy."""
    return node.args[0] if node.target is _in_order else node


def like_in_order(value: Any, order: Order) -> Any:
    """Return a traced tensor like another, but dense in `order`."""
    return value.new_empty_strided(value.shape, dense_strides(value.shape, order))


def _in_order(tensor: Any, order: Order) -> Any:
    inverse = [order.index(axis) for axis in range(len(order))]
    return tensor.permute(order).contiguous().permute(inverse)


def _example_shape(value: Any) -> list[int]:
    return [example_size(size) or 0 for size in value.shape]
