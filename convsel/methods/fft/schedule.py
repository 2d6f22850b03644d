"""`Schedule`: FFT's launches and buffers for one size of plane, and their cost."""

import math

from convsel.methods.common import costs
from convsel.methods.common.planner import PACKING_DEFINES, Planner
from convsel.methods.common.work_stealing import FINEST_PIECES
from convsel.methods.fft.depth import DepthPasses
from convsel.methods.fft.planes import Plane
from convsel.plan.plan import Argument, Launch, Plan, Program
from convsel.plan.sizes import Rounds, ceil_div, round_up
from convsel.plan.variant import Costs, Demand
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

COMPLEX_BYTES = 8
"""The size of a complex float. For F64, a device's facts report half of its local memory."""
_MARK_BYTES = 8
"""The bytes that mark 32 inputs of a block as not finite; see cl_kernels/fft/marks.h."""
_GPU_SPECTRUM_RUN = 32
"""Neighbouring work-items read this many neighbouring frequencies."""
_CPU_VOLUME_RUN = 8
"""A run long enough to write quickly, and short enough for a whole block to stay in cache."""
_MIXED_IN_INVERSE = 4
"""Up to this many channels, summing them in the inverse beats a launch that tiles the sum."""
_CPU_ROUND_BYTES = {2: 4 * costs.MIB, 3: 32 * costs.MIB}
"""The spectra in one round. Few stay in cache, while many reread the filters less often."""


