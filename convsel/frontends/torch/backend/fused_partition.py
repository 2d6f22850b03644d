"""`FusedPartition`: a partition with fixed weights, compiled once and bound to each size."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from operator import getitem
from typing import Any

import torch

from convsel import engine
from convsel.errors import ArgumentError
from convsel.frontends.torch.backend.aten import BATCH_NORMS
from convsel.frontends.torch.backend.boundaries import dense_strides, in_memory_order
from convsel.frontends.torch.backend.importer import import_partition
from convsel.frontends.torch.backend.partitioning import Partition
from convsel.frontends.torch.backend.records import record, unfused_entry
from convsel.frontends.torch.running.devices import device_of, precision_settings
from convsel.frontends.torch.running.entries import Entry
from convsel.frontends.torch.running.launch import launch
from convsel.frontends.torch.running.settings import Settings
from convsel.frontends.torch.running.tensors import allocator_for
from convsel.graph.fusion import fuse
from convsel.graph.operators.convolution import Convolution
from convsel.graph.resizing import input_shape
from convsel.plan.symbolic import SizeTrace, derive

_SIZES_KEPT = 64
"""Sizes share their packed weights, so each takes little memory."""
_COMPILED_KEPT = 16
_TENSOR_ALIGNMENT = 64
"""The engine would copy every tensor of a run if one were not aligned."""

_Settings = tuple[engine.Device, bool, object]
"""The device, whether its runs are checked, and the settings of TF32 where they matter."""


class _NotCompiled(Exception):
    """These sizes are new, and a CUDA graph is being captured."""


class _SizedPartition:
    """The executable for one set of input sizes, and the layouts of its tensors."""

    def __init__(
        self, partition: Partition, executable: engine.GraphExecutable, inputs: list[Any]
    ) -> None:
        self._executable = executable
        given = zip(inputs, partition.input_orders, partition.module.graph.nodes, strict=False)
        self._input_layouts = [
            (position, dense_strides(tensor.shape, order), order)
            for position, (tensor, order, node) in enumerate(given)
            if node.name in executable.inputs  # a slice may have cut another off
        ]
        self._allocators = []
        *_, end = partition.module.graph.nodes
        for node, order in zip(end.args[0], partition.output_orders, strict=True):
            sizes, traced = executable.outputs[node.name].shape, node.meta["val"]
            shape = tuple(sizes[order.index(axis)] for axis in range(len(order)))
            strides = dense_strides(shape, order)
            self._allocators.append(allocator_for(shape, strides, traced.dtype, traced.device))

    def run(self, inputs: list[Any]) -> list[Any]:
        dense = []
        for position, strides, order in self._input_layouts:
            tensor = inputs[position]
            tensor = tensor if tensor.stride() == strides else in_memory_order(tensor, order)
            dense.append(tensor.clone() if tensor.data_ptr() % _TENSOR_ALIGNMENT else tensor)
        outputs = [allocate() for allocate in self._allocators]
        launch(self._executable, dense, outputs, self._executable.seconds)
        return outputs


class FusedPartition:
    """`constants` has a copy of each parameter, by its position among the outer graph's inputs."""

    def __init__(self, partition: Partition, constants: Mapping[int, Any]) -> None:
        self._partition = partition
        self._constants = [constants[position] for position in partition.parameters]
        settings = [Settings(*node.args[3:-1]) for node in partition.convolutions]
        self._device_name = settings[0].device if settings else ""
        results = (node.meta["val"] for node in partition.convolutions)
        self._follows_tf32 = any(each.is_cuda and each.dtype is torch.float32 for each in results)
        self._latest: tuple[object, _SizedPartition | None] = None, None
        """The last call's key and executable, which are found sooner than in the cache."""
        self._sized = engine.Cache(_SIZES_KEPT)
        self._compiled = deque[tuple[object, SizeTrace, engine.GraphExecutable]](
            maxlen=_COMPILED_KEPT
        )

    def run(self, inputs: list[Any], arguments: Sequence[Any]) -> list[Any]:
        """Return the outputs, or an empty list if the partition has to run unfused.

        `arguments` are those of the outer graph. The report finds its entries by their weights.
        """
        device = device_of(inputs[0].device, self._device_name)
        settings = device, engine.is_checking(device), self._follows_tf32 and precision_settings()
        key, (latest, sized) = (settings, *[each.shape for each in inputs]), self._latest
        if key != latest:
            try:
                make = partial(self._size, inputs, arguments, settings)
                sized = self._sized.get(key, make)
            except _NotCompiled:
                return []
            self._latest = key, sized
        return sized.run(inputs) if sized else []

    def _size(
        self, inputs: list[Any], arguments: Sequence[Any], settings: _Settings
    ) -> _SizedPartition | None:
        """Bind an executable to new sizes, or compile one if none can take them."""
        if inputs[0].is_cuda and torch.cuda.is_current_stream_capturing():
            raise _NotCompiled
        (device, is_checking, _), shapes = settings, [tuple(each.shape) for each in inputs]
        for compiled_for, trace, executable in self._compiled.copy():
            if compiled_for == settings and (values := trace.replay(shapes)):
                return _SizedPartition(self._partition, executable.bind(values), inputs)
        trace = SizeTrace(shapes)
        with trace.recording():
            compiled = self._compile(inputs, arguments, device, trace)
        if compiled and not is_checking:  # the checks are made for one size
            self._compiled.append((settings, trace, compiled))
        return _SizedPartition(self._partition, compiled, inputs) if compiled else None

    def record_unfused(self, arguments: Sequence[Any], reason: str) -> None:
        """Tell the report why the convolutions run one by one."""
        for node in self._partition.convolutions:
            self._record(node, arguments, unfused_entry(reason))

    def _compile(
        self, inputs: list[Any], arguments: Sequence[Any], device: engine.Device, trace: SizeTrace
    ) -> engine.GraphExecutable | None:
        partition, nodes = self._partition, list(self._partition.module.graph.nodes)
        try:
            if device is engine.NUMPY:
                raise ArgumentError("the NumPy device runs no graphs")
            if not all(each.numel() for each in inputs):
                raise ArgumentError("an input is empty")
            graph = import_partition(
                partition, inputs, self._shapes(inputs, device, trace), self._constants
            )
            fuse(graph)
            executable = engine.compile_graph(graph, device)
        except ArgumentError as refusal:
            self.record_unfused(arguments, str(refusal))
            return None
        selections = {c.node: c.selection for s in executable.sections for c in s.convolutions}
        for each in graph.operators:
            if isinstance(each, Convolution):
                node, selection = nodes[each.nodes[0]], selections[each.nodes[0]]
                fused = _fused_names(node, each)
                entry = Entry("", selection.method, selection.variant, selection.reason, fused)
                self._record(node, arguments, entry)
        return executable

    def _shapes(
        self, inputs: list[Any], device: engine.Device, trace: SizeTrace
    ) -> list[tuple[int, ...]]:
        """The inputs' shapes, which are symbolic wherever PyTorch traced them so."""
        shapes = []
        for number, node in zip(
            range(len(inputs)), self._partition.module.graph.nodes, strict=False
        ):
            is_open = [not isinstance(size, int) for size in node.meta["val"].shape]
            shape = derive(getitem, trace.inputs, number)
            shapes.append(input_shape(trace, shape, is_open, device.facts))
        return shapes

    def _record(self, convolution: Any, arguments: Sequence[Any], entry: Entry) -> None:
        for index in self._partition.sources(convolution.args[1]):
            record(arguments[self._partition.parameters[index]], entry)


def _fused_names(node: Any, convolution: Convolution) -> tuple[str, ...]:
    """What fusion has made part of a convolution, in the words of the report."""
    names = []
    if convolution.filter_scales is not None:
        has_norm = any(user.target in BATCH_NORMS for user in node.users)
        names.append("batch norm" if has_norm else "a constant factor")
    if convolution.residual:
        names.append("the residual")
    if function := convolution.problem.act_info.function:
        names.append(str(function))
    return tuple(names)
