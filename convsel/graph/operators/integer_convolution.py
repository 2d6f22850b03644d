"""`IntegerConvolution`: an 8-bit convolution with the epilogue of cl_kernels/common/rescale.h."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from convsel.graph.operators.base import LayoutChoice, OperatorPlan
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.target import Target
from convsel.graph.values import Array, Value
from convsel.methods.common.planner import CHANNEL_PADDING
from convsel.methods.common.ranges import on_ranges
from convsel.plan.plan import Argument, Buffer, Launch, Plan, Program, Role, View
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.rescaling import Rescaling, ResidualSum, Rounding
from convsel.selection.job import Job

_NO_ROUNDING = Rounding(1.0, 0, 0, 0)


@dataclass
class RescaledJob(Job):
    """A job that runs with another epilogue than its problem states."""

    rescaling: Rescaling | None = None


@dataclass(eq=False, kw_only=True)
class IntegerConvolution(Convolution):
    """Gives int32 sums, or their `rescaling`.

    The problem has no epilogue. Its output type only has the size of the true one, and its scales
    are 1, so that layers of one shape share a choice of variant.
    """

    rescaling: Rescaling | None = None
    src_zero: Value | None = None
    """The source's zero point, if it is computed. The problem then has the type's highest value,
    which allows for the largest sums."""
    src_scale: Value | None = None
    """A computed factor of all the scales. Like `src_zero`, it has one element."""

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source, then whichever there are of the residual, its zero point and its scale."""
        return (*super().inputs, *(each for each in (self.src_zero, self.src_scale) if each))

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return the chosen variant's plan, with this epilogue and these further inputs."""
        planned = super().plan(layout, target)
        plan, parameters = planned.plan, dict(planned.parameters)
        inputs = {"residual": self.residual, "src_zero": self.src_zero, "src_scale": self.src_scale}
        buffers = {each.name: each for each in plan.buffers}
        buffers |= {name: Buffer(name, v.nbytes, Role.INPUT) for name, v in inputs.items() if v}
        if self.rescaling:
            parameters["bias"] = partial(_constants, self.rescaling, self.src.dtype)
            buffers["bias"] = Buffer("bias", parameters["bias"]().nbytes, Role.PARAMETER)
        facts = target.usable_facts(self.problem.data_type)
        run = tuple(self._extended(each, facts) for each in plan.run)
        plan = Plan(tuple(buffers.values()), plan.prepare, run, plan.paced)
        if self.src_zero:
            plan = _with_computed_padding(plan, self.src_zero, target)
        assert planned.job
        job = planned.job
        rescaled = RescaledJob(**{each.name: getattr(job, each.name) for each in fields(Job)})
        rescaled.plan, rescaled.rescaling = job.plan, self.rescaling
        placed = partial(on_ranges, plan, job.problem)
        return replace(planned, plan=plan, parameters=parameters, job=rescaled, placed=placed)

    def _extended(self, launch: Launch, facts: DeviceFacts) -> Launch:
        """Add what cl_kernels/common/conv.h declares after `layer`, if the kernel takes that."""
        if "layer" not in launch.arguments:
            return launch
        defines, added = dict(launch.program.defines), dict[str, Argument]()
        if r := self.rescaling:
            defines |= {
                "RESCALED": 1,
                "LEFT_SHIFT": 0,
                "ROUNDS_TWICE": int(r.first_rounding is not None),
                "RESIDUAL": int(r.residual is not None),
                "ACTIVATION": str(r.activation.function or "IDENTITY"),
                "HAS_TABLE": int(r.table is not None),
            }
            has_intrinsics = any(dot.spelling.startswith("INTRINSIC") for dot in facts.dots)
            if r.table is not None and facts.vector_width == 16 and has_intrinsics:
                defines["HAS_INTRINSICS"] = 1
        if self.residual:
            added["residual"] = View("residual")
        if self.src_zero or self.src_scale:
            defines["COMPUTED_QUANTIZATION"] = 1
            added["src_zero"] = View("src_zero") if self.src_zero else None
            added["src_scale"] = View("src_scale") if self.src_scale else None
        arguments = dict[str, Argument]()
        for name, value in launch.arguments.items():
            arguments |= {name: value, **(added if name == "layer" else {})}
        arguments["bias"] = View("bias")  # a joined plan's view has the former size
        return replace(launch, program=Program(launch.program.path, defines), arguments=arguments)


def _with_computed_padding(plan: Plan, zero: Value, target: Target) -> Plan:
    """Some kernels read their padding from a table, which each run then fills first."""
    if not (table := next((each for each in plan.buffers if each.name == "padding"), None)):
        return plan
    broadcast = Elementwise(
        formula=Value((1,), zero.dtype), output=Value((table.size,), zero.dtype)
    )
    (fill,) = broadcast.plan(LayoutChoice(((),), (0,)), target).plan.run
    arguments = {**fill.arguments, "dst": View("padding"), "src1": View("src_zero")}
    scratch = Buffer("padding", table.size, Role.SCRATCH)
    buffers = tuple(scratch if each is table else each for each in plan.buffers)
    return replace(plan, buffers=buffers, run=(replace(fill, arguments=arguments), *plan.run))


@np.errstate(all="ignore")
def kernel_factors(r: Rescaling) -> tuple[Array, Array]:
    """Return the kernel's scalars, and its rows of scales and shifts, in float32.

    The division by a rounding's scale is folded into the multiplication before it.
    """
    first, last = (each or _NO_ROUNDING for each in (r.first_rounding, r.rounding))
    unit = 1.0 if r.activation.function else last.scale
    rows = np.array([r.scales, r.shifts]) / (first.scale if r.residual else unit)
    scalars = [first.low, first.high, *np.divide(r.residual or ResidualSum(), unit)]
    scalars += [r.activation.a, r.activation.b, 1 / last.scale, last.low, last.high]
    return np.array(scalars, np.float32), rows.astype(np.float32)


def _constants(r: Rescaling, dtype: np.dtype[Any]) -> Array:
    """Return the bytes of the kernel's `Rescaling`, and of the rows that follow it."""
    (scalars, rows), last = kernel_factors(r), r.rounding or _NO_ROUNDING
    unsigned_zero = last.zero - np.iinfo(dtype).min
    words = [last.zero, unsigned_zero * 0x10001, (unsigned_zero + last.low) * 0x1010101, 0, 0, 0]
    table = (np.zeros(256, dtype) if r.table is None else r.table).reshape(2, 8, 16)
    changes = table ^ np.pad(table, ((0, 0), (1, 0), (0, 0)))[:, :-1]
    padded_rows = np.pad(rows, ((0, 0), (0, CHANNEL_PADDING)))
    parts = scalars, np.array(words).astype(np.int32), table, changes, padded_rows
    return np.concatenate([each.ravel().view(np.uint8) for each in parts])
