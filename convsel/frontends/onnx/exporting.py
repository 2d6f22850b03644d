"""A model as one `Network`, with nothing left for the host."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from convsel.errors import UnsupportedError
from convsel.frontends.onnx.feeds import sized
from convsel.frontends.onnx.model import NotYetKnown
from convsel.frontends.onnx.source import Source
from convsel.frontends.onnx.stages import step_label
from convsel.graph.assemble import Network, assemble
from convsel.graph.graph import Graph
from convsel.graph.operators.launching import ELEMENT_TYPES
from convsel.graph.target import Target


def whole_network(
    path: Path, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]], target: Target
) -> Network:
    """It has all the model's inputs and outputs, in their order."""
    source = Source(path)
    interface, inputs = source.interface, sized(source.interface.inputs, dims, shapes)
    try:
        stage = source.first_stage(inputs, {})
    except NotYetKnown as unknown:
        raise UnsupportedError(
            f"{interface.label(unknown.node)} needs the host: an input decides its sizes"
        ) from None
    refused = {host.node.number: reason for host, reason in stage.host}
    if stage.later:
        waiting = {node.number for node in stage.later}
        refused |= {n: why for n, why in source.without_kernels.items() if n in waiting}
        refused = refused or {stage.later[0].number: "its sizes depend on the data"}
    if refused:
        listed = "; ".join(f"{interface.label(n)}: {why}" for n, why in sorted(refused.items()))
        raise UnsupportedError(f"the exported C has no host, which these would need: {listed}")
    inputs |= stage.graph.inputs
    results = inputs | stage.constants | stage.graph.outputs
    outputs = {o.name: results[stage.renamed.get(o.name, o.name)] for o in interface.outputs}
    if not inputs or len(outputs) < len(interface.outputs):
        raise UnsupportedError("the exported C needs an input, and outputs that differ in name")
    for name, value in (*inputs.items(), *outputs.items()):
        if not value.size or value.dtype not in ELEMENT_TYPES:
            raise UnsupportedError(f"{name!r} is {value.dtype} {value.shape}, which needs the host")
    return assemble(
        Graph(inputs, stage.graph.operators, outputs), target, partial(step_label, interface)
    )
