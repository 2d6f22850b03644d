"""A model as one `Network` for the C export, with nothing left for the host."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from convsel import engine
from convsel.errors import ArgumentError, UnsupportedError
from convsel.export.contents import Export
from convsel.export.samples import Sample, network_sample, random_inputs
from convsel.frontends.onnx.feeds import checked_feed, sized_inputs
from convsel.frontends.onnx.lowering import FEEDS_HOST, LoweredStage
from convsel.frontends.onnx.model.structure import Node
from convsel.frontends.onnx.prepared import PreparedModel, checked_model
from convsel.frontends.onnx.report import lacks_kernel
from convsel.frontends.onnx.rules.builder import ContentsNeeded
from convsel.frontends.onnx.session import InferenceSession
from convsel.graph.assemble import Network, assemble
from convsel.graph.graph import Graph
from convsel.graph.operators.launching import ELEMENT_TYPES
from convsel.graph.target import Target
from convsel.graph.values import Array, Value
from convsel.problem.data_types import DataType


def model_export(
    path: Path,
    dims: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    target: Target,
    sample: Mapping[str, Array] | None = None,
    precision: DataType | None = None,
) -> Export:
    """Plan a model for one set of sizes. The result has all its inputs and outputs, in order.

    `sample` has the inputs for `run --check`, which also give the sizes. They are random if it is
    empty, and there is no check if it is None.
    """
    model = PreparedModel(checked_model(path), precision=precision)
    if sample:
        named = {name or model.inputs[0].name: array for name, array in sample.items()}
        sample = checked_feed(model.inputs, named, engine.NUMPY)
        shapes = {name: array.shape for name, array in sample.items()}
    network = _whole_network(model, sized_inputs(model.inputs, dims, shapes), target)
    names = [model.all_nodes[s.nodes[0]].name if s.nodes else "" for s in network.sections]
    if sample is None:
        return Export(network, names, None)
    return Export(network, names, _sample(path, network, sample or random_inputs(network.inputs)))


def _sample(path: Path, network: Network, inputs: Mapping[str, Array]) -> Sample | None:
    try:
        reference = partial(InferenceSession(path, device="numpy").run, None)
        return network_sample(network, inputs, reference)
    except ArgumentError as error:
        warnings.warn(f"`run --check` has no outputs to compare with: {error}", stacklevel=1)
        return None


def _whole_network(model: PreparedModel, inputs: dict[str, Value], target: Target) -> Network:
    stage = _next_stage(model, None, inputs)
    if stage.host or stage.later:
        refused = _refusals(model, stage, inputs)
        error = UnsupportedError(
            f"the exported C has no host, which {len(refused)} of the model's nodes would need"
        )
        for node, reason in refused.items():
            error.add_note(f"{node.label}: {reason}")
        raise error
    results = inputs | stage.constants | stage.graph.outputs
    outputs = {name: results[stage.aliases.get(name, name)] for name in model.output_names}
    if not inputs or len(outputs) < len(model.outputs):
        raise UnsupportedError("the exported C needs an input, and outputs that differ in name")
    for name, value in (*inputs.items(), *outputs.items()):
        if not value.size or value.dtype not in ELEMENT_TYPES:
            raise UnsupportedError(f"{name!r} is {value.dtype} {value.shape}, which needs the host")
    return assemble(Graph(inputs, stage.graph.operators, outputs), target, model.label)


def _next_stage(
    model: PreparedModel, previous: LoweredStage | None, inputs: Mapping[str, Value]
) -> LoweredStage:
    """Lower a stage, and leave to the host each node whose sizes are in an input's elements."""
    while True:
        try:
            return model.lower(previous, inputs, {})
        except ContentsNeeded as needed:
            model.for_host = {**model.for_host, needed.node: "its sizes depend on the data"}


def _refusals(
    model: PreparedModel, stage: LoweredStage, inputs: Mapping[str, Value]
) -> dict[Node, str]:
    """Return every node that the host would have to run, with the reason, in the model's order.

    A later stage needs the shapes of the host's results. Where those cannot be found, a node is
    refused only if its operator has no kernel.
    """
    refused = stage.host | {node: why for node in stage.later if (why := lacks_kernel(node))}
    with suppress(ArgumentError):
        while stage.later:
            inputs = _stand_in_results(model, stage, inputs)
            known, reachable = {*inputs, *stage.constants}, []
            for node in stage.later:
                if known.issuperset(node.reads):
                    known.update(node.results)
                    reachable.append(node)
            stage = _next_stage(model, replace(stage, later=reachable), inputs)
            refused |= stage.host
    in_order = sorted(refused, key=lambda node: node.number)
    return {node: refused[node] for node in in_order if refused[node] != FEEDS_HOST}


def _stand_in_results(
    model: PreparedModel, stage: LoweredStage, inputs: Mapping[str, Value]
) -> dict[str, Value]:
    """Describe what a stage hands to the next, as far as its host nodes can run on ones."""
    data = {n: np.ones(v.shape, v.dtype) for n, v in {**inputs, **stage.graph.outputs}.items()}
    data |= {name: data[other] for name, other in stage.aliases.items()}
    constants = {name: np.asarray(value.data) for name, value in stage.constants.items()}
    for node in stage.host:
        if (feed := constants | data).keys() >= set(node.reads):
            with suppress(ArgumentError):
                results = model.host.evaluate([node], feed)
                data |= {name: y for name, y in results.items() if isinstance(y, np.ndarray)}
    return {name: Value(y.shape, y.dtype) for name, y in data.items() if name in stage.kept}
