"""One problem with its data, and the ways that convsel runs it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

import convsel
from convsel import ConvProblem, DataLayout, Device, Tensor
from convsel.reference.accuracy import Contract
from convsel.runtime.measuring.measure import random_values
from convsel.runtime.tensors.arrays import to_host
from convsel.selection.constraints import Constraints
from convsel.selection.evidence import Evidence
from convsel.selection.selector import select

_DISTINCT_IMAGES = 5
"""A large batch repeats these, which makes it much quicker to set up."""


@dataclass(frozen=True)
class Side:
    """One library's way to run one problem, with everything prepared and resident."""

    library: str
    layout: str
    """"nchw" or "nhwc"; for convsel on host arrays, "numpy"."""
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
        distinct = (min(problem.batch, _DISTINCT_IMAGES), *problem.src_shape[1:])
        self._images = random_values(rng, distinct, problem.data_type)
        self.x = self.src(DataLayout.NCHW)
        self.w = random_values(rng, problem.weights_shape, problem.weights_type)
        if problem.data_type.is_quantized:
            self.w //= 2  # without VNNI, ONNX Runtime saturates on weights of more than 7 bits
        self.b = random_values(rng, (problem.out_channels,), problem.bias_type)

    def src(self, layout: DataLayout) -> NDArray[Any]:
        """The input in a layout."""
        return to_layout(self._images, layout)[np.arange(self.problem.batch) % len(self._images)]

    def check(self, side: Side) -> None:
        """Check the last image with the oracle: convsel by its contract, and a peer loosely."""
        y, expected = side.result()[-1:], self._contract.expected
        if side.library == "convsel":
            self._contract.check(y)
            return
        allowed = 1 if self.problem.data_type.is_quantized else 0.02 * np.abs(expected).max()
        if not np.abs(y.astype(np.float64) - expected).max() <= allowed:
            raise convsel.AccuracyError(f"{side.library} is wrong for {self.problem}")

    @cached_property
    def _contract(self) -> Contract:
        return Contract(replace(self.problem, batch=1), self.x[-1:], self.w, self.b)


def to_layout(array: NDArray[Any], layout: DataLayout) -> NDArray[Any]:
    """An NCHW array as a contiguous one of a layout."""
    return np.ascontiguousarray(np.moveaxis(array, 1, 3) if layout is DataLayout.NHWC else array)


def convsel_sides(case: Case, device: Device, portable: bool) -> Iterator[Side]:
    """Default selection in both layouts, and on a CPU also from and to NumPy arrays."""
    for layout in (DataLayout.NCHW, DataLayout.NHWC):
        yield from _layout_sides(case, device, layout, portable)


def _layout_sides(case: Case, device: Device, layout: DataLayout, portable: bool) -> Iterator[Side]:
    problem, x = replace(case.problem, data_layout=layout), case.src(layout)
    # The cost model's own choice, whatever the tuning store or the known-config table holds.
    limits, model_alone = Constraints(portable=portable), Evidence(tables=False)
    pinned = select(problem, device.facts, limits, model_alone).selection.variant
    layer = convsel.configure(problem, variant=pinned, device=device)
    src = Tensor.from_numpy(
        x, data_layout=layout, quantization_info=problem.src_quantization, device=device
    )
    dst = layer.run(src, weights=to_layout(case.w, layout), biases=case.b)
    variant = layer.selection.variant

    def as_nchw(y: NDArray[Any]) -> NDArray[Any]:
        return np.moveaxis(y, 3, 1) if layout is DataLayout.NHWC else y

    def start() -> None:
        layer.run(src, out=dst)

    yield Side(
        "convsel",
        layout.lower(),
        start,
        lambda: as_nchw(to_host(layer.run(src).array[-1:])),
        device.sync,
        variant,
    )
    if device.facts.kind == "cpu":
        yield Side(
            "convsel", "numpy", lambda: layer.run(x), lambda: as_nchw(layer.run(x)), detail=variant
        )
