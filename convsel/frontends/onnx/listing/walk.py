"""A walk through a model and its subgraphs that infers the shape of every tensor."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from onnx import TensorProto

from convsel.frontends.onnx.host.pieces import Host
from convsel.frontends.onnx.host.shape_inference import Inferred, infer_results
from convsel.frontends.onnx.listing import convolutions
from convsel.frontends.onnx.model.structure import Model, Node, Subgraph


class ShapeWalk:
    """Infers `tensors` from the model's `inputs`.

    `dims` has the values of the model's symbolic sizes. It is None if the inputs differ from their
    declaration, in which case no other declared shape is of any use.
    """

    def __init__(
        self, model: Model, inputs: Mapping[str, Inferred], dims: Mapping[str, int] | None
    ) -> None:
        self._model, self._dims, self._host = model, dims, Host({}, threads=1)
        self.tensors = defaultdict[str, Inferred](Inferred, inputs)
        self.tensors |= {name: Inferred.from_value(v) for name, v in model.constants.items()}
        self.obstacles = {name: f"the input {name!r}, which needs --shape" for name in inputs}
        """For a tensor whose shape is unknown, the input or node at which it was lost."""
        self._walk(model.nodes)

    def _walk(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            unknown = (name for name in node.reads if self.tensors[name].shape is None)
            obstacle = next(filter(None, map(self.obstacles.get, unknown)), f"the {node.label}")
            results = dict(zip(node.outputs, self._results(node), strict=False))
            for name in node.results:
                self._record(name, results.get(name) or Inferred(), obstacle)

    def _walk_subgraph(
        self, node: Node, graph: Subgraph, inputs: Sequence[Inferred] = ()
    ) -> list[Inferred]:
        given = dict(zip(graph.inputs, inputs, strict=False))
        for name in graph.inputs:
            self._record(name, given.get(name) or Inferred(), f"the {node.label}")
        self._walk(graph.nodes)
        return [self.tensors[name] for name in graph.outputs]

    def _results(self, node: Node) -> list[Inferred]:
        bodies = list(node.subgraphs.values())
        if node.operator == "If" and len(bodies) == 2 and node.inputs:
            return self._branches(node)
        if node.operator in ("Loop", "Scan") and len(bodies) == 1:
            return (self._loop if node.operator == "Loop" else self._scan)(node, bodies[0])
        for body in bodies:
            self._walk_subgraph(node, body)
        if convolutions.may_convolve(node) and (result := convolutions.output(node, self.tensors)):
            return [result]
        operands = {name: self.tensors[name] for name in node.reads}
        return [] if bodies else infer_results(node, operands, self._host)

    def _branches(self, node: Node) -> list[Inferred]:
        found = {name: self._walk_subgraph(node, graph) for name, graph in node.subgraphs.items()}
        then, otherwise = found.get("then_branch", []), found.get("else_branch", [])
        if (condition := self.tensors[node.inputs[0]].contents) is None:
            return list(map(_common, then, otherwise))
        return then if condition.all() else otherwise

    def _loop(self, node: Node, body: Subgraph) -> list[Inferred]:
        counters = [Inferred.tensor(TensorProto.INT64, ()), Inferred.tensor(TensorProto.BOOL, ())]
        carried = [Inferred(self.tensors[name].type) for name in node.inputs[2:]]
        # A size that one iteration changes is unknown in all, so walk again until none changes.
        while True:
            results = self._walk_subgraph(node, body, counters + carried)[1:]
            merged = list(map(_common, carried, results))
            if all(new.dims == old.dims for new, old in zip(merged, carried, strict=False)):
                return merged + [_stacked(each, 0, None) for each in results[len(carried) :]]
            carried = merged

    def _scan(self, node: Node, body: Subgraph) -> list[Inferred]:
        states = len(node.inputs) - node.attributes.get("num_scan_inputs", 0)
        inputs, iterations = [Inferred(self.tensors[name].type) for name in node.inputs], None
        axes = iter(node.attributes.get("scan_input_axes", ()))
        for index, value in list(enumerate(inputs))[states:]:
            if (dims := value.dims) and -len(dims) <= (axis := next(axes, 0)) < len(dims):
                iterations = dims.pop(axis)
                inputs[index] = Inferred.tensor(value.element_type, dims)
        results = self._walk_subgraph(node, body, inputs)
        axes = iter(node.attributes.get("scan_output_axes", ()))
        stacked = [_stacked(each, next(axes, 0), iterations) for each in results[states:]]
        return [Inferred(each.type) for each in results[:states]] + stacked

    def _record(self, name: str, value: Inferred, obstacle: str) -> None:
        """Where inference falls short, the model's declaration of the tensor stands in."""
        declared = self._model.declared_types.get(name)
        if value.shape is None and declared and declared.HasField("tensor_type"):
            tensor, dims = declared.tensor_type, value.dims
            if self._dims is not None and tensor.HasField("shape"):
                stated = [
                    dim.dim_value if dim.dim_value > 0 else self._dims.get(dim.dim_param)
                    for dim in tensor.shape.dim
                ]
                if dims is None:
                    dims = stated
                elif len(dims) == len(stated):
                    dims = [b if a is None else a for a, b in zip(dims, stated, strict=True)]
            value = Inferred.tensor(value.element_type or tensor.elem_type, dims)
        self.tensors[name], self.obstacles[name] = value, obstacle


def _common(first: Inferred, second: Inferred) -> Inferred:
    """Return what is true of a value that is either of two."""
    a, b = first.dims, second.dims
    if not first.type.HasField("tensor_type"):
        return Inferred(first.type) if first.type == second.type else Inferred()
    same_rank = a is not None and b is not None and len(a) == len(b)
    dims = [m if m == n else None for m, n in zip(a or (), b or (), strict=False)]
    return Inferred.tensor(first.element_type, dims if same_rank else None)


def _stacked(value: Inferred, axis: int, count: int | None) -> Inferred:
    if (dims := value.dims) is not None:
        dims.insert(axis % (len(dims) + 1), count)
    return Inferred.tensor(value.element_type, dims)
