"""The convolutions of an ONNX model."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.checker import ValidationError

from convsel.errors import ArgumentError, UnsupportedError
from convsel.workloads.onnx import convolutions, runtime
from convsel.workloads.onnx.graphs import Walk, all_graphs
from convsel.workloads.onnx.runtime import Shapes
from convsel.workloads.onnx.sizes import Sizes, bind
from convsel.workloads.onnx.values import SMALL, Step
from convsel.workloads.workload import Entry, Skipped, Workload, described_problem

MAX_MODEL_BYTES = 2**31 - 1
"""Protobuf's own limit. Larger models keep their weights in other files."""


def read_model(path: Path, sizes: Sizes) -> Workload:
    """Every convolution in the order of the graph, those in branches and functions too."""
    try:
        return _read(_load(path, with_weights=bool(sizes.samples)), path, sizes)
    except ArgumentError:
        raise
    except (TypeError, ValueError, LookupError, RuntimeError, ValidationError) as error:
        # Damage that protobuf lets pass: a name that is not text, an attribute of another type.
        raise ArgumentError(f"{path} is not a valid model: {error}") from None


def _read(model: Any, path: Path, sizes: Sizes) -> Workload:
    if sizes.samples:
        if sizes.batch or sizes.dims or sizes.shapes:
            raise ArgumentError(
                "--sample gives all the sizes; leave out --batch, --dim and --shape"
            )
        samples = runtime.named_samples(model.graph, sizes.samples, path)
        sizes = Sizes(shapes={name: each.shape for name, each in samples.items()}, samples=samples)
    recorded_hold = bind(model.graph, sizes, path)
    steps = Walk(model, path.parent, sizes.dims if recorded_hold else None).convolutions
    names = [step.name for step in steps]
    runs: list[Counter[Shapes] | None] = [None] * len(steps)
    if sizes.samples:
        # A name may be missing or shared, and the profile has nothing else to go by.
        for i, step in enumerate(steps):
            step.node.name = f"convsel-{i}"
        seen = runtime.observe(model, sizes.samples, path)
        runs = [seen.get(step.node.name, Counter()) for step in steps]
    found = Workload()
    for name, step, own in zip(names, steps, runs, strict=True):
        try:
            found.entries += _entries(name, step, own)
        except ArgumentError as error:
            found.skipped.append(Skipped.of(name, error))
    return found


def _entries(name: str, step: Step, runs: Counter[Shapes] | None) -> list[Entry]:
    """One for each shape that the node ran on, or for its inferred shape."""
    x, w = convolutions.operands(step)
    if runs:
        at = step.inputs.index(w, 1)
        counts = Counter[Shapes]()
        for shapes, count in runs.items():
            counts[shapes[0], w.shape or shapes[at]] += count
    elif x.shape is not None and w.shape is not None:
        counts = Counter([(x.shape, w.shape)])
    else:
        raise _without_shape(step, sampled=runs is not None)
    types = convolutions.types(step)
    return [
        Entry(name, described_problem(replace(convolutions.geometry(step, *s), types=types)), n)
        for s, n in counts.items()
    ]


def _without_shape(step: Step, sampled: bool) -> ArgumentError:
    x, w = convolutions.operands(step)
    if w.shape and (rank := len(w.shape) - 2) > 3:  # unsupported at any size
        return UnsupportedError(f"a {rank}-D convolution is not supported")
    lost = x if x.shape is None else w
    message = f"the shape of {step.node.input[step.inputs.index(lost)]!r} cannot be inferred"
    message += f" past {lost.obstacle}" if lost.obstacle else ""
    if sampled:
        return ArgumentError(f"{message}, and the sample does not reach this node")
    return ArgumentError(f"{message}; a sample input can give it: --sample NAME=FILE.npy")


def _load(path: Path, with_weights: bool) -> Any:
    """The model with its functions inlined."""
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ArgumentError(f"{path} is larger than the limit of {MAX_MODEL_BYTES:,} bytes")
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        if not (model.HasField("graph") and model.opset_import):
            raise DecodeError("it lacks its graph or its operator set")
    except DecodeError as error:
        raise ArgumentError(f"{path} is truncated, or is not an ONNX model: {error}") from None
    if not model.functions:
        return model
    # Inlining copies the model several times.
    for graph in () if with_weights else all_graphs(model.graph):
        for tensor in graph.initializer:
            if math.prod(tensor.dims) > SMALL:
                tensor.ClearField("raw_data")
    # The inliner passes over a function of another version, though ONNX has their operators agree.
    versions = {each.domain: each.version for each in model.opset_import}
    for each in (each for function in model.functions for each in function.opset_import):
        if each.domain not in versions:
            model.opset_import.append(each)
        each.version = versions.setdefault(each.domain, each.version)
    return onnx.inliner.inline_local_functions(model)
