"""Dividing a model's nodes between the device and the host.

A model runs as a series of stages. A stage has a graph for the device, then the nodes that ONNX
Runtime computes, and leaves to the next stage whatever needs their results on the device. Each
node is put in the earliest stage that can have it, which gives the fewest calls of ONNX Runtime.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import helper

from convsel.errors import ArgumentError
from convsel.frontends.onnx.host.convolution import runs_as_layer
from convsel.frontends.onnx.host.folding import is_foldable
from convsel.frontends.onnx.host.pieces import Host
from convsel.frontends.onnx.host.shape_inference import Inferred, infer_results
from convsel.frontends.onnx.model.structure import Node, external_reads, live_nodes
from convsel.frontends.onnx.placement import NO_KERNEL
from convsel.frontends.onnx.rules import MOVING_OPERATORS, RULES, apply_rule
from convsel.frontends.onnx.rules.builder import Builder, ContentsNeeded, EmptyTensor, NoKernel
from convsel.frontends.onnx.shape_tensors import ShapeTensor, evaluate, nominal_value, shape_result
from convsel.graph.fusion import fuse
from convsel.graph.graph import Graph
from convsel.graph.values import Array, Value

OPAQUE = np.dtype(object)
"""The dtype of a `Value` that stands for a sequence, an optional value or strings."""

FEEDS_HOST = "it lies between two nodes that are on the host"
_SHAPE_OPERATORS = ("Shape", "Size")
_RULE_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError)
"""What a rule may raise for a node whose operands or attributes are wrong."""


@dataclass
class LoweredStage:
    """One stage, not yet compiled."""

    graph: Graph
    host: dict[Node, str] = field(default_factory=dict)
    """The nodes that run on the host after the graph, in order, each with the reason."""
    layers: set[Node] = field(default_factory=set)
    """Those of them that are convolutions in a type that ONNX Runtime lacks."""
    later: list[Node] = field(default_factory=list)
    constants: dict[str, Value] = field(default_factory=dict)
    """The constants and shape tensors that the host, a later stage or the caller needs."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Results that are the stage's inputs under another name."""
    assumed: frozenset[str] = frozenset()
    """Inputs whose contents were built in, such as the shape that a Reshape is given."""
    kept: frozenset[str] = frozenset()
    """The names that a later stage or the caller reads."""
    inferred: dict[str, Value | None] = field(default_factory=dict)
    """What inference expects of the host's results. It is used only to plan ahead of a run."""
    consumers: dict[int, int] = field(default_factory=dict)
    """For each node on the device, by number: a node that reads it, or else itself."""
    inlined: list[Node] = field(default_factory=list)
    """The nodes of the branches that If nodes with a constant condition take."""


def lower_stage(
    nodes: Sequence[Node],
    outputs: Sequence[str],
    values: Mapping[str, Value],
    contents: Mapping[str, Array],
    host: Host,
    for_host: Mapping[Node, str],
    plans_ahead: bool = True,
) -> LoweredStage:
    """Return the first stage of some nodes, which are to compute `outputs`.

    `values` are the constants and the inputs, and `contents` has the inputs that exist by now.
    `for_host` has the nodes that must run on the host, with the reasons. Their results' shapes are
    inferred only if the session `plans_ahead`.
    Raises `ContentsNeeded` if an input that does not exist yet decides a shape.
    """
    lowering = _Lowering(values, contents, host, for_host, plans_ahead)
    for node in nodes:
        lowering.visit(node)
    return lowering.finish(outputs)


