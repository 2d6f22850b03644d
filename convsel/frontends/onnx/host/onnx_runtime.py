"""Making a small model out of some nodes, and running it on ONNX Runtime."""

import ctypes
import re
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import InferenceSession  # A program may later put convsel's class in its place.

from convsel.errors import ArgumentError, UnsupportedError
from convsel.frontends.onnx.model.structure import Node, external_reads, nested_nodes
from convsel.frontends.onnx.model.tensors import array_from_bytes, raw_size
from convsel.graph.values import Array

_IR_VERSION = 10
_ALWAYS_SUPPORTED_OPSET = 21
"""Every version of ONNX Runtime that convsel allows can load models up to this operator set."""
_FATAL_ONLY = 4
_NO_IMPLEMENTATION = re.compile("NOT_IMPLEMENTED|not a registered function|No Op registered")
_INEXACT_OPTIMIZERS = ("Pad_Fusion", "WeightBiasQuantization", "DoubleQDQPairsRemover")
"""These let a MaxPool ignore a Pad's zeros, round a bias, and leave out a rounding."""
_LOOPS = ("Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "WhisperBeamSearch")
_MAX_INNER_BYTES = 2**20
_MIN_EXTERNAL_BYTES = 2**16
"""A smaller constant may be a shape, which ONNX Runtime must find in the model itself."""
_QUICK_SECONDS = 0.1
_MAX_PARAMETER_ELEMENTS = 8
_MAX_QUICK_ELEMENTS = 2**14
_SECONDS_TO_STOP = 1.0
"""How long Ctrl-C waits for ONNX Runtime, which can stop only between two nodes."""
_NUMPY_TYPES = re.compile(r"tensor\((u?int(8|16|32|64)|float(16)?|double|bool|string)\)|[^t].*")
"""The types that ONNX Runtime converts to Python itself. It would give float8 as uint8."""


class HostError(ArgumentError):
    """ONNX Runtime has failed to load or to run some nodes."""


class _HostUnsupportedError(HostError, UnsupportedError):
    """ONNX Runtime has no implementation of a node."""


def schema_of(node: Node) -> Any | None:
    """Return ONNX's definition of a node's operator, if it is a standard one."""
    try:
        return onnx.defs.get_schema(node.op_type, node.opset, node.domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def make_model(
    nodes: Sequence[Node],
    inputs: Mapping[str, Any],
    constants: Mapping[str, Array],
    outputs: Iterable[str],
) -> Any:
    """Return a `ModelProto` of some nodes. `inputs` has a `TypeProto` for each name."""
    graph = helper.make_graph(
        [node.proto for node in nodes],
        "piece",
        [helper.make_value_info(name, kind) for name, kind in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = dict[str, int]()
    for node in nested_nodes(nodes):
        opsets[node.domain] = max(opsets.get(node.domain, 1), _oldest_equal_opset(node))
    imports = {"": _ALWAYS_SUPPORTED_OPSET} | opsets
    opset_imports = [helper.make_opsetid(*each) for each in imports.items()]
    return helper.make_model(graph, opset_imports=opset_imports, ir_version=_IR_VERSION)


def load_nodes(
    nodes: Sequence[Node],
    inputs: Mapping[str, Any],
    constants: Mapping[str, Array],
    outputs: Sequence[str],
    **options: Any,
) -> "RuntimeSession":
    """Return a session for some nodes. Large constants reach it without being serialized."""
    readers = Counter(name for node in nodes for name in node.reads) + Counter(outputs)
    inner = {
        name: constants[name]
        for node in nodes
        if node.subgraphs
        for name in set(node.reads).difference(node.inputs).intersection(constants)
        if readers[name] == 1 and constants[name].nbytes <= _MAX_INNER_BYTES
    }
    constants = {name: x for name, x in constants.items() if name not in inner}
    large = {
        name: np.ascontiguousarray(x)
        for name, x in constants.items()
        if x.nbytes >= _MIN_EXTERNAL_BYTES and x.dtype.kind in "fiu" and not _is_custom(x)
    }
    small = {name: x for name, x in constants.items() if name not in large}
    model = make_model(nodes, inputs, small, outputs)
    _add_to_subgraphs(nodes, model.graph, inner)
    for name, x in large.items():
        kind, external = helper.np_dtype_to_tensor_dtype(x.dtype), onnx.TensorProto.EXTERNAL
        tensor = model.graph.initializer.add(
            name=name, data_type=kind, dims=x.shape, data_location=external
        )
        tensor.external_data.add(key="location", value="memory")
    return RuntimeSession(model, nodes, weights=large, **options)


def _add_to_subgraphs(nodes: Sequence[Node], graph: Any, constants: Mapping[str, Array]) -> None:
    """Give each subgraph the constants that it reads, so that they are not passed at every run."""
    for node, proto in zip(nodes, graph.node, strict=True):
        for attribute in proto.attribute if node.subgraphs else ():
            if subgraph := node.subgraphs.get(attribute.name):
                names = (name for name in external_reads(subgraph.nodes) if name in constants)
                attribute.g.initializer.extend(
                    numpy_helper.from_array(constants[name], name) for name in names
                )


def _oldest_equal_opset(node: Node) -> int:
    """A model may be newer than ONNX Runtime, although the operators that it uses are not."""
    if node.domain or node.opset <= _ALWAYS_SUPPORTED_OPSET or not (schema := schema_of(node)):
        return node.opset
    return max(int(schema.since_version), _ALWAYS_SUPPORTED_OPSET)


def parse_type(text: str) -> Any:
    """Return the `TypeProto` for ONNX Runtime's name of a type, such as "seq(tensor(float))"."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(parse_type(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(parse_type(inner))
    if kind == "tensor" and (number := dict(onnx.TensorProto.DataType.items()).get(inner.upper())):
        return helper.make_tensor_type_proto(number, None)
    return onnx.TypeProto()


class RuntimeSession:
    """An ONNX Runtime session for the model of some nodes. Its errors name the node at fault.

    With `optimize`, the graph optimizations are on, except those that change results. `weights` are
    constants that the model only names. If `profile` is given, ONNX Runtime writes a profile to a
    file whose name starts so.
    """

    def __init__(
        self,
        model: Any,
        nodes: Sequence[Node],
        threads: int = 1,
        profile: Path | None = None,
        optimize: bool = False,
        weights: Mapping[str, Array] | None = None,
    ) -> None:
        operators = {node.op_type for node in nested_nodes(nodes)}
        self._nodes, self._has_loops = nodes, not operators.isdisjoint(_LOOPS)
        self._is_one_node = len(nodes) == 1 and not (self._has_loops or nodes[0].subgraphs)
        self._is_one_node &= not (weights or model.graph.initializer)
        self._quick_work: list[object] | None = None
        options = onnxruntime.SessionOptions()
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        elif "QuantizeLinear" in operators:
            # Once they are fused into integer products, sums saturate on a CPU that lacks VNNI.
            options.add_session_config_entry("session.x64quantprecision", "1")
        # ONNX Runtime may go on reading these, so they live as long as the session.
        self._weights = list(
            map(onnxruntime.OrtValue.ortvalue_from_numpy, (weights or {}).values())
        )
        if weights:
            options.add_external_initializers(list(weights), self._weights)
        options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, threads
        # Threads that spin after a run would take the cores from the device's next kernels.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if profile:
            options.enable_profiling, options.profile_file_prefix = True, str(profile)
            # Weights that are packed ahead are left out of the profile.
            options.add_session_config_entry("session.disable_prepacking", "1")
        try:
            self.session = InferenceSession(
                model.SerializeToString(),
                options,
                ["CPUExecutionProvider"],
                enable_fallback=False,
                disabled_optimizers=_INEXACT_OPTIMIZERS,
            )
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise self._explained(error) from None
        self.output_types: dict[str, str] = {o.name: o.type for o in self.session.get_outputs()}
        self._has_numpy_outputs = all(map(_NUMPY_TYPES.fullmatch, self.output_types.values()))
        self._has_numpy_inputs = all(
            _NUMPY_TYPES.fullmatch(i.type) for i in self.session.get_inputs()
        )
        self._output_names = list(self.output_types)

    def run(self, feed: Mapping[str, Any], options: Any = None) -> dict[str, Any]:
        """Return the outputs by name. Ctrl-C ends the call promptly, unless it has `RunOptions`.

        That takes a second thread, which costs more than a small piece does. So a run is made
        directly if it has the same work to do as an earlier one that was quick, or if it is one
        node on small inputs, as in the arithmetic of shapes.
        """
        if self._is_one_node and _is_small(feed):
            return self._run(feed, options)
        work = None if self._has_loops else _describe_work(feed)
        is_quick, start = work is not None and work == self._quick_work, time.perf_counter()
        if is_quick or options or threading.current_thread() is not threading.main_thread():
            results = self._run(feed, options)
        else:
            results = self._run_interruptibly(feed)
        self._quick_work = work if time.perf_counter() - start < _QUICK_SECONDS else None
        return results

    def _run_interruptibly(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        options = onnxruntime.RunOptions()
        # Python handles a signal only in the main thread, and only between two of its own steps.
        result = Future[dict[str, Any]]()
        task = partial(self._run_into, result, feed, options)
        worker = threading.Thread(target=task, name="convsel-onnxruntime", daemon=True)
        try:
            worker.start()
            return result.result()
        finally:
            if not result.done() and worker.is_alive():
                options.terminate = True
                worker.join(_SECONDS_TO_STOP)

    def _run_into(self, result: Future[Any], feed: Mapping[str, Any], options: Any) -> None:
        try:
            result.set_result(self._run(feed, options))
        except BaseException as error:
            result.set_exception(error)

    def _run(self, feed: Mapping[str, Any], options: Any) -> dict[str, Any]:
        try:
            if self._has_numpy_outputs:
                if not self._has_numpy_inputs:
                    feed = {n: _to_ort_value(x) if _is_custom(x) else x for n, x in feed.items()}
                results = self.session.run(self._output_names, feed, options)
            else:
                given = {name: _to_ort_value(x) for name, x in feed.items()}
                results = map(_to_array, self.session.run_with_ort_values(None, given, options))
            return dict(zip(self.output_types, results, strict=True))
        except Exception as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> ArgumentError:
        by_name = {node.proto.name: node for node in nested_nodes(self._nodes)}
        message = str(error).removeprefix("[ONNXRuntimeError] : ")
        if "ValidateOpsetForDomain" in message:
            newest = max(by_name.values(), key=_oldest_equal_opset)
            return _HostUnsupportedError(
                f"{newest.label} has no kernel, and its operator set {newest.opset} is too new for"
                f" ONNX Runtime {onnxruntime.__version__}"
            )
        suspects = [
            by_name[name] for name in re.findall(r"node#[#\d]+", message) if name in by_name
        ]
        suspects = suspects or [
            node
            for node in by_name.values()
            if re.search(rf"\b{re.escape(node.op_type)}\b", message)
        ]
        node = suspects[-1] if suspects else self._nodes[0]
        message = message.replace(node.proto.name, node.name)[:600]
        if _NO_IMPLEMENTATION.search(message):
            return _HostUnsupportedError(
                f"{node.label} has no kernel, and ONNX Runtime cannot run it either: {message}"
            )
        return HostError(f"{node.label} failed in ONNX Runtime: {message}")


def _describe_work(feed: Mapping[str, Any]) -> list[object] | None:
    """Return what a run's time depends on: the shapes, and any small input, which may be a size."""
    try:
        return [(x.shape, x.size <= _MAX_PARAMETER_ELEMENTS and x.tobytes()) for x in feed.values()]
    except AttributeError:  # a sequence, or an optional input that is left out
        return None


def _is_small(feed: Mapping[str, Any]) -> bool:
    return all(isinstance(x, np.ndarray) and x.size <= _MAX_QUICK_ELEMENTS for x in feed.values())


def _is_custom(data: Any) -> bool:
    """Whether it is an array of a type that ml_dtypes adds to NumPy, such as bfloat16."""
    return isinstance(data, np.ndarray) and data.dtype.type.__module__ == "ml_dtypes"


def _to_ort_value(array: Array) -> Any:
    tensor = numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    data = tensor.raw_data
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _to_array(value: Any) -> Array:
    shape, element_type = tuple(value.shape()), value.element_type()
    data = ctypes.string_at(value.data_ptr(), raw_size(element_type, shape))
    return array_from_bytes(data, element_type, shape)
