"""Cutting the parts that convsel runs out of a functional ATen graph.

A partition starts at a convolution with constant weights, and takes in each importable node that
reads one of its values. It ends where any other node needs one. In the outer graph it becomes one
call of the operator `convsel::partition`.
"""

import hashlib
import operator
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from convsel.errors import StateError
from convsel.frontends.torch.backend.aten import (
    VIEWS,
    aten,
    find_exact_products,
    is_importable,
    memory_order,
)
from convsel.frontends.torch.operators.library import CONVOLUTION, LIBRARY
from convsel.frontends.torch.running.settings import Settings

PARTITION_RUNNER: ContextVar[Callable[[int, list[Any]], list[Any]]] = ContextVar("partition_runner")
"""Runs a partition, given its number and inputs. The weights are here, not in the outer graph."""


@dataclass(frozen=True, eq=False)
class Partition:
    """A part of a graph, as a module that takes its inputs and then its parameters."""

    module: Any
    parameters: tuple[int, ...]
    """The position of each parameter among the inputs of the outer graph."""
    input_orders: tuple[tuple[int, ...], ...]
    output_orders: tuple[tuple[int, ...], ...]
    """The memory order that each output was traced with, on which later views rely."""

    @property
    def convolutions(self) -> list[Any]:
        """The nodes of its convolutions."""
        return list(self.module.graph.find_nodes(op="call_function", target=CONVOLUTION))

    def sources(self, node: Any) -> list[int]:
        """Return the indices of the parameters that a constant node is computed from."""
        placeholders = self.module.graph.find_nodes(op="placeholder")[len(self.input_orders) :]
        ancestors = _with_ancestors([node])
        return [index for index, each in enumerate(placeholders) if each in ancestors]

    def run_unfused(self, inputs: list[Any], parameters: list[Any]) -> list[Any]:
        """Run the nodes one by one, as PyTorch operators that read the parameters as they are."""
        outputs = self.module.forward(*inputs, *parameters)
        return list(map(in_memory_order, outputs, self.output_orders))

    def run_fake(self, inputs: list[Any]) -> list[Any]:
        """Give the outputs' sizes and strides to a compiler that is tracing with fake tensors."""
        traced = (each.meta["val"] for each in self.module.graph.find_nodes(op="placeholder"))
        parameters = [
            torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device=each.device)
            for each in list(traced)[len(inputs) :]
        ]
        outputs = zip(self.module.forward(*inputs, *parameters), self.output_orders, strict=True)
        return [y.new_empty_strided(y.shape, dense_strides(y.shape, order)) for y, order in outputs]


def dense_strides(shape: Any, order: tuple[int, ...]) -> tuple[int, ...]:
    """Return the strides of a dense tensor whose axes lie in memory in `order`."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def in_memory_order(tensor: Any, order: tuple[int, ...]) -> Any:
    """Return a tensor if it is dense in `order`, and otherwise a copy that is."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return tensor.new_empty_strided(tensor.shape, dense_strides(tensor.shape, order)).copy_(tensor)


def extract_partitions(graph: Any, constants: set[Any]) -> list[Partition]:
    """Replace the importable nodes of a graph by calls of `convsel::partition`."""
    partitions: list[Partition] = []
    members: dict[Any, None] = {}
    exact_products = find_exact_products(graph)
    for node in list(graph.nodes):
        reads_member = not members.keys().isdisjoint(node.all_input_nodes)
        is_convolution = node.target is CONVOLUTION
        joins = (is_convolution or reads_member) and is_importable(node, constants)
        joins = joins and node not in exact_products
        if joins and is_convolution:
            ends = bool(members) and _device_of(node) != _device_of(next(iter(members)))
        else:
            ends = reads_member and not joins
        if ends:
            partitions.append(_replace(graph, list(members), constants, node, len(partitions)))
            members = {}
        if joins:
            members[node] = None
    return partitions


def _device_of(convolution: Any) -> tuple[Any, str]:
    return convolution.meta["val"].device, Settings(*convolution.args[3:-1]).device


def _replace(
    graph: Any, members: list[Any], constants: set[Any], before: Any, number: int
) -> Partition:
    """A view that is used outside stays in the outer graph, so that it remains a view."""
    inside, outer_views, outputs = set(members), list[Any](), list[Any]()
    for node in reversed(members):
        if any(user not in inside or user in outer_views for user in node.users):
            (outer_views if node.target in VIEWS else outputs).insert(0, node)
    operands = dict.fromkeys(each for node in members for each in node.all_input_nodes)
    inputs = [each for each in operands if each not in inside and each not in constants]
    partition = _copy_out(graph, inputs, members, outputs)
    # Inductor's cache knows a call by its arguments, so they must determine the outputs' layout.
    description = partition.module.print_readable(print_output=False), partition.output_orders
    digest = hashlib.sha256(repr(description).encode()).hexdigest()
    with graph.inserting_before(before):
        call = graph.call_function(_PARTITION, (inputs, number, digest))
        call.meta["val"] = [each.meta["val"] for each in outputs]
        for index, node in enumerate(outputs):
            result = graph.call_function(operator.getitem, (call, index))
            result.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(result)
    for node in outer_views:
        before.prepend(node)
    for node in reversed(members):
        if node not in outer_views:
            graph.erase_node(node)
    return partition


def _copy_out(graph: Any, inputs: list[Any], members: list[Any], outputs: list[Any]) -> Partition:
    """Copy the members, and the constant nodes that they read, into a graph of their own."""
    needed = _with_ancestors(members, stop_at=set(inputs))
    positions = {
        node: position
        for position, node in enumerate(graph.find_nodes(op="placeholder"))
        if node in needed
    }
    subgraph, copies = torch.fx.Graph(), {}
    for node in (*inputs, *positions):
        copies[node] = subgraph.placeholder(node.name)
    for node in graph.nodes:
        if node in needed and node not in copies:
            copies[node] = subgraph.node_copy(node, copies.__getitem__)
    for node, copy in copies.items():
        copy.meta = {"val": node.meta["val"]}
    # A CUDA graph may be the first to run these nodes, and cuDNN cannot be started in a capture.
    for node in subgraph.find_nodes(op="call_function", target=aten.cudnn_batch_norm.default):
        if all(user.args[1] == 0 for user in node.users):
            node.target = aten.native_batch_norm.default
    subgraph.output([copies[each] for each in outputs])
    return Partition(
        torch.fx.GraphModule({}, subgraph),
        tuple(positions.values()),
        tuple(memory_order(each.meta["val"]) for each in inputs),
        tuple(memory_order(each.meta["val"]) for each in outputs),
    )


def _with_ancestors(nodes: Iterable[Any], stop_at: Iterable[Any] = ()) -> set[Any]:
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found and node not in stop_at:
            found.add(node)
            waiting += node.all_input_nodes
    return found


def _run_partition(inputs: list[Any], number: int, digest: str) -> list[Any]:
    if (runner := PARTITION_RUNNER.get(None)) is None:
        raise StateError("convsel::partition runs only within the graph that it was compiled for")
    return runner(number, inputs)


LIBRARY.define("partition(Tensor[] inputs, int number, str digest) -> Tensor[]")
for _dispatch_key in ("CPU", "CUDA"):
    LIBRARY.impl("partition", _run_partition, _dispatch_key)
torch.library.register_fake("convsel::partition", _run_partition, lib=LIBRARY)
_PARTITION = torch.ops.convsel.partition.default