class _Lowering:
    def __init__(
        self,
        values: Mapping[str, Value],
        contents: Mapping[str, Array],
        host: Host,
        for_host: Mapping[Node, str],
        plans_ahead: bool,
    ) -> None:
        self._host, self._for_host, self._plans_ahead = host, for_host, plans_ahead
        self._stage = LoweredStage(Graph({}, [], {}))
        self._inputs = {value: name for name, value in values.items() if not _is_static(value)}
        self._builder = Builder({value: contents.get(name) for value, name in self._inputs.items()})
        self._known = dict(values)
        """The constants, the inputs, and what the device computes."""
        self._producers: dict[str, int] = {}
        self._unfolded: dict[str, Node] = {}
        """Constants that are computed together, as soon as one of them is needed."""
        self._remaining: list[Node] = []
        """The nodes that are neither folded nor on the device in this stage."""
        self._host_results: dict[str, Inferred] = {}
        """The results of those nodes that the host can compute in this stage."""
        self._reasons: dict[Node, str] = {}
        """The nodes that the host must compute. It does the others only if one of these asks."""
        self._from_shapes: set[str] = set()
        """Host results that depend only on shapes, and so are constants in the next stage."""

    def visit(self, node: Node) -> None:
        """Place the next node."""
        is_free = node not in self._for_host
        if is_free and self._is_constant(node):
            self._unfolded |= dict.fromkeys(node.results, node)
            return
        if not self._unfolded.keys().isdisjoint(node.reads):
            self._fold()
        if is_free and self._is_shape_arithmetic(node):
            operands = {name: self._known[name] for name in node.reads}
            self._known |= evaluate(node, operands, self._host)
            return
        if is_free and node.operator == "If" and self._inline_branch(node):
            return
        missing = [name for name in node.reads if name not in self._known]
        if not all(name in self._host_results for name in missing):
            self._remaining.append(node)
        elif not is_free:
            self._offer_to_host(node, self._for_host[node])
        elif missing:
            self._place_after_host(node)
        else:
            self._lower(node)

    def _is_constant(self, node: Node) -> bool:
        """DequantizeLinear is left to its rule, which keeps the 8-bit form of the weights."""
        return (
            all(name in self._unfolded or self._has_data(name) for name in node.reads)
            and is_foldable(node)
            and node.op_type not in ("DequantizeLinear", "Identity")
        )

    def _is_shape_arithmetic(self, node: Node) -> bool:
        """Whether a node computes from constants and shape tensors, of which it reads some."""
        return (
            all(map(self._is_static, node.reads))
            and not all(map(self._has_data, node.reads))
            and is_foldable(node)
            and node.operator not in _SHAPE_OPERATORS
        )

    def _is_static(self, name: str) -> bool:
        return name in self._known and _is_static(self._known[name])

    def _has_data(self, name: str) -> bool:
        return name in self._known and self._known[name].data is not None

    def _fold(self) -> None:
        nodes, self._unfolded = list(dict.fromkeys(self._unfolded.values())), {}
        if nodes:
            feed = {name: np.asarray(self._known[name].data) for name in external_reads(nodes)}
            results = self._host.evaluate(nodes, feed)
            self._known |= {name: Value.constant(array) for name, array in results.items()}

    def _inline_branch(self, node: Node) -> bool:
        if not self._is_static(node.inputs[0]) or self._known[node.inputs[0]].size != 1:
            return False
        is_true = self._builder.contents(self._known[node.inputs[0]]).item()
        branch = node.subgraphs["then_branch" if is_true else "else_branch"]
        self._stage.inlined += branch.nodes
        for each in (*branch.nodes, *branch.copies):
            self.visit(each)
        return True

    def _lower(self, node: Node) -> None:
        """Put a node whose operands are all known on the device, if it has a kernel."""
        operands = [self._known.get(name) for name in node.inputs]
        if node.operator in _SHAPE_OPERATORS and operands[0] and operands[0].dtype != OPAQUE:
            self._known[node.outputs[0]] = shape_result(node, operands[0].shape)
            return
        try:
            if node.operator not in RULES:
                raise NoKernel(NO_KERNEL)
            results = apply_rule(self._builder, node, operands)
        except NoKernel as refusal:
            if is_foldable(node) and all(map(self._has_data, node.reads)):
                self._unfolded |= dict.fromkeys(node.results, node)
            else:
                self._offer_to_host(node, str(refusal))
        except ContentsNeeded as needed:
            if needed.value in self._inputs:
                raise
            self._remaining.append(node)
        except _RULE_ERRORS as error:
            kind = type(error) if isinstance(error, ArgumentError) else ArgumentError
            raise kind(f"{node.label}: {error}") from None
        else:
            self._known |= {n: value for n, value in zip(node.outputs, results, strict=False) if n}
            if not all(map(self._has_data, node.results)):
                self._record_consumer(node)

    def _record_consumer(self, node: Node) -> None:
        for name in node.reads:
            if name in self._producers:
                self._stage.consumers[self._producers[name]] = node.number
        self._stage.consumers[node.number] = node.number
        self._producers |= dict.fromkeys(node.results, node.number)

    def _place_after_host(self, node: Node) -> None:
        """Place a node that reads a result of the host, whose true shape is not known yet."""
        is_shape_arithmetic = is_foldable(node) and all(
            name in self._from_shapes or self._is_static(name) for name in node.reads
        )
        if node.operator in _SHAPE_OPERATORS or is_shape_arithmetic:
            self._from_shapes.update(node.results)
            self._offer_to_host(node, None)
        elif (reason := self._expected_refusal(node)) or node.operator in MOVING_OPERATORS:
            self._offer_to_host(node, reason)
        else:
            self._remaining.append(node)

    def _expected_refusal(self, node: Node) -> str | None:
        """Try a node's rule on inferred operands. A wrong guess costs time, and nothing else."""
        if node.operator not in RULES:
            return NO_KERNEL
        operands = [self._known.get(name) or self._stand_in(name) for name in node.inputs]
        if any(name and not value for name, value in zip(node.inputs, operands, strict=True)):
            return None
        try:
            apply_rule(Builder({}), node, [each and nominal_value(each) for each in operands])
        except EmptyTensor as refusal:
            is_exact = all(self._operand(name).shape is not None for name in node.reads)
            return str(refusal) if is_exact else None
        except NoKernel as refusal:
            return str(refusal)
        except (ContentsNeeded, *_RULE_ERRORS):
            pass
        return None

    def _stand_in(self, name: str) -> Value | None:
        """Return a value like one of the host's results, with 1 for each unknown size."""
        inferred = self._host_results.get(name) or Inferred()
        if inferred.type.WhichOneof("value") not in (None, "tensor_type"):
            return Value((), OPAQUE)
        if not inferred.element_type:
            return None
        dims = [None] if inferred.dims is None else inferred.dims
        dtype = helper.tensor_dtype_to_np_dtype(inferred.element_type)
        return Value(tuple(1 if size is None else size for size in dims), dtype)

    def _operand(self, name: str) -> Inferred:
        if name in self._host_results:
            return self._host_results[name]
        if (value := self._known[name]).dtype == OPAQUE and value.data is None:
            return Inferred(self._host.opaque_type(name))
        return Inferred.from_value(value)

    def _offer_to_host(self, node: Node, reason: str | None) -> None:
        """Note that the host can compute a node in this stage. With a reason, it must."""
        operands, results = {}, [Inferred() for _ in node.outputs]
        if self._plans_ahead or node not in self._for_host:
            operands = {name: self._operand(name) for name in node.reads}
            results = infer_results(node, operands, self._host)
        self._host_results |= dict(zip(node.outputs, results, strict=True))
        self._host_results.pop("", None)
        self._remaining.append(node)
        if reason:
            self._reasons[node] = reason
            if operands and runs_as_layer(node, operands[node.reads[0]].element_type):
                self._stage.layers.add(node)

    def finish(self, outputs: Sequence[str]) -> LoweredStage:
        """Return the stage, once every node has been visited."""
        self._fold()
        stage, remaining = self._stage, live_nodes(self._remaining, outputs)
        required = [name for node in remaining if node in self._reasons for name in node.results]
        for node in live_nodes(remaining, required):
            stage.host[node] = self._reasons.get(node, FEEDS_HOST)
        # Shape arithmetic is done again in the next stage, where its results are constants.
        later = [
            node
            for node in remaining
            if node not in stage.host or self._from_shapes.issuperset(node.results)
        ]
        stage.later = live_nodes(later, outputs)
        computed_later = {name for node in stage.later for name in node.results}
        stage.kept = frozenset((*outputs, *external_reads(stage.later))) - computed_later
        for name in dict.fromkeys((*outputs, *external_reads(remaining))):
            if name in self._known:
                self._hand_over(name, self._known[name])
        for name in stage.kept & self._host_results.keys():
            is_known = self._host_results[name].shape is not None
            stage.inferred[name] = self._stand_in(name) if is_known else None
        stage.graph.inputs = {name: value for value, name in self._inputs.items()}
        shape_tensors = {v: name for name, v in self._known.items() if isinstance(v, ShapeTensor)}
        stage.graph.inputs |= {name: value for value, name in shape_tensors.items()}
        stage.graph.operators = self._builder.operators
        stage.assumed = frozenset(self._inputs[value] for value in self._builder.assumed)
        fuse(stage.graph)
        return stage

    def _hand_over(self, name: str, value: Value) -> None:
        """Make a value available to the host, the next stage and the caller."""
        if _is_static(value):
            self._stage.constants[name] = value
        elif value not in self._inputs:
            self._stage.graph.outputs[name] = value
        elif self._inputs[value] != name:
            self._stage.aliases[name] = self._inputs[value]


def _is_static(value: Value) -> bool:
    """Whether a value is the same in all runs on inputs of one size."""
    return value.data is not None or isinstance(value, ShapeTensor)