class Schedule:
    """The launches of cl_kernels/fft/ for one plane size."""

    def __init__(self, p: ConvProblem, facts: DeviceFacts, plane: Plane, budget: int) -> None:
        self.p, self.facts, self.plane = p, facts, plane
        self.cpu = facts.kind == "cpu"
        self.lanes = facts.vector_width if self.cpu else 1
        self.elements = plane.size // self.lanes
        self.filters = p.out_channels * p.group_in_channels * p.kernel_d
        self.depth, self.steps = plane.depth or 1, plane.steps(p)
        self.inputs, self.outputs = p.in_channels * self.depth, p.out_channels * self.steps[0]
        """The forward and the inverse transforms that one pair of blocks needs."""
        pairs = plane.pairs(p)
        depthwise = p.group_in_channels == p.group_out_channels == 1
        self.launches = 1 if depthwise else 2 if p.group_in_channels <= _MIXED_IN_INVERSE else 3
        mixed_run = 1 if self.cpu else _GPU_SPECTRUM_RUN
        if plane.depth:
            self.launches = 3
            mixed_run = math.gcd(self.elements, _CPU_VOLUME_RUN) if self.cpu else mixed_run
        self.run = mixed_run if self.launches == 3 else self.elements
        self.depth_passes = DepthPasses(p, facts, plane, self.run) if plane.depth else None

        spectrum = self.depth * plane.size * 2 * p.real_bytes
        self.packed_bytes = p.out_channels * p.group_in_channels * spectrum
        spare = plane.width * (self.lanes + 1) if self.cpu else plane.height
        self.plane_bytes = (plane.size + spare) * 2 * p.real_bytes
        self.fitting = facts.local_bytes // ((plane.size + spare) * COMPLEX_BYTES)
        self.local = not self.cpu and self.fitting > 0
        self.threads = (
            1 if self.cpu else min(round_up(plane.size // 8, 32), facts.max_group_size, 512)
        )
        wanted = facts.compute_units * (1 if self.cpu else 4)
        wanted = min(wanted, max(self.filters, pairs * max(self.inputs, self.outputs)))
        self.slots = wanted if self.local else max(1, min(wanted, budget // 2 // self.plane_bytes))
        self.scratch = {} if self.local else {"planes": self.slots * self.plane_bytes}

        held = {"inputs": p.in_channels * spectrum, "products": p.out_channels * spectrum}
        held = dict(list(held.items())[: 1 if plane.depth and depthwise else self.launches - 1])
        if held:
            held["marks"] = self.inputs * (2 * ceil_div(plane.size, 32) + 1) * _MARK_BYTES
        self.odd_counts = self.cpu and self.launches == 3 and not plane.depth
        """Whether the buffers have a spare spectrum; see cl_kernels/fft/spectra.h."""
        if self.odd_counts:
            self.scratch |= {"inputs": spectrum, "products": spectrum}
        budget -= sum(self.scratch.values())
        cached = _CPU_ROUND_BYTES.get(self.launches, budget) if self.cpu else budget
        self.rounds = Rounds(pairs, pairs)
        if held:
            self.rounds = Rounds.within(min(budget, cached), pairs, sum(held.values()))
        for name, size in held.items():
            self.scratch[name] = self.scratch.get(name, 0) + size * self.rounds.capacity
        self.busy = min(facts.compute_units, self.slots)
        """The compute units that have a plane to work in."""
        jobs = self.rounds.capacity * min(self.inputs, self.outputs)
        short = not self.cpu and self.rounds.number > 1 and jobs < facts.compute_units
        self.squeezed = self.busy < min(wanted, facts.compute_units) or short

        large = not self.cpu or facts.vector_registers > 16
        self.mix_pairs, self.mix_filters = ((3, 3) if self.cpu else (4, 4)) if large else (2, 2)
        self.mix_filters = min(self.mix_filters, p.group_out_channels)

    def demand(self) -> Demand:
        """The work and the memory of `plan`."""
        workspace, count = sum(self.scratch.values()), self.rounds.number
        work, launches, packings = self._costs(), self.launches, 1
        if self.depth_passes:
            work += costs.scaled(self.depth_passes.costs(self.rounds.capacity), count)
            launches, packings = 2 + self.depth_passes.launches, 2
        return Demand(work, self.packed_bytes, workspace, launches * count, self.squeezed, packings)

    def loop_rounds(self) -> int:
        """A bound on a GPU work-item's loop iterations, which includes recomputing its outputs."""
        p, places = self.p, 2 * ceil_div(self.elements, self.threads) + 4
        jobs = max(self.filters, self.rounds.total * max(self.inputs, self.outputs))
        planes = 1 if self.local else ceil_div(jobs, self.slots)
        summed = places * (p.filter_size + 2 * len(self.plane.radices) + 16)
        rounds = planes * (summed + self._weighing_rounds())
        return max(rounds, self.depth_passes.loop_rounds()) if self.depth_passes else rounds

    def _weighing_rounds(self) -> int:
        """The most loop iterations in cl_kernels/fft/infinities.h, when every input is infinite."""
        p, width, words = self.p, self.plane.width, ceil_div(self.plane.size, 32)
        rows, columns = p.axes[-2:]
        reach = ceil_div((rows.span - 1) * width + columns.span - 1, 32)
        each, sources = 34 * (reach + 1), p.group_in_channels * p.kernel_d
        if sources * (reach + 2) > 20 * words - 16:  # the weights are not tabled
            each = each * (2 + 2 * min(rows.kernel, 31 // width + 2)) + 32 * p.kernel_h * p.kernel_w
        return 2 * ceil_div(words, self.threads) * sources * each

    def plan(self) -> Plan:
        """Plan up to three launches for each round, or four for a volume."""
        p, defines = self.p, self._defines()
        planner = Planner(p, self.facts, self.packed_bytes)
        views = {name: planner.scratch(name, size) for name, size in self.scratch.items()}
        tables = {
            "roots": planner.constant("roots", self.plane.roots(p.data_type.real.dtype)),
            "planes": views.get("planes"),
        }

        def on_planes(program: Program, kernel: str, jobs: int, /, **more: Argument) -> Launch:
            if self.local:
                return planner.launch_groups(program, kernel, jobs, self.threads, **tables, **more)
            grid = (min(jobs, self.slots),)
            if self.cpu and program is not packer:
                return planner.launch_work_stealing(
                    program, kernel, grid, FINEST_PIECES, **tables, **more
                )
            return planner.launch_persistent(program, kernel, grid, self.threads, **tables, **more)

        packer = planner.program("fft/transforms.cl", PACKING_DEFINES | defines | {"PACKING": 1})
        planner.prepare.append(on_planes(packer, "pack_weights", self.filters))
        transforms = planner.program("fft/transforms.cl", defines | {"PACKING": 0})
        tile = {"MIX_PAIRS": self.mix_pairs, "MIX_FILTERS": self.mix_filters}
        mix = planner.program("fft/mix.cl", defines | tile)
        inputs, products = views.get("inputs"), views.get("products")
        steps = dict(zip(("step_d", "step_h", "step_w"), self.steps, strict=True))
        depth_passes = self.depth_passes and self.depth_passes.add_to_plan(planner, defines)
        for first, pairs in self.rounds.spans():
            span: dict[str, Argument] = {"marks": views.get("marks")}
            span |= {**steps, "first": first, "pairs": pairs}
            if inputs:
                jobs = pairs * self.inputs
                planner.run.append(on_planes(transforms, "forward", jobs, spectra=inputs, **span))
            if depth_passes:
                planner.run += depth_passes(inputs, products or inputs, first, pairs)
            elif products:
                tiles, buffers = self._mix_tiles(pairs), {"inputs": inputs, "products": products}
                planner.run.append(
                    planner.launch_tiles(mix, "mix_channels", tiles, **buffers, pairs=pairs)
                )
            jobs, spectra = pairs * self.outputs, products or inputs
            planner.run.append(on_planes(transforms, "inverse", jobs, spectra=spectra, **span))
        return planner.plan()

    def _defines(self) -> dict[str, int | str]:
        return self.plane.defines() | {
            "CPU": int(self.cpu),
            "VEC": self.lanes,
            "THREADS": self.threads,
            "LOCAL_PLANE": int(self.local),
            "SPECTRUM_RUN": self.run,
            "LAUNCHES": self.launches,
            "ODD_COUNTS": int(self.odd_counts),
        }

    def _mix_tiles(self, pairs: int) -> int:
        panels = self.p.groups * ceil_div(self.p.group_out_channels, self.mix_filters)
        return self.elements * panels * ceil_div(pairs, self.mix_pairs)

    def _costs(self) -> Costs:
        p, facts, name = self.p, self.facts, f"fft_{self.facts.kind}"
        count, pairs = self.rounds.number, self.rounds.capacity
        forward = count * ceil_div(pairs * self.inputs, self.busy) * self.elements
        inverse = count * ceil_div(pairs * self.outputs, self.busy) * self.elements
        radices = self.plane.radices
        stages = len(radices)
        # The twist of a tall plane costs a CPU about one stage, and a GPU only its arithmetic.
        passes = stages + (self.plane.tall and self.cpu)
        log_size = self.plane.size.bit_length() + (self.plane.tall and not self.cpu)
        both, nhwc = forward + inverse, p.channels_last
        written = p.out_pixels * p.out_channels / facts.compute_units / self.lanes
        resident = 1 if self.cpu else max(1, min(self.fitting, 1024 // self.threads))
        mixes = self.launches == 3 and not self.depth_passes
        waves = ceil_div(both, count * self.elements * resident)
        filter_bytes = self.packed_bytes
        streamed = count * filter_bytes / facts.compute_units
        mixed = count * costs.per_compute_unit(self._mix_tiles(pairs), facts) * p.group_in_channels
        # Most cores without AVX-512 have at most half as large a cache of their own.
        tight = 2 if self.cpu and facts.vector_width < 16 else 1
        spilled = costs.core_misses(2 * tight * self.plane_bytes) if self.cpu else 1 - self.local
        return (
            costs.kernel_work(
                name,
                load=forward,
                store=inverse,
                butterfly=both * passes,
                arithmetic=both * log_size,
                plane=both / self.elements,
                latency=count * min(self.launches, 2) * stages * self.elements / self.threads,
                crowding=both * passes * min(1, self.plane_bytes / 2**17),
                spilled=both * stages * spilled,
                gather=forward * (nhwc and p.in_channels > 1),
                scatter=inverse * (nhwc and p.out_channels > 1),
                far_gather=forward * nhwc * min(p.in_channels, 32),
                far_scatter=written * nhwc * min(p.out_channels, 32),
                written=written,
                mix_latency=count * p.group_in_channels * mixes,
                waves=count * waves * stages,
                radix_3=both * radices.count(3),
                radix_5=both * radices.count(5),
                radix_7=both * radices.count(7),
                stored=forward * (self.launches > 1),
                scattered=both * mixes,
                summed=inverse * p.group_in_channels * (self.launches == 2),
                mixed=mixed * self.mix_pairs * self.mix_filters * mixes,
                filters=streamed * costs.core_misses(tight * filter_bytes / facts.compute_units),
                far_filters=streamed * costs.shared_misses(filter_bytes),
            )
            + costs.memory_traffic(name, p, facts)
            + (self._sectors(forward, written) if nhwc and not self.cpu else ())
        )

    def _sectors(self, loads: float, stores: float) -> Costs:
        """Count a GPU's sectors in NHWC, where each element of a channel takes a whole one."""
        p = self.p
        apart = p.out_channels * p.data_type.size
        return costs.kernel_work(
            "fft_gpu",
            missed_sectors=loads
            * min(p.in_channels, 8)
            * costs.shared_misses(p.tensor_bytes["src"]),
            store_sectors=stores * min(apart, costs.SECTOR_BYTES),
        )
