"""A model as one `Network` for the C export, with nothing left for the host."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from convsel.errors import UnsupportedError
from convsel.frontends.onnx.feeds import sized_inputs
from convsel.frontends.onnx.prepared import PreparedModel, checked_model
from convsel.frontends.onnx.report import lacks_kernel
from convsel.frontends.onnx.rules.builder import ContentsNeeded
from convsel.graph.assemble import Network, assemble
from convsel.graph.graph import Graph
from convsel.graph.operators.launching import ELEMENT_TYPES
from convsel.graph.target import Target


def whole_network(
    path: Path, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]], target: Target
) -> Network:
    """Plan a model for one set of sizes. The result has all its inputs and outputs, in order."""
    model = PreparedModel(checked_model(path))
    inputs = sized_inputs(model.inputs, dims, shapes)
    try:
        stage = model.lower(None, inputs, {})
    except ContentsNeeded as needed:
        raise UnsupportedError(
            f"{needed.node.label} needs the host: an input decides its sizes"
        ) from None
    refused = stage.host | {node: why for node in stage.later if (why := lacks_kernel(node))}
    if stage.later and not refused:
        refused[stage.later[0]] = "its sizes depend on the data"
    if refused:
        listed = "; ".join(f"{node.label}: {reason}" for node, reason in refused.items())
        raise UnsupportedError(f"the exported C has no host, which these would need: {listed}")
    results = inputs | stage.constants | stage.graph.outputs
    outputs = {name: results[stage.aliases.get(name, name)] for name in model.output_names}
    if not inputs or len(outputs) < len(model.outputs):
        raise UnsupportedError("the exported C needs an input, and outputs that differ in name")
    for name, value in (*inputs.items(), *outputs.items()):
        if not value.size or value.dtype not in ELEMENT_TYPES:
            raise UnsupportedError(f"{name!r} is {value.dtype} {value.shape}, which needs the host")
    return assemble(Graph(inputs, stage.graph.operators, outputs), target, model.label)
