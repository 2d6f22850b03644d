"""`read_workload`: every convolution of an ONNX model, as problems."""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from convsel.errors import ArgumentError, UnsupportedError
from convsel.frontends.onnx.host.pieces import Piece
from convsel.frontends.onnx.listing import convolutions
from convsel.frontends.onnx.listing.inputs import named_samples, sized_inputs
from convsel.frontends.onnx.listing.walk import ShapeWalk
from convsel.frontends.onnx.model.reader import read_model
from convsel.frontends.onnx.model.structure import Model, Node, nested_nodes
from convsel.graph.values import Array
from convsel.workloads.model_sizes import Sizes
from convsel.workloads.workload import Entry, Skipped, Workload, described_problem

_Runs = Counter[tuple[tuple[int, ...], ...]]
"""How often a node ran on inputs of each set of shapes."""
_KERNEL_EVENT = "_kernel_time"


def read_workload(path: Path, sizes: Sizes) -> Workload:
    """Return the convolutions in the graph's order, including those in branches and functions."""
    model = read_model(path, load_weights=bool(sizes.samples))
    try:
        return _list_convolutions(model, path, sizes)
    except ArgumentError:
        raise
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        # Damage that protobuf lets pass, such as an attribute of another type.
        raise ArgumentError(f"{path} is not a valid model: {error}") from None


def _list_convolutions(model: Model, path: Path, sizes: Sizes) -> Workload:
    if sizes.samples:
        if sizes.batch or sizes.dims or sizes.shapes:
            raise ArgumentError(
                "--sample gives all the sizes; leave out --batch, --dim and --shape"
            )
        samples = named_samples(model, sizes.samples, path)
        sizes = Sizes(shapes={name: each.shape for name, each in samples.items()}, samples=samples)
    inputs, as_declared = sized_inputs(model, sizes, path)
    runs = _observe(model, sizes.samples, path) if sizes.samples else None
    walk = ShapeWalk(model, inputs, sizes.dims if as_declared else None)
    finder, found = convolutions.TypeFinder(model, walk.tensors), Workload()
    for node in filter(convolutions.may_convolve, nested_nodes(model.nodes)):
        try:
            shapes = _operand_shapes(node, walk, None if runs is None else runs[node.proto.name])
            types = finder.types(node)
            found.entries += [
                Entry(
                    node.name,
                    described_problem(replace(convolutions.geometry(node, x, w), types=types)),
                    count,
                )
                for (x, w), count in shapes.items()
            ]
        except ArgumentError as error:
            found.skipped.append(Skipped.of(node.name, error))
    return found


def _operand_shapes(node: Node, walk: ShapeWalk, runs: _Runs | None) -> _Runs:
    """Return the shapes of the input and the weights: those that were seen, or else inferred."""
    index = convolutions.weights_index(node)
    x, w = (walk.tensors[node.inputs[each]].shape for each in (0, index))
    if runs:
        counts = _Runs()
        for shapes, count in runs.items():
            counts[shapes[0], w or shapes[index]] += count
        return counts
    if x is not None and w is not None:
        return _Runs([(x, w)])
    if w and (rank := len(w) - 2) > 3:  # unsupported at any size
        raise UnsupportedError(f"a {rank}-D convolution is not supported")
    lost = node.inputs[0 if x is None else index]
    message = f"the shape of {lost!r} cannot be inferred"
    message += f" past {walk.obstacles[lost]}" if lost in walk.obstacles else ""
    if runs is not None:
        raise ArgumentError(f"{message}, and the sample does not reach this node")
    raise ArgumentError(f"{message}; a sample input can give it: --sample NAME=FILE.npy")


def _observe(model: Model, samples: Mapping[str, Array], path: Path) -> dict[str, _Runs]:
    """Run the model once, and return each node's runs by its proto's name.

    They come from ONNX Runtime's profile, which unlike added outputs sees into branches and loops.
    """
    feed = {name: np.asarray(value.data) for name, value in model.constants.items()} | dict(samples)
    computed = {name for node in model.nodes for name in node.results}
    outputs = tuple(computed.intersection(model.output_names))
    with tempfile.TemporaryDirectory() as folder:
        piece = Piece(model.nodes, outputs, {}, {}, threads=0, profile=Path(folder, "profile"))
        try:
            session = piece.session_for(feed, with_sizes=True)
            try:
                session.run({name: feed[name] for name in piece.inputs})
            finally:
                profile = Path(session.session.end_profiling())
        except ArgumentError as error:
            raise ArgumentError(f"{path} does not run on the sample: {error}") from None
        events = json.loads(profile.read_bytes())
    runs = defaultdict[str, _Runs](Counter)
    for event in events:
        if event["name"].endswith(_KERNEL_EVENT):
            operands = event["args"].get("input_type_shape", [])
            shapes = tuple(tuple(shape) for each in operands for shape in each.values())
            runs[event["name"].removesuffix(_KERNEL_EVENT)][shapes] += 1
    return runs
