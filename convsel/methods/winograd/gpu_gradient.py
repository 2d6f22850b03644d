"""WINOGRAD's weight gradient on a GPU, around GEMM's; see cl_kernels/gradient/gpu_winograd.cl."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner, tensor_buffers
from convsel.methods.gradient.gpu import tiled_variants
from convsel.methods.gradient.parts import operand_bytes
from convsel.methods.gradient.tensor_cores import tensor_variants
from convsel.methods.winograd.tiling import Tiling
from convsel.plan.compose import Part, join
from convsel.plan.plan import Buffer, Launch, Plan, Role, View
from convsel.plan.steps import Product, TraceStep
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout
from convsel.problem.problem import ConvProblem

_FEWEST_CHANNELS = 8
"""With fewer, the transforms alone take longer than the products that they spare."""
_MATRICES = {"src": "inputs", "weights": "gradients", "dst": "sums"}
"""What the tensors of the inner problem hold."""


@lru_cache(16)
def _pointwise_problem(p: ConvProblem, tiling: Tiling) -> ConvProblem:
    """The inner problem. It has no fast math, as the transforms would magnify TF32's rounding."""
    return ConvProblem(
        batch=tiling.tiles(p),
        in_channels=tiling.points * p.kernel_d * p.in_channels,
        out_channels=tiling.points * p.out_channels,
        groups=tiling.points * p.groups,
        height=1,
        width=1,
        kernel_h=1,
        kernel_w=1,
        data_layout=DataLayout.NHWC,
        data_type=p.data_type.real,
    ).weight_gradient()


@dataclass(frozen=True)
class StagedWinogradGradient(Variant):
    """Runs all tiles at once, through three matrices in workspace."""

    tiling: Tiling
    inner: Variant

    features = EVERY_FEATURE
    method = ConvolutionMethod.WINOGRAD
    kind = "gpu"

    @property
    def name(self) -> str:
        """The variant's name, such as winograd_gradient_f5x2_gpu_64x64x16."""
        multiply = self.inner.name.removeprefix("gemm_gradient_")
        return f"winograd_gradient_{self.tiling.name}_{multiply}"

    @property
    def family(self) -> object:
        """Each tiling and multiply counts as a kernel of its own."""
        return StagedWinogradGradient, self.tiling, self.inner.family

    @property
    def is_portable(self) -> bool:
        """Whether the multiply is plain OpenCL C."""
        return self.inner.is_portable

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, and the writing and reading of the matrices."""
        q, units = _pointwise_problem(p, self.tiling), facts.compute_units
        multiply, sizes = self.inner.demand(q, facts, _inner_budget(q, budget)), q.tensor_bytes
        moved, read = sizes["src"] + sizes["weights"], operand_bytes(p)
        work = costs.kernel_work(
            "gradient_winograd_gpu",
            spilled=moved / units * costs.shared_misses(moved),
            sums=sizes["dst"] / units,
            memory=read / units * costs.shared_misses(read + moved),
            transform=1,
            **{"nhwc" if p.channels_last else "nchw": moved / units},
        )
        return Demand(
            multiply.costs + work,
            0,
            multiply.workspace_bytes + _buffer_bytes(q),
            multiply.launches + 3,
        )

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on loop iterations, set by recomputing taps that are not finite."""
        return self.tiling.tiles(p) * (self.tiling.points + 2) * (p.kernel_h * p.kernel_w + 1)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the transforms of both operands, the multiply, and the transform of its sums."""
        q, planner = _pointwise_problem(p, self.tiling), Planner(p, facts)
        shape = {"CPU": 0, "VEC": 1, "ADDERS": 1, "PLANE_CIN": p.group_in_channels}
        program = planner.program("gradient/gpu_winograd.cl", self.tiling.defines | shape)
        matrices = [
            Buffer(buffer, q.tensor_bytes[n], Role.SCRATCH) for n, buffer in _MATRICES.items()
        ]
        common = (*tensor_buffers(p, 0), *matrices)
        links = {each.name: View(each.name) for each in common}

        def transform(kernel: str, matrix: Buffer) -> Launch:
            items = matrix.size // (p.real_bytes * self.tiling.points)
            given = {matrix.name: View(matrix.name)}
            return planner.launch_per_item(program, kernel, items, **given, tiles=q.batch)

        kernels = "transform_inputs", "transform_gradients", "transform_points"
        *first, last = map(transform, kernels, matrices)
        inner = self.inner.plan(q, facts, _inner_budget(q, budget))
        parts = (
            Part("operands", Plan(common, (), tuple(first)), links),
            Part("points", inner, {name: View(buffer) for name, buffer in _MATRICES.items()}),
            Part("taps", Plan(common, (), (last,)), links),
        )
        return join(parts, common)

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the transforms of the two operands."""
        if step.launch.part != "operands":
            return None
        name, p = step.launch.kernel.removeprefix("transform_"), step.operands.problem
        if name == "inputs":
            expected = self.tiling.transformed_inputs(step.operands, 0, self.tiling.tiles(p))
        else:
            expected = self.tiling.transformed_gradients(step.operands).swapaxes(2, 3)
        expected = np.moveaxis(expected, 2, 0)
        values = step.read(name).view(p.data_type.real.dtype)[: expected.size]
        return Product.compared(
            name, "tile, group, point, channel", values.reshape(expected.shape), expected
        )


def _buffer_bytes(q: ConvProblem) -> int:
    return sum(q.tensor_bytes[name] for name in _MATRICES)


def _inner_budget(q: ConvProblem, budget: int) -> int:
    return max(budget - _buffer_bytes(q), 0)


def staged_variants(p: ConvProblem, facts: DeviceFacts, tilings: list[Tiling]) -> list[Variant]:
    """Variants with the larger tiles of the fastest multiply.

    There are none for 16-bit types on tensor cores, where GEMM is faster.
    """
    few = min(p.kernel_d * p.group_in_channels, p.group_out_channels) < _FEWEST_CHANNELS
    if few or (facts.tensor_cores and p.data_type.size == 2):
        return []
    found: list[Variant] = []
    for tiling in tilings:
        try:
            q = _pointwise_problem(p, tiling)
        except ValueError:  # a matrix would have more elements than kernels can index
            continue
        multiplies = tensor_variants(q, facts)[:4] or tiled_variants(q, facts)[:2]
        found += [StagedWinogradGradient(tiling, each) for each in multiplies]
    return found
