"""`DepthPasses`: the transform across the planes of a volume's blocks."""

from collections.abc import Callable

from convsel.methods.common import costs
from convsel.methods.common.planner import PACKING_DEFINES, Planner
from convsel.methods.fft.planes import Plane, radices, roots_of_unity, stage_defines
from convsel.plan.plan import Argument, Launch, Program
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.variant import Costs
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_LINE_VALUES = 4096
"""The complex floats in a GPU work-group's local memory. More would lower the occupancy."""


class DepthPasses:
    """The launches of cl_kernels/fft/depth.cl, on spectra in runs of `run` elements."""

    def __init__(self, p: ConvProblem, facts: DeviceFacts, plane: Plane, run: int) -> None:
        self.p, self.facts, self.plane = p, facts, plane
        self.cpu = facts.kind == "cpu"
        self.elements = plane.size // (facts.vector_width if self.cpu else 1)
        self.depthwise = p.group_in_channels == p.group_out_channels == 1
        self.launches = 1 if self.depthwise else 2
        self.columns = self.threads = 1
        if not self.cpu:
            room = min(facts.local_bytes // 8, _LINE_VALUES * 4 // p.real_bytes) // plane.depth
            self.columns = min(run, 1 << max(room.bit_length() - 1, 0))
            wanted = round_up(ceil_div(plane.depth * self.columns, 8), 32)
            self.threads = min(wanted, facts.max_group_size, 256)

    def add_to_plan(
        self, planner: Planner, defines: dict[str, int | str]
    ) -> Callable[[Argument, Argument, int, int], list[Launch]]:
        """Add the last packing launch, and return a function that gives a round's launches."""
        p, depth = self.p, self.plane.depth
        depth_defines = defines | stage_defines("D", depth) | {"ALONE": int(self.depthwise)}
        depth_defines |= {
            "COLUMNS": self.columns,
            "THREADS": self.threads,
            "LOCAL_PLANE": int(not self.cpu),
        }
        table = roots_of_unity(depth).astype(p.data_type.real.dtype)
        roots = planner.constant("depth_roots", table)

        def on_lines(program: Program, kernel: str, blocks: int, /, **more: Argument) -> Launch:
            jobs = blocks * self.elements // self.columns
            if self.cpu:
                return planner.launch_spread(program, kernel, jobs, roots=roots, **more)
            return planner.launch_groups(program, kernel, jobs, self.threads, roots=roots, **more)

        def forward(program: Program, inputs: Argument, blocks: int) -> Launch:
            return on_lines(program, "forward_depth", blocks, inputs=inputs, blocks=blocks)

        packer, program = (
            planner.program("fft/depth.cl", PACKING_DEFINES | depth_defines | {"PACKING": packing})
            for packing in (1, 0)
        )
        planner.prepare.append(forward(packer, None, p.out_channels * p.group_in_channels))

        def launches(inputs: Argument, products: Argument, first: int, pairs: int) -> list[Launch]:
            ends = {"inputs": inputs, "products": products, "step_d": self.plane.steps(p)[0]}
            ends |= {"first": first, "pairs": pairs}
            last = on_lines(program, "inverse_depth", pairs * p.out_channels, **ends)
            return (
                [last]
                if self.depthwise
                else [forward(program, inputs, pairs * p.in_channels), last]
            )

        return launches

    def loop_rounds(self) -> int:
        """A bound on a GPU work-item's loop iterations."""
        places = ceil_div(self.plane.depth * self.columns, self.threads) + 1
        return places * (self.p.group_in_channels + 2 * len(radices(self.plane.depth)) + 4)

    def costs(self, pairs: int) -> Costs:
        """Count one round's work, under the prices of the same work on planes."""
        p, depth, stages = self.p, self.plane.depth, radices(self.plane.depth)
        block = costs.per_compute_unit(pairs * self.elements, self.facts) * depth
        both = block * (p.in_channels + p.out_channels)
        element_bytes = self.plane.size // self.elements * 2 * p.real_bytes
        held = both * element_bytes * self.facts.compute_units / (1 + self.depthwise)
        return costs.kernel_work(
            f"fft_{self.facts.kind}",
            butterfly=both * len(stages),
            arithmetic=both * depth.bit_length(),
            radix_3=both * stages.count(3),
            radix_5=both * stages.count(5),
            radix_7=both * stages.count(7),
            stored=both * (1 + self.launches),
            summed=block * p.out_channels * p.group_in_channels,
            memory=both * element_bytes * self.launches * costs.shared_misses(held),
        )
