"""Cutting the parts that convsel runs out of a functional ATen graph.

A partition starts at a convolution or a norm with constant weights, or at an upsampling, and takes
in each importable node that reads one of its values. It ends where any other node needs one. In the
outer graph it becomes one call of the operator `convsel::partition`.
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
    STARTERS,
    VIEWS,
    aten,
    find_exact_products,
    is_importable,
    memory_order,
    tensor_of,
)
from convsel.frontends.torch.backend.boundaries import (
    Order,
    copy_in_order,
    in_memory_order,
    is_in_order,
    like_in_order,
    natural_orders,
    original_of,
    wanted_order,
)
from convsel.frontends.torch.operators.library import CONVOLUTION, define_operator
from convsel.frontends.torch.running.settings import Settings

PARTITION_RUNNER: ContextVar[Callable[[int, list[Any]], list[Any]]] = ContextVar("partition_runner")
"""Runs a partition, given its number and inputs. The weights are here, not in the outer graph."""
_STRICT_VIEWS = (aten.view.default, aten._unsafe_view.default)


@dataclass(frozen=True, eq=False)
class Partition:
    """A part of a graph, as a module that takes its inputs and then its parameters."""

    module: Any
    parameters: tuple[int, ...]
    """The position of each parameter among the inputs of the outer graph."""
    input_orders: tuple[Order, ...]
    output_orders: tuple[Order, ...]
    """The order of each tensor's axes in memory; see boundaries.py."""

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
        outputs = self.module.forward(*inputs, *parameters)
        return list(map(like_in_order, outputs, self.output_orders))


def extract_partitions(graph: Any, constants: set[Any]) -> list[Partition]:
    """Replace the importable nodes of a graph by calls of `convsel::partition`."""
    partitions: list[Partition] = []
    members: dict[Any, None] = {}
    exact_products = find_exact_products(graph)
    for node in list(graph.nodes):
        reads_member = not members.keys().isdisjoint(node.all_input_nodes)
        starts = node.target in STARTERS
        joins = (starts or reads_member) and is_importable(node, constants)
        joins = joins and node not in exact_products
        if joins and starts:
            ends = bool(members) and _device_of(node) != _device_of(next(iter(members)))
        else:
            ends = reads_member and not joins
        if ends:
            partitions.append(_replace(graph, list(members), constants, node, len(partitions)))
            members = {}
        if joins:
            members[node] = None
    return partitions


def has_other_work(graph: Any) -> bool:
    """Return whether a graph computes anything outside its partitions."""
    free = _PARTITION, operator.getitem, *VIEWS
    return any(node.op == "call_function" and node.target not in free for node in graph.nodes)


def bypass_dispatcher(graph: Any) -> None:
    """Call the partitions of a graph that is not compiled directly, which takes less time."""
    for node in graph.find_nodes(op="call_function", target=_PARTITION):
        node.target = _run_partition


def _device_of(node: Any) -> tuple[Any, str]:
    name = Settings(*node.args[3:-1]).device if node.target is CONVOLUTION else ""
    return tensor_of(node).device, name


def _replace(
    graph: Any, members: list[Any], constants: set[Any], before: Any, number: int
) -> Partition:
    """A view that is used outside stays in the outer graph, so that it remains a view.

    So does a copy that only other operators read, as Inductor fuses it into them.
    """
    inside, outer_views, outputs = set(members), list[Any](), list[Any]()
    for node in reversed(members):
        if any(user not in inside or user in outer_views for user in node.users):
            is_fused_copy = node.target is aten.clone.default and not _is_returned(node)
            (outer_views if node.target in VIEWS or is_fused_copy else outputs).insert(0, node)
    natural = natural_orders(members)
    operands = dict.fromkeys(each for node in members for each in node.all_input_nodes)
    inputs = [each for each in operands if each not in inside and each not in constants]
    with graph.inserting_before(before):
        given = [_as_input(graph, node, wanted_order(node, natural)) for node in inputs]
        orders = [_output_order(node, natural[node]) for node in outputs]
        module, parameters = _copy_out(graph, inputs, members, outputs)
        input_orders = tuple(memory_order(each.meta["val"]) for each in given)
        partition = Partition(module, parameters, input_orders, tuple(orders))
        # Inductor's cache knows a call by its arguments, so they must fix the outputs' layout.
        description = module.print_readable(print_output=False), orders
        digest = hashlib.sha256(repr(description).encode()).hexdigest()
        call = graph.call_function(_PARTITION, (given, number, digest))
        call.meta["val"] = [
            like_in_order(n.meta["val"], o) for n, o in zip(outputs, orders, strict=True)
        ]
        for index, node in enumerate(outputs):
            result, traced = graph.call_function(operator.getitem, (call, index)), node.meta["val"]
            result.meta["val"] = call.meta["val"][index]
            if orders[index] != memory_order(traced):
                result = copy_in_order(graph, result, memory_order(traced))
            node.replace_all_uses_with(result)
    for node in outer_views:
        before.prepend(node)
    for node in reversed(members):
        if node not in outer_views:
            graph.erase_node(node)
    return partition


def _as_input(graph: Any, node: Any, order: Order) -> Any:
    """What comes from the caller or from another partition is taken as it lies."""
    source = original_of(node)
    while source.target in VIEWS:
        source = source.args[0]
    is_computed = source.op != "placeholder" and not _is_result(source)
    if not is_computed or is_in_order(node.meta["val"], order):
        return original_of(node)
    return copy_in_order(graph, node, order)


def _is_result(node: Any) -> bool:
    return node.target is operator.getitem and node.args[0].target is _PARTITION


def _output_order(node: Any, natural: Order) -> Order:
    """The caller is given the order that was traced, and so is any view that it gets."""
    value = node.meta["val"]
    keeps_order = is_in_order(value, natural) or _is_returned(node)
    return memory_order(value) if keeps_order else natural


def _is_returned(node: Any) -> bool:
    return any(
        user.op == "output" or (user.target in VIEWS and _is_returned(user)) for user in node.users
    )


def _copy_out(
    graph: Any, inputs: list[Any], members: list[Any], outputs: list[Any]
) -> tuple[Any, tuple[int, ...]]:
    """Return the members and their constant nodes as a module, and its parameters' positions."""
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
    # The inputs may come in another order than they were traced with, which a view would refuse.
    for node in [each for each in subgraph.nodes if each.target in _STRICT_VIEWS]:
        node.target = aten.reshape.default
    subgraph.output([copies[each] for each in outputs])
    return torch.fx.GraphModule({}, subgraph), tuple(positions.values())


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


_PARTITION = define_operator(
    "partition(Tensor[] inputs, int number, str digest) -> Tensor[]", _run_partition, _run_partition
)
