"""One problem with its data, and the ways that convsel runs it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import convsel
from convsel import ConvolutionLayer, ConvProblem, DataLayout, Device, QuantizationInfo, Tensor
from convsel.problem.enums import Gradient
from convsel.reference.accuracy import Contract
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.graphs import Graph
from convsel.runtime.measuring.measure import random_values
from convsel.runtime.tensors.arrays import to_host
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.selection.tuning_data import TuningData

_DISTINCT_IMAGES = 5
"""A large batch repeats these, which makes it much quicker to set up."""
GRAPH_RUNS = 10


@dataclass(frozen=True)
class Side:
    """One library's way to run one problem, with everything prepared and resident."""

    library: str
    layout: str
    """"nchw" or "nhwc"; for convsel's other ways, "numpy", "opencl" or "changing"."""
    call: Callable[[], object]
    result: Callable[[], NDArray[Any]]
    """The output of one call as NCHW, or at least its last image."""
    wait: Callable[[], object] = lambda: None
    detail: str = ""
    runs_per_call: int = 1


class Case:
    """An NCHW problem with random data."""

    def __init__(self, problem: ConvProblem) -> None:
        rng = np.random.default_rng(0)
        self.problem = problem
        self.checked = slice(None if problem.gradient is Gradient.WEIGHT else -1, None)
        """The part of the result that is checked: the last image, or all the weights."""
        distinct = (min(problem.batch, _DISTINCT_IMAGES), *problem.src_shape[1:])
        self._images = random_values(rng, distinct, problem.data_type)
        self.x = self.src(DataLayout.NCHW)
        self._per_image = problem.gradient is Gradient.WEIGHT
        shape = (
            (distinct[0], *problem.weights_shape[1:]) if self._per_image else problem.weights_shape
        )
        self._filters = random_values(rng, shape, problem.weights_type)
        self._repeats = np.arange(problem.batch) % len(self._images)
        self.w = self._filters[self._repeats] if self._per_image else self._filters
        if problem.data_type.is_quantized:
            self.w //= 2  # without VNNI, ONNX Runtime saturates on weights of more than 7 bits
        self.b = random_values(rng, problem.bias_shape, problem.bias_type)
        self._contract = self._make_contract()

    def src(self, layout: DataLayout) -> NDArray[Any]:
        """The input in a layout."""
        return to_layout(self._images, layout)[np.arange(self.problem.batch) % len(self._images)]

    def check(self, side: Side) -> None:
        """Check a result with the oracle: convsel by its contract, and a peer loosely."""
        y, expected = side.result()[self.checked], self._contract.expected
        if side.library == "convsel":
            self._contract.check(y)
            return
        allowed = 1 if self.problem.data_type.is_quantized else 0.02 * np.abs(expected).max()
        if not np.abs(y.astype(np.float64) - expected).max() <= allowed:
            raise convsel.AccuracyError(f"{side.library} is wrong for {self.problem}")

    def _make_contract(self) -> Contract:
        if self._per_image:  # each image counts as often as it is repeated
            dy = (self._filters.astype(np.float64).T * np.bincount(self._repeats)).T
            return Contract(replace(self.problem, batch=len(dy)), self._images, dy, None)
        return Contract(replace(self.problem, batch=1), self.x[-1:], self.w, self.b)


def to_layout(array: NDArray[Any], layout: DataLayout) -> NDArray[Any]:
    """An NCHW array as a contiguous one of a layout."""
    return np.ascontiguousarray(np.moveaxis(array, 1, -1) if layout.channels_last else array)


@dataclass(frozen=True)
class Way:
    """A layer whose kernels are built, and its input on the host. Nothing has run yet."""

    name: str
    """The `layout` of its `Side`."""
    problem: ConvProblem
    layer: ConvolutionLayer
    x: NDArray[Any]

    def sides(self, case: Case) -> Iterator[Side]:
        """On resident tensors, through CUDA in a graph. On a CPU, also from and to NumPy arrays."""
        problem, layer, x = self.problem, self.layer, self.x
        layout, device, variant = problem.data_layout, layer.device, layer.selection.variant

        def resident(values: NDArray[Any], quantization: QuantizationInfo | None) -> Tensor:
            return Tensor.from_numpy(
                values, data_layout=layout, quantization_info=quantization, device=device
            )

        src = resident(x, problem.src_quantization)
        weights = resident(to_layout(case.w, layout), problem.weights_quantization)
        dst = layer.run(src, weights=weights, biases=case.b)

        def as_nchw(y: NDArray[Any]) -> NDArray[Any]:
            return np.moveaxis(y, -1, 1) if layout.channels_last else y

        def start() -> None:
            layer.run(src, out=dst)

        def result() -> NDArray[Any]:
            return as_nchw(to_host(layer.run(src).array[case.checked]))

        if isinstance(device, CudaDevice):
            device.sync()
            replay = Graph(device, start, GRAPH_RUNS).replay
            yield Side("convsel", self.name, replay, result, device.sync, variant, GRAPH_RUNS)
        else:
            yield Side("convsel", self.name, start, result, device.sync, variant)
        if device.facts.kind == "cpu" and self.name != "changing":
            from_host = partial(layer.run, x)
            yield Side("convsel", "numpy", from_host, lambda: as_nchw(from_host()), detail=variant)


def convsel_ways(
    case: Case, device: Device, portable: bool, changing: bool = False, opencl: bool = False
) -> list[Way]:
    """Configure the default choice in both layouts, and in the other ways that are asked for."""
    ways = []
    for layout in (DataLayout.NCHW, DataLayout.NHWC):
        problem = replace(case.problem, data_layout=layout)
        x = case.src(layout) if layout.channels_last else case.x
        wanted = {layout.lower(): (problem, device)}
        if opencl and isinstance(device, CudaDevice):
            wanted["opencl"] = problem, device.compiler
        if changing:
            wanted["changing"] = replace(problem, dynamic_weights=True), device
        for name, (own, place) in wanted.items():
            variant = _chosen_variant(own, place, portable)
            ways.append(Way(name, own, convsel.configure(own, variant=variant, device=place), x))
    return ways


def _chosen_variant(problem: ConvProblem, device: Device, portable: bool) -> str:
    """The cost model's own choice, whatever the tuning store or the known-config table holds."""
    limits, model_alone = Constraints(portable=portable), TuningData(tables=False)
    return select(
        problem, device.facts_for(problem.data_type), limits, model_alone
    ).selection.variant
