"""The fuzzer, which runs random problems and hard data through every variant."""

import math
import os
import time
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import Any

from convsel.diagnostics.fuzzing.layer_fuzzer import LayerFuzzer
from convsel.diagnostics.fuzzing.result import FuzzResult, merge_results
from convsel.errors import (
    ArgumentError,
    WorkerError,
)
from convsel.problem.data_types import DataType
from convsel.problem.enums import Border, DataLayout, Gradient
from convsel.runtime.lookup import DeviceLike, device_name
from convsel.selection.constraints import MethodLike, constraints_of

FORMS: dict[str, dict[str, Any]] = {
    "plain": {
        "depth": None,
        "transposed": False,
        "gradient": None,
        "border": Border.ZEROS,
        "residual": False,
    },
    "3d": {"kernel_d": (1, 2, 3, 3, 3, 4)},
    "transposed": {"transposed": True},
    "input_gradient": {"gradient": Gradient.INPUT},
    "weight_gradient": {"gradient": Gradient.WEIGHT},
    "border": {"border": tuple(Border)[1:]},
    "residual": {"residual": True},
}
"""The fields of a problem that each `form` fixes."""


def fuzz(
    cases: int | None = None,
    seed: int = 0,
    *,
    seconds: float | None = None,
    cases_per_layer: int = 8,
    variants_per_layer: int | None = None,
    method: MethodLike = None,
    variant: str | None = None,
    data_type: DataType | str | None = None,
    data_layout: DataLayout | str | None = None,
    form: str | None = None,
    device: DeviceLike = None,
    executor: Executor | None = None,
    timeout: float = 120,
) -> FuzzResult:
    """Run random problems through every eligible variant, and compare with the reference.

    Kernels run in a child process, between guard bands and on poisoned scratch, so a crash, a
    hang or a stray write is found too. The first failure ends the run. It is shrunk to a minimal
    problem, and a fault report is written.

    Parameters
    ----------
    cases : int, optional
        The number of cases. The default is two layers' worth, or no limit if `seconds` is given.
    seed : int, default 0
        The seed of the problems and their data.
    seconds : float, optional
        A time budget.
    cases_per_layer : int, default 8
        How many cases share one layer's kernels. They differ in size, padding and data.
    variants_per_layer : int, optional
        Run only this many variants of each layer, which leaves time for more layers.
    method : ConvolutionMethod, str or a collection of them, optional
        Run only these methods.
    variant : str, optional
        Run only the variants whose names contain this.
    data_type : DataType or str, optional
        Draw only problems whose input has this type.
    data_layout : DataLayout or str, optional
        Draw only problems in this layout.
    form : str, optional
        Draw only one form: "plain", "3d", "transposed", "input_gradient", "weight_gradient",
        "border" or "residual".
    device : Device, str, or a pyopencl device or queue, optional
        The device to test.
    executor : concurrent.futures.Executor, optional
        Workers to share the layers among.
    timeout : float, default 120
        The seconds after which one run counts as a hang.

    Returns
    -------
    FuzzResult
        What was covered and found. It is true if nothing failed.

    Raises
    ------
    ArgumentError
        If an option is not valid, or the options allow no problem.
    WorkerError
        If a worker failed.

    Examples
    --------
    >>> import convsel
    >>> result = convsel.fuzz(2, method="gemm", device="numpy")
    >>> bool(result), result.cases
    (True, 2)
    """
    positive = {"cases": cases, "seconds": seconds, "timeout": timeout}
    positive |= {"cases_per_layer": cases_per_layer, "variants_per_layer": variants_per_layer}
    for name, value in positive.items():
        if value is not None and not value > 0:
            raise ArgumentError(f"{name} must be positive, not {value!r}")
    fixed: dict[str, Any] = {"data_type": DataType(data_type)} if data_type else {}
    if fixed.get("data_type") in (DataType.S32, DataType.QSYMM8_PER_CHANNEL):
        raise ArgumentError(f"data_type is that of the input, which cannot be {data_type}")
    fixed |= {"data_layout": DataLayout(data_layout)} if data_layout else {}
    if form and form not in FORMS:
        raise ArgumentError(f"form is {form!r:.40}; choose from {', '.join(FORMS)}")
    fixed |= FORMS[form] if form else {}
    _check_exists(fixed)
    fuzzer = LayerFuzzer(
        seed,
        fixed,
        replace(constraints_of(method, None, None), on_request=True),
        variant or "",
        variants_per_layer,
        device_name(device),
        timeout,
        time.time() + (seconds or math.inf),
    )
    total = cases or (math.inf if seconds else 2 * cases_per_layer)
    result = FuzzResult()
    with closing(_results(fuzzer, total, cases_per_layer, executor)) as parts:
        for part in parts:
            if not (result := merge_results(result, part)):
                break
    return result


def _check_exists(fixed: dict[str, Any]) -> None:
    if "D" in fixed.get("data_layout", "") and "depth" in fixed:
        raise ArgumentError(f"the form 'plain' is 2-D, so its layout is not {fixed['data_layout']}")
    needs_floats = fixed.get("gradient") or fixed.get("residual")
    if needs_floats and fixed.get("data_type", DataType.F32).is_quantized:
        raise ArgumentError("a gradient or a residual needs a floating-point data_type")


def _results(
    fuzzer: LayerFuzzer, total: float, per_layer: int, executor: Executor | None
) -> Generator[FuzzResult, None, None]:
    """Each layer's result. An executor is kept busy with a bounded number of them."""
    pending: set[Future[FuzzResult]] = set()
    try:
        for layer in count():
            size = int(min(per_layer, total - layer * per_layer))
            more = size > 0 and time.time() < fuzzer.deadline
            if more and executor is None:
                yield fuzzer(layer, size)
            elif more and executor:
                pending.add(executor.submit(fuzzer, layer, size))
            while len(pending) > (max(64, os.cpu_count() or 1) if more else 0):
                done, pending = wait(pending, return_when=FIRST_COMPLETED)
                yield from map(_result_of, done)
            if not more:
                return
    finally:
        for future in pending:
            future.cancel()


def _result_of(future: Future[FuzzResult]) -> FuzzResult:
    if (error := future.exception()) and not isinstance(error, ArgumentError):
        raise WorkerError(f"a worker failed: {type(error).__name__}: {error}") from error
    return future.result()
