"""From nodes to a graph of steps, as far as that goes without the host."""

from collections.abc import Mapping, Sequence

import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.onnx.model import NO_KERNEL, Lowered, Model, Node, NotYetKnown
from convsel.frontends.onnx.rules import RULES, apply
from convsel.frontends.onnx.rules.builder import Builder, OnHost
from convsel.frontends.onnx.translation.host import on_host
from convsel.graph.fusion import fuse
from convsel.graph.graph import Graph
from convsel.graph.values import Array, Value

_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "If", "Loop", "Scan")


def lower(
    model: Model,
    nodes: Sequence[Node],
    values: Mapping[str, Value],
    contents: Mapping[str, Array],
    has_kernels: bool = True,
) -> Lowered:
    """`values` are constants and inputs. `contents` has those inputs that exist by now."""
    known, stage = dict(values), Lowered(Graph({}, [], {}))
    inputs = {value: name for name, value in values.items() if value.data is None}
    builder = Builder({value: contents.get(name) for value, name in inputs.items()})
    makers, hosted = dict[str, int](), set[str]()

    def host(node: Node, reason: str) -> None:
        stage.host.append((on_host(node, model), reason))
        hosted.update(node.outputs)

    for node in nodes:
        if missing := {name for name in node.reads if name not in known}:
            if missing <= hosted and (reason := _kernel_missing(node, has_kernels)):
                host(node, reason)
            else:
                stage.later.append(node)
            continue
        try:
            results = _folded(node, known, model)
            if results is None:
                if reason := _kernel_missing(node, has_kernels):
                    raise OnHost(reason)
                if node.operator not in RULES:
                    raise OnHost("its input is not a tensor of numbers")
                results = apply(builder, node, [known.get(name) for name in node.inputs])
                _note_consumer(stage, node, makers)
            known |= {n: v for n, v in zip(node.outputs, results, strict=False) if n and v}
        except OnHost as refusal:
            if empty := _empty_results(node, known, model):
                known |= empty
            else:
                host(node, str(refusal))
        except NotYetKnown as unknown:
            if unknown.value in inputs:
                raise
            stage.later.append(node)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            label = model.interface.label(node.number)
            kind = type(error) if isinstance(error, ArgumentError) else ArgumentError
            raise (error if label in str(error) else kind(f"{label}: {error}")) from None
    waiting = (*(each.node for each, _ in stage.host), *stage.later)
    wanted = [
        *(each.name for each in model.interface.outputs),
        *(n for w in waiting for n in w.reads),
    ]
    for name in (each for each in dict.fromkeys(wanted) if each in known):
        if (value := known[name]).data is not None:
            stage.constants[name] = value
        elif value not in inputs:
            stage.graph.outputs[name] = value
        elif inputs[value] != name:
            stage.renamed[name] = inputs[value]
    stage.graph.inputs, stage.graph.operators = {n: v for v, n in inputs.items()}, builder.operators
    stage.assumed = {inputs[value]: np.array(data) for value, data in builder.assumed.items()}
    stage.needed = frozenset(wanted)
    fuse(stage.graph)
    return stage


def _kernel_missing(node: Node, has_kernels: bool) -> str | None:
    if not has_kernels:
        return "the NumPy device has no kernels"
    return None if node.operator in (*RULES, "Shape", "Size") else NO_KERNEL


def _note_consumer(stage: Lowered, node: Node, makers: dict[str, int]) -> None:
    for name in node.reads:
        if name in makers:
            stage.consumers[makers[name]] = node.number
    stage.consumers[node.number] = node.number
    makers |= dict.fromkeys(node.outputs, node.number)


def _folded(node: Node, known: Mapping[str, Value], model: Model) -> Sequence[Value | None] | None:
    """The results, if they are constant at these sizes."""
    if node.operator in ("Shape", "Size") and (x := known[node.inputs[0]]).dtype != object:
        part = slice(node.attributes.get("start"), node.attributes.get("end"))
        return [
            Value.constant(
                np.array(x.shape[part] if node.operator == "Shape" else x.size, np.int64)
            )
        ]
    if any(known[name].data is None for name in node.reads) or node.operator.startswith(
        _NEVER_FOLDED
    ):
        return None
    if node.operator == "Identity":
        return [known[node.inputs[0]]]
    if node.operator.endswith("DequantizeLinear"):  # its rule keeps the 8-bit form
        try:
            return list(apply(Builder({}), node, [known.get(name) for name in node.inputs]))
        except OnHost:
            pass
    if empty := _empty_results(node, known, model):
        return [empty.get(name) for name in node.outputs]
    results = on_host(node, model).run({n: np.asarray(known[n].data) for n in node.reads})
    if not all(isinstance(each, np.ndarray) for each in results.values()):
        return None
    return [Value.constant(results[name]) if name else None for name in node.outputs]


def _empty_results(node: Node, known: Mapping[str, Value], model: Model) -> dict[str, Value]:
    """What an empty batch gives needs no computing, and the evaluator fails on some."""
    if all(known[name].size for name in node.reads):
        return {}
    found = on_host(node, model).infer(known) or {}
    if any(value.size for value in found.values()):
        return {}
    return {name: Value.constant(np.empty(v.shape, v.dtype)) for name, v in found.items()}
