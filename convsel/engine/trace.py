"""`Trace`: every launch of one run, with its buffers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.errors import ArgumentError
from convsel.plan.steps import Operands, Product, TraceStep
from convsel.problem.enums import Gradient
from convsel.reference.accuracy import Contract
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.device import Device
from convsel.runtime.guarded import POISONS
from convsel.runtime.jobs import GuardedJob, feed
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.selection.job import Job

MAX_TRACED_BYTES = 2**30


@dataclass(frozen=True)
class Stage:
    """One kernel launch of a `Trace`.

    Attributes
    ----------
    kernel : str
        The kernel's name.
    file : str
        Its source file, relative to ``cl_kernels/``.
    arguments : tuple
        The names of its buffers and the values of its scalar arguments.
    global_size, local_size : tuple of int
        The OpenCL work sizes.
    seconds : float
        The time that it took.
    buffers : mapping of str to numpy.ndarray
        A copy of each buffer that it wrote.
    axes : mapping of str to str
        What the axes of each of those buffers mean.
    departure : str or None
        How those buffers differ from the ones that the method's NumPy version computes, or None
        if they agree.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> layer = convsel.configure(np.ones((1, 3, 8, 8), "f"), np.ones((4, 3, 3, 3), "f"))
    >>> last = layer.trace().stages[-1]
    >>> last.axes["dst"], last.buffers["dst"].shape
    ('image, channel, y, x', (1, 4, 6, 6))
    """

    kernel: str
    file: str
    arguments: tuple[str | int, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    seconds: float
    buffers: Mapping[str, NDArray[Any]]
    axes: Mapping[str, str]
    departure: str | None
    """How its buffers differ from those of the method's NumPy version, if they do."""

    def __str__(self) -> str:
        lines = [
            f"{self.kernel} ({self.file}): {self.seconds * 1e3:.3g} ms,"
            f" global {self.global_size}, local {self.local_size}",
            f"  arguments: {', '.join(map(str, self.arguments))}",
        ]
        for name, values in self.buffers.items():
            lines.append(f"  wrote {name}: {values.dtype} {values.shape} as ({self.axes[name]})")
        return "\n".join(lines + [f"  DEPARTS: {self.departure}"] * bool(self.departure))


@dataclass(frozen=True)
class Trace:
    """The launches of one run, from `ConvolutionLayer.trace`. Print it for a summary.

    Attributes
    ----------
    variant : str
        The name of the variant that ran.
    stages : tuple of Stage
        The launches that pack the weights and then those of the run, in order.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> layer = convsel.configure(np.ones((1, 3, 8, 8), "f"), np.ones((4, 3, 3, 3), "f"))
    >>> trace = layer.trace()
    >>> trace.first_departure is None, trace.buffers["dst"].shape
    (True, (1, 4, 6, 6))
    """

    variant: str
    stages: tuple[Stage, ...]

    @property
    def buffers(self) -> dict[str, NDArray[Any]]:
        """Every buffer by name, as it was last written."""
        return {name: values for stage in self.stages for name, values in stage.buffers.items()}

    @property
    def first_departure(self) -> Stage | None:
        """The first stage that departs from the NumPy version, or None if all agree."""
        return next((stage for stage in self.stages if stage.departure), None)

    def __str__(self) -> str:
        first = self.first_departure
        verdict = (
            f"The first stage that departs from NumPy is {first.kernel} ({first.file})."
            if first
            else "Every stage agrees with NumPy."
        )
        stages = (f"{number}. {stage}" for number, stage in enumerate(self.stages, start=1))
        return "\n".join([self.variant, *stages, verdict])


def trace(
    device: Device,
    job: Job,
    x: NDArray[Any],
    w: NDArray[Any],
    b: NDArray[Any],
    *residual: NDArray[Any],
) -> Trace:
    """Run a job in buffers of its own, twice, as the first launch of a kernel is slow."""
    p, plan = job.problem, job.plan
    if not isinstance(device, OpenCLDevice | CudaDevice):
        raise ArgumentError("a trace is of kernels, so it needs an OpenCL device, not NumPy")
    if not x.size:
        raise ArgumentError("the batch is empty, so nothing is launched")
    size = (
        sum(p.tensor_bytes.values())
        + job.demand.packed_bytes
        + plan.workspace_bytes * len(plan.run)
    )
    if size > MAX_TRACED_BYTES:
        raise ArgumentError(
            f"a trace would hold {size:,} bytes, and the limit is {MAX_TRACED_BYTES:,};"
            " trace a smaller batch or image"
        )
    executor, stages = GuardedJob(device, job), list[Stage]()
    operands = Operands(p, x.reshape(p.src_shape), w.reshape(p.weights_shape))
    inputs = feed(executor, p, x, w, b, *residual)
    with device.lock, np.errstate(all="ignore"):
        launches = [launch for launch, _ in executor.steps(inputs, POISONS[0])]
        for launch, seconds in executor.steps(inputs, POISONS[0]):
            step = TraceStep(operands, launch, launches[len(stages) - 1], executor.read)
            found = [product] if (product := job.variant.product(step)) else []
            if len(stages) + 1 == len(launches):
                found.append(_output(executor, Contract(p, x, w, b, *residual)))
            departures = [f"in {each.name}, {each.departure}" for each in found if each.departure]
            stages.append(
                Stage(
                    launch.kernel,
                    launch.program.path,
                    launch.listed_arguments,
                    launch.global_size,
                    launch.local_size,
                    seconds,
                    {each.name: each.values for each in found},
                    {each.name: each.axes for each in found},
                    "; ".join(departures) or None,
                )
            )
    return Trace(job.name, tuple(stages))


def _output(executor: GuardedJob, contract: Contract) -> Product:
    p = executor.job.problem
    y = executor.output(contract.expected.shape)
    places = "z, y, x" if p.depth else "y, x"
    axes = "filter, " if p.gradient is Gradient.WEIGHT else "image, "
    axes += f"{places}, channel" if p.channels_last else f"channel, {places}"
    return Product("dst", axes, y, contract.violation(y))
