"""`Schedule`: how FFT's planes are shared out and held, and what that costs."""

from convsel.methods.common import costs
from convsel.methods.common.planner import PACKING_DEFINES, Planner
from convsel.methods.fft.planes import Plane
from convsel.plan.plan import Argument, Launch, Plan, Program
from convsel.plan.sizes import Rounds, ceil_div, round_up
from convsel.plan.variant import Costs, Demand
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

COMPLEX_BYTES = 8
_MARK_BYTES = 8
"""For 32 inputs of a block, as in cl_kernels/fft/marks.h."""
_GPU_SPECTRUM_RUN = 32
"""Neighbouring work-items read this many neighbouring frequencies."""
_MIXED_IN_INVERSE = 4
"""Up to this many channels, summing them in the inverse beats a launch that tiles the sum."""
_CPU_ROUND_BYTES = {2: 4 * costs.MIB, 3: 32 * costs.MIB}
"""Spectra held at once. Few stay in cache; many let the mix stream the filters less often."""


class Schedule:
    """The launches of cl_kernels/fft/ for one plane size."""

    def __init__(self, p: ConvProblem, facts: DeviceFacts, plane: Plane, budget: int) -> None:
        self.p, self.facts, self.plane = p, facts, plane
        self.cpu = facts.kind == "cpu"
        self.lanes = facts.vector_width if self.cpu else 1
        self.elements = plane.size // self.lanes
        self.filters = p.out_channels * p.group_in_channels
        pairs = plane.pairs(p)
        depthwise = p.group_in_channels == p.group_out_channels == 1
        self.launches = 1 if depthwise else 2 if p.group_in_channels <= _MIXED_IN_INVERSE else 3

        spectrum = plane.size * COMPLEX_BYTES
        self.packed_bytes = self.filters * spectrum
        spare = plane.width * (self.lanes + 1) if self.cpu else plane.height
        self.plane_bytes = spectrum + spare * COMPLEX_BYTES
        self.local = not self.cpu and self.plane_bytes <= facts.local_bytes
        self.threads = (
            1 if self.cpu else min(round_up(plane.size // 8, 32), facts.max_group_size, 512)
        )
        wanted = facts.compute_units * (1 if self.cpu else 4)
        wanted = min(wanted, max(self.filters, pairs * max(p.in_channels, p.out_channels)))
        self.slots = wanted if self.local else max(1, min(wanted, budget // 2 // self.plane_bytes))
        self.scratch = {} if self.local else {"planes": self.slots * self.plane_bytes}

        held = {"inputs": p.in_channels * spectrum, "products": p.out_channels * spectrum}
        held = dict(list(held.items())[: self.launches - 1])
        if held:
            held["marks"] = p.in_channels * (2 * ceil_div(plane.size, 32) + 1) * _MARK_BYTES
        budget -= sum(self.scratch.values())
        cached = _CPU_ROUND_BYTES.get(self.launches, budget) if self.cpu else budget
        self.rounds = Rounds(pairs, pairs)
        if held:
            self.rounds = Rounds.within(min(budget, cached), pairs, sum(held.values()))
        self.scratch |= {name: size * self.rounds.capacity for name, size in held.items()}
        self.busy = min(facts.compute_units, self.slots)
        """The compute units that have a plane to work in."""
        jobs = self.rounds.capacity * min(p.in_channels, p.out_channels)
        short = not self.cpu and self.rounds.number > 1 and jobs < facts.compute_units
        self.squeezed = self.busy < min(wanted, facts.compute_units) or short

        mixed_run = 1 if self.cpu else _GPU_SPECTRUM_RUN
        self.run = mixed_run if self.launches == 3 else self.elements
        large = not self.cpu or facts.vector_registers > 16
        self.mix_pairs, self.mix_filters = ((3, 3) if self.cpu else (4, 4)) if large else (2, 2)
        self.mix_filters = min(self.mix_filters, p.group_out_channels)

    def demand(self) -> Demand:
        """What `plan` takes."""
        workspace, launches = sum(self.scratch.values()), self.launches * self.rounds.number
        return Demand(self._costs(), self.packed_bytes, workspace, launches, self.squeezed)

    def loop_rounds(self) -> int:
        """Of a GPU's work-item, which sums its outputs anew if the data is not finite."""
        p, places = self.p, 2 * ceil_div(self.elements, self.threads) + 4
        jobs = max(self.filters, self.rounds.total * max(p.in_channels, p.out_channels))
        planes = 1 if self.local else ceil_div(jobs, self.slots)
        summed = places * (p.filter_size + 2 * len(self.plane.radices) + 16)
        return planes * (summed + self._weighing_rounds())

    def _weighing_rounds(self) -> int:
        """The most of cl_kernels/fft/infinities.h, where every input in reach is infinite."""
        p, width, words = self.p, self.plane.width, ceil_div(self.plane.size, 32)
        rows, columns = p.axes[-2:]
        reach = ceil_div((rows.span - 1) * width + columns.span - 1, 32)
        each = 34 * (reach + 1)
        if p.group_in_channels * (reach + 2) > 20 * words - 16:  # the weights are not tabled
            each = each * (2 + 2 * min(rows.kernel, 31 // width + 2)) + 32 * p.taps
        return 2 * ceil_div(words, self.threads) * p.group_in_channels * each

    def plan(self) -> Plan:
        """Up to three launches a round."""
        p, defines = self.p, self._defines()
        planner = Planner(p, self.facts, self.packed_bytes)
        views = {name: planner.scratch(name, size) for name, size in self.scratch.items()}
        tables = {
            "roots": planner.constant("roots", self.plane.roots()),
            "planes": views.get("planes"),
        }

        def on_planes(program: Program, kernel: str, jobs: int, /, **more: Argument) -> Launch:
            if self.local:
                return planner.groups(program, kernel, jobs, self.threads, **tables, **more)
            grid = (min(jobs, self.slots),)
            return planner.sharing(program, kernel, grid, self.threads, **tables, **more)

        packer = planner.program("fft/transforms.cl", PACKING_DEFINES | defines | {"PACKING": 1})
        planner.prepare.append(on_planes(packer, "pack_weights", self.filters))
        transforms = planner.program("fft/transforms.cl", defines | {"PACKING": 0})
        tile = {"MIX_PAIRS": self.mix_pairs, "MIX_FILTERS": self.mix_filters}
        mix = planner.program("fft/mix.cl", defines | tile)
        inputs, products = views.get("inputs"), views.get("products")
        step_h, step_w = self.plane.steps(p)
        for first, pairs in self.rounds.spans():
            span: dict[str, Argument] = {"marks": views.get("marks")}
            span |= {"step_h": step_h, "step_w": step_w, "first": first, "pairs": pairs}
            if inputs:
                jobs = pairs * p.in_channels
                planner.run.append(on_planes(transforms, "forward", jobs, spectra=inputs, **span))
            if products:
                tiles, own = self._mix_tiles(pairs), {"inputs": inputs, "products": products}
                planner.run.append(planner.spread(mix, "mix_channels", tiles, **own, pairs=pairs))
            jobs, spectra = pairs * p.out_channels, products or inputs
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
        }

    def _mix_tiles(self, pairs: int) -> int:
        panels = self.p.groups * ceil_div(self.p.group_out_channels, self.mix_filters)
        return self.elements * panels * ceil_div(pairs, self.mix_pairs)

    def _costs(self) -> Costs:
        p, facts, name = self.p, self.facts, f"fft_{self.facts.kind}"
        count, pairs = self.rounds.number, self.rounds.capacity
        forward = count * ceil_div(pairs * p.in_channels, self.busy) * self.elements
        inverse = count * ceil_div(pairs * p.out_channels, self.busy) * self.elements
        radices = self.plane.radices
        stages = len(radices)
        both, nhwc = forward + inverse, p.channels_last
        written = p.out_pixels * p.out_channels / facts.compute_units / self.lanes
        resident = (
            1
            if self.cpu
            else max(1, min(facts.local_bytes // self.plane_bytes, 1024 // self.threads))
        )
        waves = ceil_div(both, count * self.elements * resident)
        filter_bytes = self.packed_bytes
        streamed = count * filter_bytes / facts.compute_units
        mixed = count * costs.per_unit(self._mix_tiles(pairs), facts) * p.group_in_channels
        spilled = costs.core_misses(2 * self.plane_bytes) if self.cpu else float(not self.local)
        return (
            costs.family(
                name,
                load=forward,
                store=inverse,
                butterfly=both * stages,
                arithmetic=both * self.plane.size.bit_length(),
                plane=both / self.elements,
                latency=count * min(self.launches, 2) * stages * self.elements / self.threads,
                crowding=both * stages * min(1, self.plane_bytes / 2**17),
                spilled=both * stages * spilled,
                gather=forward * (nhwc and p.in_channels > 1),
                scatter=inverse * (nhwc and p.out_channels > 1),
                far_gather=forward * nhwc * min(p.in_channels, 32),
                far_scatter=written * nhwc * min(p.out_channels, 32),
                written=written,
                mix_latency=count * p.group_in_channels * (self.launches == 3),
                waves=count * waves * stages,
                radix_3=both * radices.count(3),
                radix_5=both * radices.count(5),
                radix_7=both * radices.count(7),
                stored=forward * (self.launches > 1),
                scattered=both * (self.launches == 3),
                summed=inverse * p.group_in_channels * (self.launches == 2),
                mixed=mixed * self.mix_pairs * self.mix_filters * (self.launches == 3),
                filters=streamed * costs.core_misses(filter_bytes / facts.compute_units),
                far_filters=streamed * costs.shared_misses(filter_bytes),
            )
            + costs.streaming(name, p, facts)
            + (self._sectors(forward, written) if nhwc and not self.cpu else ())
        )

    def _sectors(self, loads: float, stores: float) -> Costs:
        """A plane is one channel, so in NHWC a GPU moves a whole sector for each element."""
        p = self.p
        apart = p.out_channels * p.data_type.size
        return costs.family(
            "fft_gpu",
            missed_sectors=loads
            * min(p.in_channels, 8)
            * costs.shared_misses(p.tensor_bytes["src"]),
            store_sectors=stores * min(apart, costs.SECTOR_BYTES),
        )
