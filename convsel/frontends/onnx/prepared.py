"""`PreparedModel`: the part of the work on a model that is the same for inputs of every size."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from convsel import engine
from convsel.errors import ArgumentError, UnsupportedError
from convsel.frontends.onnx.host.folding import fold_constants
from convsel.frontends.onnx.host.onnx_runtime import RuntimeSession, make_model, schema_of
from convsel.frontends.onnx.host.pieces import Host
from convsel.frontends.onnx.lowering import LoweredStage, lower_stage
from convsel.frontends.onnx.model.reader import read_model
from convsel.frontends.onnx.model.structure import Model, Node, nested_nodes
from convsel.frontends.onnx.rules import RULES
from convsel.graph.operators.base import Operator
from convsel.graph.precision import lower_precision
from convsel.graph.values import Array, Value
from convsel.problem.data_types import DataType


class PreparedModel:
    """A model whose constants have been folded.

    `threads` limits ONNX Runtime and a CPU device. `for_host` has nodes that must run on the host,
    with the reasons. With `optimize`, ONNX Runtime optimizes its pieces. `precision` is the type
    that the device's float32 products are lowered to, if any.
    """

    def __init__(
        self,
        model: Model,
        threads: int | None = None,
        for_host: Mapping[Node, str] | None = None,
        optimize: bool = False,
        precision: DataType | None = None,
    ) -> None:
        self.threads, self.for_host, self.precision = threads, for_host or {}, precision
        self.inputs, self.outputs = model.inputs, model.outputs
        self.output_names = model.output_names
        self.all_nodes, self.main_nodes = model.all_nodes, model.nodes
        self.nodes, self.constants = fold_constants(model)
        """What is left to run, and the constants that it reads."""
        _check_operators(self.nodes)
        opaque_types = {each.name: each.type for each in model.inputs if each.dtype is None}
        self.host = Host(opaque_types, threads or engine.get_num_threads(), optimize)
        self.has_fixed_sizes = all(
            each.dtype is not None
            and each.shape is not None
            and all(isinstance(size, int) for size in each.shape)
            for each in model.inputs
        )
        # Inference is slow for a large piece, but it also finds the convolutions in float64.
        self._plans_ahead = self.has_fixed_sizes or not optimize

    def lower(
        self,
        previous: LoweredStage | None,
        inputs: Mapping[str, Value],
        contents: Mapping[str, Array],
    ) -> LoweredStage:
        """Return the stage after `previous`, or the first. `contents` has the inputs that exist."""
        nodes: Sequence[Node] = previous.later if previous else self.nodes
        values = {**(previous.constants if previous else self.constants), **inputs}
        stage = lower_stage(
            nodes, self.output_names, values, contents, self.host, self.for_host, self._plans_ahead
        )
        if self.precision:
            lower_precision(stage.graph, self.precision)
        return stage

    def label(self, operator: Operator) -> str:
        """Return what error messages call an operator of a stage's graph."""
        return self.all_nodes[operator.nodes[0]].label if operator.nodes else "an output"


def checked_model(source: Any) -> Model:
    """Read and check a model. The result no longer depends on its source."""
    model = read_model(source)
    try:
        _check_graph(model)
    except onnx.checker.ValidationError as error:
        label = os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"
        raise ArgumentError(f"{label} is not a valid model: {error}") from None
    return model


def _check_graph(model: Model) -> None:
    """ONNX's check of a whole model would copy the weights, and refuses some that run well."""
    given = {each.name for each in model.inputs} | model.constants.keys()
    given.update(name for node in model.nodes for name in node.results)
    for name in (*(name for node in model.nodes for name in node.reads), *model.output_names):
        if name not in given:
            raise onnx.checker.ValidationError(f"nothing in it gives {name!r}")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(model.opsets)
    # ONNX Runtime checks the nodes that it runs.
    for node in model.all_nodes:
        if node.operator in RULES and (schema := schema_of(node)) and not schema.deprecated:
            try:
                onnx.checker.check_node(node.proto, context)
            except onnx.checker.ValidationError as error:
                message = str(error).replace(node.proto.name, node.name)
                raise onnx.checker.ValidationError(message) from None


def _check_operators(nodes: Sequence[Node]) -> None:
    """Refuse an operator that neither ONNX nor ONNX Runtime knows, before the sizes are known."""
    by_operator = {node.operator: node for node in nested_nodes(nodes)}
    floats = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    for operator, node in by_operator.items():
        if operator not in RULES and not schema_of(node):
            try:
                inputs = dict.fromkeys(node.reads, floats)
                RuntimeSession(make_model([node], inputs, {}, node.results), [node])
            except ArgumentError as error:
                # Any other complaint may be about the types, which are only a guess here.
                if isinstance(error, UnsupportedError) and "registered" in str(error):
                    raise
