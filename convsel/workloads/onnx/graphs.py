"""A walk through a graph and its subgraphs that works out each tensor's shape.

ONNX's inference of a whole model stops at a shape that the graph computes, and at an operator of
another domain. So this goes node by node, and computes the small tensors that shapes come from.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, checker, numpy_helper

from convsel.workloads.onnx import convolutions, nodes
from convsel.workloads.onnx.values import Array, Step, Value

Scope = MutableMapping[str, Value]

_NOT_FIXED = ("Random", "Multinomial", "Bernoulli")


def subgraphs(node: Any) -> Iterator[Any]:
    """A node's branches or body."""
    for each in node.attribute:
        yield from [each.g] if each.type == AttributeProto.GRAPH else each.graphs


def all_graphs(graph: Any) -> Iterator[Any]:
    """A graph and those within it, at any depth."""
    yield graph
    for node in graph.node:
        for each in subgraphs(node):
            yield from all_graphs(each)


class Walk:
    """`dims` are the symbols' values, or None if the shapes in the model no longer hold."""

    def __init__(self, model: Any, folder: Path, dims: Mapping[str, int] | None) -> None:
        self._folder, self._dims = folder, dims
        self._opsets = {
            "" if each.domain == "ai.onnx" else each.domain: each.version
            for each in model.opset_import
        }
        self.convolutions: list[Step] = []
        inputs = [Value(each.type) for each in model.graph.input]
        for each, value in zip(model.graph.input, inputs, strict=True):
            value.obstacle = f"the input {each.name!r}, which needs --shape"
        self._graph(model.graph, {}, inputs)

    def _graph(self, graph: Any, outer: Scope, inputs: Sequence[Value] = ()) -> list[Value]:
        scope = ChainMap[str, Value]({}, outer)
        recorded = {each.name: each.type for each in (*graph.output, *graph.value_info)}
        for i, each in enumerate(graph.input):
            given = inputs[i] if i < len(inputs) else Value(obstacle=f"the input {each.name!r}")
            scope[each.name] = self._completed(given, each.type)
        for each in graph.initializer:
            scope[each.name] = self._constant(each)
        for each in graph.sparse_initializer:
            scope[each.values.name] = Value.tensor(each.values.data_type, each.dims)
        for node in graph.node:
            step = Step(node, [scope.get(name) or Value() for name in node.input])
            if convolutions.may_convolve(step):
                self.convolutions.append(step)
            lost = (each.obstacle for each in step.inputs if each.shape is None and each.obstacle)
            obstacle = next(lost, f"the {node.op_type} node {step.name!r}")
            found = [*self._results(step, scope), *(Value() for _ in node.output)]
            for name, value in zip(node.output, found, strict=False):
                value = self._completed(value, recorded.get(name))
                value.producer, value.obstacle = step, value.obstacle or obstacle
                step.outputs.append(value)
                scope |= {name: value} if name else {}
            for each in step.inputs:
                each.consumers.append(step)
        return [scope.get(each.name) or Value() for each in graph.output]

    def _results(self, step: Step, scope: Scope) -> list[Value]:
        kind, attributes = step.node.op_type, step.attributes
        if bodies := list(subgraphs(step.node)):
            if kind == "If" and len(bodies) == 2 and step.inputs:
                return self._branches(step, scope)
            if kind in ("Loop", "Scan") and len(bodies) == 1:
                return (self._loop if kind == "Loop" else self._scan)(step, bodies[0], scope)
            for each in bodies:
                self._graph(each, scope)
            return []
        if kind == "Constant" and isinstance(attributes.get("value"), TensorProto):
            return [self._constant(attributes["value"])]
        if (
            kind in ("Shape", "Size")
            and step.inputs
            and (shape := step.inputs[0].shape) is not None
        ):
            part = shape[attributes.get("start") : attributes.get("end")]
            sizes = np.array(part if kind == "Shape" else np.prod(shape), np.int64)
            return [Value(Value.tensor(TensorProto.INT64, sizes.shape).type, lambda: sizes)]
        if convolutions.may_convolve(step) and (result := convolutions.output(step)):
            return [result]
        if convolutions.is_malformed(step):  # ONNX's own inference can crash on those
            return []
        results = nodes.infer(step, self._opsets)
        given = (each for name, each in zip(step.node.input, step.inputs, strict=True) if name)
        if all(each.compute for each in given) and not kind.startswith(_NOT_FIXED):
            for i, name in enumerate(step.node.output):
                compute = partial(nodes.evaluate, step, self._opsets, name)
                if results[i].is_small:
                    results[i].compute = compute
                elif kind in ("NonZero", "Compress", "Unique") and (array := compute()) is not None:
                    results[i] = self._constant(numpy_helper.from_array(array))
        return results

    def _branches(self, step: Step, scope: Scope) -> list[Value]:
        names = [each.name for each in step.node.attribute if each.type == AttributeProto.GRAPH]
        found = {name: self._graph(step.attributes[name], scope) for name in names}
        then, otherwise = found.get("then_branch", []), found.get("else_branch", [])
        if (condition := step.inputs[0].contents) is None:
            return list(map(_common, then, otherwise))
        taken = then if condition.all() else otherwise
        return [Value(each.type, each.compute, obstacle=each.obstacle) for each in taken]

    def _loop(self, step: Step, body: Any, scope: Scope) -> list[Value]:
        counters = [Value.tensor(TensorProto.INT64, ()), Value.tensor(TensorProto.BOOL, ())]
        carried = [Value(each.type, obstacle=each.obstacle) for each in step.inputs[2:]]
        # A size that one round changes is unknown in all, so walk again until none changes.
        while True:
            before = len(self.convolutions)
            results = self._graph(body, scope, counters + carried)[1:]
            merged = list(map(_common, carried, results))
            if all(new.dims == old.dims for new, old in zip(merged, carried, strict=False)):
                return merged + [_stacked(each, 0, None) for each in results[len(carried) :]]
            del self.convolutions[before:]
            for each in merged:
                each.obstacle = each.obstacle or f"the Loop node {step.name!r}"
            carried = merged

    def _scan(self, step: Step, body: Any, scope: Scope) -> list[Value]:
        states = len(step.inputs) - step.attributes.get("num_scan_inputs", 0)
        inputs, rounds = [Value(v.type, obstacle=v.obstacle) for v in step.inputs], None
        axes = iter(step.attributes.get("scan_input_axes", ()))
        for i, value in list(enumerate(inputs))[states:]:
            if (dims := value.dims) and -len(dims) <= (axis := next(axes, 0)) < len(dims):
                rounds = dims.pop(axis)
                inputs[i] = Value.tensor(value.element_type, dims)
        results = self._graph(body, scope, inputs)
        axes = iter(step.attributes.get("scan_output_axes", ()))
        stacked = [_stacked(each, next(axes, 0), rounds) for each in results[states:]]
        return [Value(each.type) for each in results[:states]] + stacked

    def _constant(self, tensor: Any) -> Value:
        value = Value.tensor(tensor.data_type, tensor.dims)
        value.compute = partial(self._stored, tensor) if value.is_small else None
        return value

    def _stored(self, tensor: Any) -> Array | None:
        try:
            array: Array = numpy_helper.to_array(tensor, str(self._folder))
        except (OSError, ValueError, TypeError, KeyError, checker.ValidationError):
            return None
        return array

    def _completed(self, value: Value, recorded: Any) -> Value:
        """Where inference falls short, the model's own record of a value stands in."""
        if value.shape is not None or recorded is None or not recorded.HasField("tensor_type"):
            return value
        own, dims = recorded.tensor_type, value.dims
        if self._dims is not None and own.HasField("shape"):
            stated = [
                d.dim_value if d.dim_value > 0 else self._dims.get(d.dim_param)
                for d in own.shape.dim
            ]
            if dims is None:
                dims = stated
            elif len(dims) == len(stated):
                dims = [b if a is None else a for a, b in zip(dims, stated, strict=True)]
        completed = Value.tensor(value.element_type or own.elem_type, dims)
        completed.obstacle = value.obstacle
        return completed


def _common(first: Value, second: Value) -> Value:
    """What holds whichever of two values it is."""
    a, b = first.dims, second.dims
    if not first.type.HasField("tensor_type"):
        return Value(first.type if first.type == second.type else Value().type)
    alike = a is not None and b is not None and len(a) == len(b)
    dims = [m if m == n else None for m, n in zip(a or (), b or (), strict=False)]
    return Value.tensor(first.element_type, dims if alike else None)


def _stacked(value: Value, axis: int, count: int | None) -> Value:
    if (dims := value.dims) is not None:
        dims.insert(axis % (len(dims) + 1), count)
    return Value.tensor(value.element_type, dims)
